"""Train the bundled starter from labels alone, and measure it on the test files."""

from pathlib import Path
from typing import Any

import click

from . import negations
from .data import banking77, laya_mlx, nlupp, write

NOULS = {  # id: the NLU++ intent that labels it, and its wording
    "problem": ("wrong_notworking_notshowing", "Is something wrong, missing or not working?"),
    "lost_or_stolen": ("lost_stolen", "Has something been lost or stolen?"),
    "wants_human": ("handoff", "Does the customer want to talk to a person?"),
    "refund": ("refund", "Is the message about a refund?"),
}
WORDS = "answerdotai/ModernBERT-base"
SETTINGS = "--epochs 10 --learning-rate 2e-3 --dropout 0.15 --haystack 0.5 --validation 0.05"


def rows(data: Path, banking_part: str, nlupp_part: str) -> list[dict[str, Any]]:
    return banking77(data, banking_part) + [
        {"text": row["text"]} | {name: row[intent] for name, (intent, _) in NOULS.items()}
        for row in nlupp(data, nlupp_part)
    ]


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(path_type=Path))
def main(data: Path, work: Path) -> None:
    """DATA holds banking77/ and nlupp/. The checkpoint is written to WORK/starter."""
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
        train = write(
            work / "starter-train.jsonl", rows(data, "train", "train") + negations.training_rows(labels)
        )
        laya_mlx("distill", train, "-q", questions, "-o", starter, "--words", WORDS, *SETTINGS.split())
    laya_mlx("eval", write(work / "starter-test.jsonl", rows(data, "test-half", "test")), "-m", starter)


if __name__ == "__main__":
    main()
