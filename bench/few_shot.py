"""Race `fit` against the other ways to learn from few examples, on the same rows and the same encoder."""

import csv
import json
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import click
import numpy as np

import laya_mlx
from laya_mlx.data.labelled import Example
from laya_mlx.evaluation.robustness import in_letter, signed
from laya_mlx.training.fit.encoders import FAST
from parity.report import describe, machine, table

from .few_shot_methods import METHODS, Settings

Rows = list[tuple[str, Any]]
_TESTS = {"banking77": "test-half.csv", "clinc150": "test.csv", "nlupp": "test.jsonl"}
TASKS = [f"{name}-{size}" for name in ("banking77", "clinc150") for size in ("5", "10", "all")]
TASKS += ["nlupp-300", "nlupp-all"]


def read(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            return [(row["text"], row["intents"]) for row in map(json.loads, file)]
        return [(row[0], row[-1]) for row in list(csv.reader(file))[1:]]


def sample(rows: list[Any], count: int | None) -> list[Any]:
    return random.Random(0).sample(rows, count) if count and count < len(rows) else rows


def rows_of(data: Path, task: str) -> tuple[Rows, Rows]:
    name, size = task.split("-")
    if name == "nlupp":
        train = sample(read(data / name / "train.jsonl"), None if size == "all" else int(size))
    else:
        train = read(data / name / ("train.csv" if size == "all" else f"train-{size}.csv"))
    return train, read(data / name / _TESTS[name])


def score(said: list[Any], wanted: list[Any]) -> str:
    """Accuracy; for several labels, F1 pooled and then averaged over the labels, which weighs rare ones."""
    if isinstance(wanted[0], str):
        return f"{np.mean(np.array(said) == np.array(wanted)):.1%}"
    tags = sorted({tag for row in wanted + said for tag in row})
    a, b = (np.array([[tag in row for tag in tags] for row in rows]) for rows in (said, wanted))
    hits, both, present = (a & b).sum(0), a.sum(0) + b.sum(0), b.any(0)
    return f"F1 {2 * hits.sum() / both.sum():.3f}, mean {np.mean(2 * hits[present] / both[present]):.3f}"


def timed(work: Callable[..., Any], *given: Any, **keywords: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return work(*given, **keywords), time.perf_counter() - began


def race(method: str, settings: Settings, train: Rows, test: Rows) -> list[str]:
    """Fitting includes loading the encoder, and not importing the library."""
    os.dup2(2, 1)  # whatever a library prints stays out of the table
    try:
        fit = METHODS[method](settings)
        predict, fitting = timed(fit, *map(list, zip(*train, strict=True)))
    except (ImportError, OSError) as error:  # a library or a model that is not to be had
        return [f"not run: {' '.join(str(error).split())[:60]}", "", "", ""]
    texts, wanted = map(list, zip(*test, strict=True))
    one = statistics.median(timed(predict, [text])[1] for text in sample(texts, 100))
    said, seconds = timed(predict, texts)
    return [score(said, wanted), f"{fitting:,.1f}", f"{1000 * one:.1f}", f"{len(texts) / seconds:,.0f}"]


def fitted(rows: Rows, encoder: str, questions: int = 1) -> tuple[laya_mlx.Agent, float]:
    """One question is the rows' own label; more are nouls, each on one of its values."""
    labels = sorted({label for _, label in rows})
    asked: dict[str, Any] = {
        one: {"type": "noul", "instructions": f"Is it {one}?"} for one in labels[:questions]
    }
    examples = [Example(text, {key: np.eye(2)[int(key == label)] for key in asked}) for text, label in rows]
    if questions == 1:
        asked = {"intent": {"type": "choice", "instructions": "Which intent?", "criteria": labels}}
        each = dict(zip(labels, np.eye(len(labels)), strict=True))
        examples = [Example(text, {"intent": each[label]}) for text, label in rows]
    with tempfile.TemporaryDirectory() as work:
        _, seconds = timed(laya_mlx.fit, examples, Path(work) / "model", questions=asked, model=encoder)
        return laya_mlx.load(Path(work) / "model"), seconds


def robustness(data: Path, task: str, encoder: str, most: int | None) -> Iterator[list[str]]:
    train, test = rows_of(data, task)
    agent, test = fitted(train, encoder)[0], sample(test, most)
    forms: dict[str, Callable[[str, int], str]] = {
        "plain": lambda text, _: text,
        "signed": signed,
        "in a letter": in_letter,
    }
    cases = {
        name: [(form(text, at), label) for at, (text, label) in enumerate(test)]
        for name, form in forms.items()
    }
    cases["out of scope"] = sample(read(data / "clinc150/out-of-scope-test-half.csv"), most)
    for name, rows in cases.items():
        texts, wanted = map(list, zip(*rows, strict=True))
        answers = [one["answers"]["intent"] for one in agent.predict_batch(texts, agent.questions or {})]
        accuracy = score([one["choice"] for one in answers], wanted) if name in forms else ""
        yield [task, name, accuracy, f"{np.mean(['out_of_scope' in one for one in answers]):.1%}"]


def fifty_questions(data: Path, encoder: str) -> Iterator[list[str]]:
    train, test = rows_of(data, "banking77-10")
    agent, texts = fitted(train, encoder, 50)[0], sample([text for text, _ in test], 200)
    fifty = agent.questions or {}
    both = dict(list(fifty.items())[:1]), fifty
    for name, calls in ("one text", [[text] for text in texts]), ("200 texts", [texts] * 5):
        seconds = np.median(
            [[timed(agent.predict_batch, call, asked)[1] for asked in both] for call in calls], 0
        )
        yield [name, *(f"{1000 * one:,.1f}" for one in seconds), f"{seconds[1] / seconds[0]:.2f}"]


def growth(data: Path, encoder: str, sizes: tuple[int, ...]) -> Iterator[list[str]]:
    """Banking77's rows, each with a number of its own so that none is a copy."""
    rows = read(data / "banking77/train.csv")
    for size in sizes:
        drawn = random.Random(0).choices(rows, k=size)
        seconds = fitted([(f"{text} #{at}", label) for at, (text, label) in enumerate(drawn)], encoder)[1]
        yield [f"{size:,}", f"{seconds:,.1f}", f"{1000 * seconds / size:.1f}"]


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--task", "tasks", multiple=True, type=click.Choice(TASKS), help="[default: banking77-10]")
@click.option("--method", "methods", multiple=True, type=click.Choice(list(METHODS)), help="[default: all]")
@click.option("--encoder", default=FAST, show_default=True)
@click.option("--static", default="minishlab/potion-base-8M", show_default=True, help="model2vec's model.")
@click.option("--setfit-steps", default=100, show_default=True, help="A bound; -1 is its own default.")
@click.option("--test-rows", type=click.IntRange(1), help="Score a sample of this many.")
@click.option("--robust", is_flag=True, help="Also try signatures, letters and out-of-scope queries.")
@click.option("--fifty", is_flag=True, help="Also time fifty questions against one.")
@click.option(
    "--rows", "sizes", multiple=True, type=click.IntRange(100), help="Also time a fit of this size."
)
def main(
    data: Path,
    tasks: tuple[str, ...],
    methods: tuple[str, ...],
    test_rows: int | None,
    robust: bool,
    fifty: bool,
    sizes: tuple[int, ...],
    **given: Any,
) -> None:
    """DATA holds banking77/, clinc150/ and nlupp/, as docs/fit.md describes. Repeat a flag for more."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    settings, tasks, results = Settings(**given), tasks or ("banking77-10",), []
    for task in tasks:
        train, test = rows_of(data, task)
        for method in methods or METHODS:
            with ProcessPoolExecutor(1, get_context("spawn")) as alone:  # thread pools slow each other
                found = alone.submit(race, method, settings, train, sample(test, test_rows)).result()
            results.append(
                [task, f"setfit, {settings.setfit_steps} steps" if method == "setfit" else method, *found]
            )
            click.echo("  ".join(results[-1]), err=True)
    click.echo(table(["task", "method", "score", "fit, s", "one text, ms", "texts/s"], results))
    if robust:
        lines = [
            one
            for task in tasks
            if "nlupp" not in task
            for one in robustness(data, task, settings.encoder, test_rows)
        ]
        click.echo("\n" + table(["task", "texts", "accuracy", "flagged out of scope"], lines))
    if fifty:
        lines = list(fifty_questions(data, settings.encoder))
        click.echo("\n" + table(["call", "one question, ms", "fifty, ms", "ratio"], lines))
    if sizes:
        click.echo("\n" + table(["rows", "fit, s", "ms a row"], list(growth(data, settings.encoder, sizes))))
    click.echo("\n" + describe(machine()))


if __name__ == "__main__":
    main()
