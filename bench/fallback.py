"""A student from `fit LOG --agreement`, served in front of its teacher, beside that teacher served alone."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import click

import laya_mlx
from laya_mlx.log import DecisionLog
from laya_mlx.pipeline.answers import answer_value
from laya_mlx.questions import read_questions
from parity.report import describe, machine, plain_errors, table

from .remembering import Remembering, cache_flag, matched, shuffled_states
from .serve import CLIENTS, Traffic, server, under_load

_ROUNDS = 3


@click.command()
@click.argument("texts", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--teacher", "folder", required=True, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--questions", "-q", "questions_file", required=True)
@click.option("--agreement", default=0.95, show_default=True)
@click.option(
    "--later", default=5000, show_default=True, help="Random rows kept out of the log, as new traffic."
)
@click.option("--seconds", default=8.0, show_default=True, help="Of each server's turn.")
@cache_flag
def main(
    texts: str, folder: Path, questions_file: str, agreement: float, later: int, seconds: float, cache: str
) -> None:
    """TEXTS is a table with a text column. Each request has one of its texts and all the questions."""
    with plain_errors(), tempfile.TemporaryDirectory() as scratch:
        questions, states = read_questions(questions_file), shuffled_states(texts)
        teacher = Remembering(folder, cache)
        log, student = Path(scratch, "decisions.db"), Path(scratch, "student")
        with DecisionLog(log, states=True) as hook:
            teacher.predict_batch(states[later:], questions, hooks=hook)
        started = time.perf_counter()
        laya_mlx.fit(log, student, agreement=agreement, progress=True)
        click.echo(f"Fitted to {len(states) - later:,} decisions in {time.perf_counter() - started:.0f} s.\n")

        pair, lines = laya_mlx.load(student, fallback=teacher), []
        both = [model.predict_batch(states[:later], questions) for model in (pair, teacher)]
        for key, spec in questions.items():
            given, wanted = ([answer_value(one["answers"][key]) for one in results] for results in both)
            passed = sum(one["answers"][key]["model"] == teacher.name for one in both[0])
            lines.append([key, f"{passed / later:.1%}", matched(given, wanted, spec["type"] == "noul")])
        click.echo(table(["question", "passed on", "matched"], lines) + "\n")

        serve, traffic = (
            [sys.executable, "-m", "laya_mlx", "serve", "--model"],
            Traffic(states[:later], questions),
        )
        with (
            server([*serve, str(student), "--fallback", str(folder)]) as ours,
            server([*serve, str(folder)]) as alone,
        ):
            lines = []
            for clients in (CLIENTS, 1):
                turns = [
                    [under_load(port, traffic, clients, seconds)["per_s"] for port in (ours, alone)]
                    for _ in range(_ROUNDS)
                ]
                rates = [median(rates) for rates in zip(*turns, strict=True)]
                lines.append([str(clients), *(f"{rate:.1f}" for rate in (*rates, rates[0] / rates[1]))])
        click.echo(table(["clients", "requests a second", "the teacher alone", "gain"], lines))
    click.echo(describe(machine()))


if __name__ == "__main__":
    main()
