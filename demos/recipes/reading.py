"""What reading everything gains over the reference's cutting, measured with the starter on the test files."""

import random
from pathlib import Path
from typing import Any

import click

import laya_mlx

from .data import banking77, nlupp
from .starter import NOULS

TOKENS, TRIALS = 5000, 12


def needles(agent: laya_mlx.Agent, data: Path, key: str) -> None:
    """Hide a message that is a "yes" among 5,000 tokens of messages that are each a "no"."""
    asked, rows, rng = {key: (agent.questions or {})[key]}, nlupp(data, "test"), random.Random(0)
    yes, no = ([row["text"] for row in rows if row[NOULS[key][0]] is side] for side in (True, False))
    piles: list[list[str]] = [[] for _ in range(TRIALS)]
    for pile in piles:
        while len(agent.tok.encode(". ".join(pile))) < TOKENS:
            pile += rng.sample(no, 10)
    hidden = [yes[trial % len(yes)] for trial in range(TRIALS)]

    def count(states: list[str], **keywords: Any) -> str:
        results = agent.predict_batch(states, asked, **keywords)
        return f"{sum(result['answers'][key]['noul'] > 0.5 for result in results)}/{TRIALS}"

    click.echo(f"{key}: 'yes' for the message alone {count(hidden)}")
    for place, share in (("start", 0), ("middle", 0.5), ("end", 1), ("absent", None)):
        states = []
        for pile, needle in zip(piles, hidden, strict=True):
            at = round(len(pile) * (share or 0))
            states.append(". ".join(pile[:at] + [needle] * (share is not None) + pile[at:]))
        click.echo(f"  {place:<7} read {count(states)}, cut {count(states, overflow='truncate')}")


def options(agent: laya_mlx.Agent, data: Path) -> None:
    rows, asked = banking77(data, "test-half"), {"intent": (agent.questions or {})["intent"]}
    ways: dict[str, Any] = {
        "one row": {},
        "rounds of 16": {"group_size": 16},
        "cut, in rows of 160 tokens": {"overflow": "truncate", "max_len": 160},
        "rounds, in rows of 160 tokens": {"max_len": 160},
    }
    for name, keywords in ways.items():
        results = agent.predict_batch([row["text"] for row in rows], asked, **keywords)
        right = sum(
            found["answers"]["intent"]["choice"] == row["intent"]
            for found, row in zip(results, rows, strict=True)
        )
        click.echo(f"77 options, {name}: {right / len(rows):.1%}")


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
def main(data: Path) -> None:
    """DATA holds banking77/ and nlupp/."""
    agent = laya_mlx.load("starter")
    for key in ("lost_or_stolen", "refund"):
        needles(agent, data, key)
    options(agent, data)


if __name__ == "__main__":
    main()
