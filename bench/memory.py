"""Whether memory levels off over many calls of varying shape, and how it grows with a batch."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from laya_mlx.checkpoint import Checkpoint
from laya_mlx.engine import choose
from laya_mlx.files import write_json
from parity.reference import linked
from parity.report import describe, machine, plain_errors, table
from parity.stand_ins import find

from .peers import Process, contenders
from .workloads import Call, message, questions

_READINGS = 10


def readings(folder: Path, calls: int) -> Iterator[dict[str, Any]]:
    """Memory after each tenth of the single calls, then after batches of half as many and as many states."""
    tok, rng = Checkpoint(folder).tokenizer(), random.Random(0)

    def state() -> str:
        return message(tok, min(300, round(4 * rng.paretovariate(1.2))), rng)

    [ours] = contenders(folder, [], None, *choose(None, None))
    with linked(folder, plain=True) as links, Process(ours) as process:
        process.load(links)
        yield {"after": "loading", **process.ask("memory")}
        step = calls // _READINGS
        for done in range(step, calls + 1, step):
            some = [Call([state()], questions(rng.choice([1, 1, 1, 2, 3]))) for _ in range(step)]
            process.ask("run", calls=some, keywords={})
            yield {"after": f"{done:,} calls", **process.ask("memory")}
        for size in (calls // 2, calls):
            process.ask("run", calls=[Call([state() for _ in range(size)], questions(1))], keywords={})
            yield {"after": f"a batch of {size:,}", **process.ask("memory")}


@click.command(context_settings={"show_default": True})
@click.option("--model", "-m", default="multilingual", help="A folder, hub id or name.")
@click.option("--stand-ins", is_flag=True, help="Use a stand-in for the published checkpoint.")
@click.option("--calls", type=click.IntRange(_READINGS), default=2000)
@click.option(
    "--json", "output", type=click.Path(dir_okay=False, path_type=Path), default="build/memory.json"
)
def main(model: str, stand_ins: bool, calls: int, output: Path) -> None:
    """Show memory as calls of varying shape go by, and after two large batches."""
    found = []
    with plain_errors():
        name, folder = find(model, stand_ins)
        for reading in readings(folder, calls):
            click.echo(f"after {reading['after']}", err=True)
            found.append(reading)
    facts = machine()
    write_json(output, {"machine": facts, "checkpoint": name, "readings": found})
    rows = [
        [r["after"], *(f"{r[key] / 2**20:,.1f}" for key in ("peak", "mlx_active", "mlx_cache"))]
        for r in found
    ]
    click.echo(table([f"{name}, after", "process peak MiB", "MLX in use", "MLX cache"], rows))
    click.echo(f"\n{describe(facts)}\nReport: {output}")


if __name__ == "__main__":
    main()
