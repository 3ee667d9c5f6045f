"""The public tasks that `bench.few_shot` and `bench.classifiers` draw their examples from."""

import csv
import json
import random
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from laya_mlx.data.labelled import Example, open_labelled

INTENTS = {"banking77": "test-half.csv", "clinc150": "test.csv"}
KINDS = ("sst2", "sst5", "emotions", "trec", "topics")
# `topics-en` is the English rows of `topics`, and `topics-from-en` is fitted to those and asked the others.
TASKS = (*KINDS, "topics-en", "topics-from-en", *INTENTS, "sick", "boolq", "nlupp")


class Task(NamedTuple):
    questions: dict[str, Any]
    train: list[Example]
    test: list[Example]


def open_task(data: Path, name: str) -> Task:
    if name in INTENTS:
        questions, train, *_ = open_labelled(data / name / "train.csv", infer=True)
        return Task(questions, train, open_labelled(data / name / INTENTS[name], questions).examples)
    if name == "nlupp":
        intents = json.loads((data / name / "intents.json").read_text())
        questions = {
            key: {"type": "noul", "instructions": one["description"]} for key, one in intents.items()
        }
        files = (data / name / f"{part}.jsonl" for part in ("train", "test"))
        return Task(questions, *(open_labelled(file, questions, "*=intents").examples for file in files))
    folder = data / "kinds" / name.split("-")[0]
    questions, parts = json.loads((folder / "questions.json").read_text()), []
    for part in ("train", "test"):
        examples = open_labelled(folder / f"{part}.csv", questions).examples
        if name.endswith("-en"):
            wanted = part == "train" or name == "topics-en"
            languages = column(folder / f"{part}.csv", "language")
            examples = [one for one, own in zip(examples, languages, strict=True) if (own == "eng") == wanted]
        parts.append(examples)
    return Task(questions, *parts)


def column(file: Path, name: str) -> list[str]:
    with file.open(encoding="utf-8", newline="") as stream:
        return [row[name] for row in csv.DictReader(stream)]


def labels(examples: list[Example]) -> np.ndarray:
    """[examples, questions]: the number of each one's label."""
    return np.array([[target.argmax() for target in one.targets.values()] for one in examples])


def draw(task: Task, each: int, seed: int) -> tuple[list[Example], list[Example]]:
    """`each` training rows of every label, and the rest. With several questions, `each` rows in all."""
    by_label, chosen, rest = defaultdict(list), [], []
    for example, own in zip(task.train, labels(task.train), strict=True):
        by_label[own[0] if len(own) == 1 else None].append(example)
    for examples in by_label.values():
        random.Random(seed).shuffle(examples)
        chosen += examples[:each]
        rest += examples[each:]
    return chosen, rest


def sample(rows: list[Any], count: int | None) -> list[Any]:
    return random.Random(0).sample(rows, count) if count and count < len(rows) else rows
