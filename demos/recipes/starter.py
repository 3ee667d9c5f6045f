"""Train the bundled starter from labels alone, and measure it on the test files."""

import csv
import json
import random
import re
from pathlib import Path
from typing import Any

import click

from laya_mlx import load

from . import negations
from .data import banking77, laya_mlx, nlupp, write

NOULS = {  # id: the NLU++ intent that labels it, and its wording
    "problem": ("wrong_notworking_notshowing", "Is something wrong, missing or not working?"),
    "lost_or_stolen": ("lost_stolen", "Has something been lost or stolen?"),
    "wants_human": ("handoff", "Does the customer want to talk to a person?"),
    "refund": ("refund", "Is the message about a refund?"),
}
HINTS = {  # a Banking77 text with none of these, in it or in its intent, serves as a "no"
    "lost_or_stolen": "los[et]|st[eo]a?l|theft|thie|miss|f[io]u?nd|took|taken|rob|mug|gone|left|compromis",
    "wants_human": "talk|speak|human|person|agent|someone|contact|call|support|represent",
    "refund": "refund|back|reimburs|return",
}
WORDS = "answerdotai/ModernBERT-base"
# The short NLU++ turns lower the limit that `distill` sets. This is what it sets for Banking77 alone.
LEAST_FAMILIAR = 0.6
SETTINGS = "--epochs 10 --learning-rate 2e-3 --dropout 0.1 --haystack 0.5 --validation 0.05"


def rows(data: Path, banking_part: str, nlupp_part: str) -> list[dict[str, Any]]:
    return banking77(data, banking_part) + [
        {"text": row["text"]} | {name: row[intent] for name, (intent, _) in NOULS.items()}
        for row in nlupp(data, nlupp_part)
    ]


def with_more_noes(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """NLU++'s turns are short and plain, so a tenth of Banking77 shows each noul what else people write."""
    rng = random.Random(0)
    for row in rows:
        for key, hints in HINTS.items():
            if (
                "intent" in row
                and rng.random() < 0.1
                and not re.search(hints, f"{row['text']} {row['intent']}", re.I)
            ):
                row[key] = False
    return rows


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(path_type=Path))
def main(data: Path, work: Path) -> None:
    """DATA holds banking77/, nlupp/ and clinc150/. The checkpoint is written to WORK/starter."""
    labels = sorted({row["intent"] for row in banking77(data, "train")}, key=str.lower)
    asked: dict[str, Any] = {
        "intent": {
            "type": "choice",
            "instructions": "What does the bank's customer want?",
            "criteria": labels,
        }
    }
    asked |= {name: {"type": "noul", "instructions": wording} for name, (_, wording) in NOULS.items()}
    questions, starter = write(work / "starter.json", asked), work / "starter"
    if not starter.exists():
        made = with_more_noes(rows(data, "train", "train")) + negations.training_rows(labels)
        train = write(work / "starter-train.jsonl", made)
        laya_mlx("distill", train, "-q", questions, "-o", starter, "--words", WORDS, *SETTINGS.split())
        config = json.loads((path := starter / "rl_agent_config.json").read_text(encoding="utf-8"))
        config["lexicon"]["least_familiar"] = LEAST_FAMILIAR
        path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    laya_mlx(
        "eval",
        write(work / "starter-test.jsonl", rows(data, "test-half", "test")),
        "-m",
        starter,
        "--robustness-rows",
        2000,
    )
    agent = load(starter)
    right = negations.answered_right(agent)
    click.echo(
        f"negations: {sum(right.values())} of {len(right)} right; wrong: {[t for t in right if not right[t]]}"
    )
    with (data / "clinc150/out-of-scope-test-half.csv").open(encoding="utf-8", newline="") as file:
        results = agent.predict_batch(
            [row["text"] for row in csv.DictReader(file)], {"refund": asked["refund"]}
        )
    marked = sum("out_of_scope" in result["answers"]["refund"] for result in results)
    click.echo(f"CLINC150's out-of-scope queries: {marked / len(results):.1%} marked")


if __name__ == "__main__":
    main()
