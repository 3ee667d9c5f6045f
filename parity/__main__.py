import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import click

from laya_mlx.checkpoint.encoder import BareEncoder, open_model
from laya_mlx.files import write_json

from .checks import TOLERANCES, Check, Errors
from .encoders import ENCODERS, check_encoder
from .live import PARTS, check_checkpoint
from .recorded import check_recording, recordings
from .report import describe, machine, plain_errors, table
from .stand_ins import STAND_INS, find

_VERDICTS = {"pass": ("FAIL", "pass"), "fail": ("MISSED", "caught"), "drift": ("FAIL", "measured")}


@click.command()
@click.option(
    "--model",
    "-m",
    "models",
    multiple=True,
    help="A folder, hub id or name.  [default: all, with fit's encoders]",
)
@click.option("--stand-ins", is_flag=True, help="Use stand-ins for the published checkpoints.")
@click.option("--seeded", is_flag=True, help="Use stand-ins that need no download.")
@click.option(
    "--recorded",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Check against the recordings in this folder, with no weights.",
)
@click.option("--only", multiple=True, type=click.Choice(PARTS), help="Run only these checks of the network.")
@click.option(
    "--json",
    "output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="build/parity.json",
    show_default=True,
)
def main(
    models: Sequence[str],
    stand_ins: bool,
    seeded: bool,
    recorded: Path | None,
    only: Sequence[str],
    output: Path,
) -> None:
    """Compare this runtime with PyTorch. Exits with 1 if they differ, or a planted mistake is missed.

    \b
    Example:
      python -m parity --stand-ins --model multilingual --only float32
    """
    warnings.filterwarnings("ignore", ".*temperature")  # both sides bound one that is published out of range
    if not models and (stand_ins or seeded or not recorded):
        models = [*STAND_INS, *([] if seeded else ENCODERS)]
    if models and not find_spec("laya"):
        raise click.ClickException("the reference is not installed; run: pip install -e '.[parity]'")

    found = []
    with plain_errors():
        for label, check in _checks(models, stand_ins, seeded, recorded, only or PARTS):
            click.echo(f"{label}, {check.name}: {_verdict(check)}", err=True)
            for failure in [] if check.ok else check.failures[:5]:
                click.echo(f"  {failure}", err=True)
            found.append((label, check))
        facts, passed = machine(), all(check.ok for _, check in found)
        report = {
            "passed": passed,
            "machine": facts,
            "tolerances": {name: errors._asdict() for name, errors in TOLERANCES.items()},
            "checks": [{"checkpoint": label, "result": _verdict(c), **asdict(c)} for label, c in found],
        }
        write_json(output, report)

    header = ["checkpoint", "check", "same", *Errors._fields, "result"]
    click.echo("\n" + table(header, [_line(label, check) for label, check in found]))
    click.echo(f"\n{describe(facts)}\nReport: {output}")
    raise SystemExit(0 if passed else 1)


def _checks(
    models: Sequence[str], stand_ins: bool, seeded: bool, recorded: Path | None, parts: Sequence[str]
) -> Iterator[tuple[str, Check]]:
    for file in recordings(recorded) if recorded else []:
        yield from ((f"{file.stem} (recorded)", check) for check in check_recording(file))
    for model in models:
        if model in ENCODERS or not (stand_ins or seeded) and isinstance(open_model(model), BareEncoder):
            yield from ((model, check) for check in check_encoder(model, parts))
        else:
            label, folder = find(model, stand_ins, seeded)
            yield from ((label, check) for check in check_checkpoint(folder, parts))


def _verdict(check: Check) -> str:
    return _VERDICTS[check.expect][check.ok]


def _line(label: str, check: Check) -> list[str]:
    errors = [f"{check.errors[kind]:.1e}" if kind in check.errors else "" for kind in Errors._fields]
    return [label, check.name, f"{check.same}/{check.rows}", *errors, _verdict(check)]


if __name__ == "__main__":
    main()
