"""How often `Router.route` picks the right checkpoint, and how fast: `python -m bench.routing`.

The cases in routing.jsonl are model-written and model-labelled. No setting was chosen on the held-out part.
"""

import json
import statistics
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

CASES = [json.loads(line) for line in Path(__file__).with_suffix(".jsonl").read_text("utf-8").splitlines()]


def misses(router: Any, cases: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        case for case in cases if (router.route(case["state"]).model == "english") != (case["lang"] == "en")
    ]


def milliseconds(router: Any) -> list[float]:
    """Of this thread's own time, which other programs on the machine do not add to."""
    times = []
    for case in CASES:
        start = time.thread_time()
        router.route(case["state"])
        times.append(1000 * (time.thread_time() - start))
    return times


@click.command(help=__doc__)
@click.option("--misses", "show", is_flag=True, help="List the cases that each router gets wrong.")
def main(show: bool) -> None:
    for package in ("laya_mlx", "laya"):
        if not find_spec(package):
            click.echo(f"{package} is not installed; it comes with the parity extra")
            continue
        router = import_module(package).Router()
        wrong = misses(router, CASES)  # which also warms the router up
        click.echo(package)
        parts = {
            "all": CASES,
            "held-out": [case for case in CASES if case["part"] == "held-out"],
            "English": [case for case in CASES if case["lang"] == "en"],
            "other": [case for case in CASES if case["lang"] != "en"],
        }
        for name, cases in parts.items():
            right = sum(case not in wrong for case in cases)
            click.echo(f"  {name:<9}{right / len(cases):7.1%}  {right} of {len(cases)}")
        times = milliseconds(router)
        slow = statistics.quantiles(times, n=20)[-1]
        click.echo(
            f"  CPU time   {statistics.median(times):.2f} ms median, {slow:.2f} ms at the 95th percentile"
        )
        for case in wrong if show else ():
            click.echo(f"    {case['lang']}: {case['state']!r}")


if __name__ == "__main__":
    main()
