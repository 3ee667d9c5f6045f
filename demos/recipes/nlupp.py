"""Tune ModernBERT-base on the NLU++ intents as noul questions, and measure it on the test file."""

from pathlib import Path

import click

from .data import WORDING, laya_mlx, nlupp, nouls, write

LEFT_OUT = ("why", "thank", "mortgage", "cheque", "parking", "gym")
SETTINGS = "--keep-layers 13 --layers 10 --negatives 2.5 --epochs 1.5 --learning-rate 8e-5 --validation 0.03"


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(path_type=Path))
def main(data: Path, work: Path) -> None:
    """DATA holds nlupp/{train.jsonl,test.jsonl,intents.json}. The checkpoint is written to WORK/teacher."""
    taught = write(work / "taught.json", nouls(name for name in WORDING if name not in LEFT_OUT))
    unseen = write(work / "unseen.json", nouls(LEFT_OUT))
    train, test = (write(work / f"nlupp-{part}.jsonl", nlupp(data, part)) for part in ("train", "test"))
    teacher = work / "teacher"
    if not teacher.exists():
        laya_mlx(
            "train",
            train,
            "-q",
            taught,
            "-m",
            "answerdotai/ModernBERT-base",
            "-o",
            teacher,
            *SETTINGS.split(),
        )
    for questions in (taught, unseen):
        laya_mlx("eval", test, "-q", questions, "-m", teacher, "--order-rows", 0, "--robustness-rows", 0)


if __name__ == "__main__":
    main()
