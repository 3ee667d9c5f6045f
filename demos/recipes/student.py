"""Distil the NLU++ teacher on unlabelled texts. Run `demos.recipes.nlupp` first, with the same WORK."""

from pathlib import Path

import click

from .data import banking77, laya_mlx, nlupp, nouls, write

INTENTS = ("card", "transfer_payment_deposit", "cancel_close_leave_freeze", "how_much")


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(exists=True, path_type=Path))
def main(data: Path, work: Path) -> None:
    """The checkpoint is written to WORK/student; measure it with `python -m bench.student`."""
    rows = nlupp(data, "train") + banking77(data, "train")[::20]
    texts = write(work / "texts.jsonl", [{"text": row["text"]} for row in rows])
    questions = write(work / "student.json", nouls(INTENTS))
    laya_mlx(
        "distill",
        texts,
        "-q",
        questions,
        "--teacher",
        work / "teacher",
        "-o",
        work / "student",
        "--epochs",
        10,
    )


if __name__ == "__main__":
    main()
