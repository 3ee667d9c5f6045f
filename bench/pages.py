"""A noul about whole pages, which one sentence decides: a page has 20 requests from CLINC150."""

import random
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import numpy as np

import laya_mlx
from laya_mlx.data.labelled import Example
from parity.report import describe, machine, table

from .few_shot import each_row_once
from .few_shot_tasks import column

SENTENCES = 20
QUESTIONS = {"found": {"type": "noul", "instructions": "Is it so?"}}  # its wording gives no help


def requests(file: Path, intent: str) -> tuple[list[str], list[str]]:
    """Those of other intents, and those of `intent`, as sentences."""
    rows = list(zip(column(file, "text"), column(file, "intent"), strict=True))
    noes, yeses = (
        [f"{text.rstrip('.?!')}." for text, own in rows if (own == intent) == side] for side in (0, 1)
    )
    return noes, yeses


def pages(noes: list[str], yeses: list[str], count: int, rng: random.Random) -> list[tuple[str, str | None]]:
    """Every second page has one yes, which comes with it."""
    found = []
    for number in range(count):
        sentences, yes = rng.sample(noes, SENTENCES), yeses[number // 2 % len(yeses)] if number % 2 else None
        if yes:
            sentences[rng.randrange(SENTENCES)] = yes
        found.append((" ".join(sentences), yes))
    return found


def measure(train: list[tuple[str, Any]], test: list[tuple[str, str | None]]) -> list[float]:
    examples = [Example(text, {"found": np.eye(2)[int(bool(yes))]}) for text, yes in train]
    with tempfile.TemporaryDirectory() as work:
        began = time.perf_counter()
        try:
            report = laya_mlx.fit(examples, f"{work}/model", questions=QUESTIONS)
        except laya_mlx.NotLearnedError:
            return [np.nan, 50, 0, 0, 0, time.perf_counter() - began]
        taken, agent = time.perf_counter() - began, laya_mlx.load(f"{work}/model")
    results = agent.predict_batch([text for text, _ in test], QUESTIONS, explain=True)
    answers = [result["answers"]["found"] for result in results]
    said, wanted = np.array([one["noul"] > 0.5 for one in answers]), np.array([bool(yes) for _, yes in test])
    named = [
        text[one["window"]["text_start"] : one["window"]["text_end"]] in yes
        for (text, yes), one in zip(test, answers, strict=True)
        if yes and one["noul"] > 0.5 and "window" in one
    ]
    marked = np.mean(["out_of_scope" in one or "low_confidence" in one for one in answers])
    shares = report["questions"]["found"]["accuracy"], np.mean(said == wanted), said[~wanted].mean()
    return [100 * share for share in (*shares, np.mean(named or [False]), marked)] + [taken]


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--intents", default=10, show_default=True, help="How many to draw.")
@click.option("--seed", default=0, show_default=True)
@click.option("--pages", "count", default=80, show_default=True, help="To learn from.")
@click.option("--from-sentences", is_flag=True, help="Learn from that many single requests in their place.")
@click.option("--held-out", is_flag=True, help="Score other rows of the training file. Use this to tune.")
def main(data: Path, intents: int, seed: int, count: int, from_sentences: bool, held_out: bool) -> None:
    """DATA holds clinc150/. Each intent is scored on 60 pages."""
    rng = random.Random(seed)
    lines: list[list[Any]] = []
    with each_row_once():
        for intent in rng.sample(sorted(set(column(data / "clinc150/train.csv", "intent"))), intents):
            noes, yeses = requests(data / "clinc150/train.csv", intent)
            fresh = (noes[1::2], yeses[1::2]) if held_out else requests(data / "clinc150/test.csv", intent)
            noes, yeses = noes[::2], yeses[::2]
            train: list[tuple[str, Any]] = pages(noes, yeses, count, rng)
            if from_sentences:
                train = [(text, text in yeses) for text in rng.sample(noes, count // 2) + yeses[: count // 2]]
            lines.append([intent, *measure(train, pages(*fresh, 60, rng))])
    lines.append(["mean", *np.nanmean([line[1:] for line in lines], 0)])
    header = ["intent", "reported", "accuracy", "false alarms", "sentence named", "marked", "seconds to fit"]
    click.echo(table(header, [[name, *(f"{one:.1f}" for one in figures)] for name, *figures in lines]))
    click.echo("\n" + describe(machine()))


if __name__ == "__main__":
    main()
