"""Train the bundled starter, and measure it on the test files."""

import csv
import json
import random
import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from laya_mlx import calibrate, distill, fit, load, train
from laya_mlx.checkpoint.locate import AGENT_CONFIG
from laya_mlx.data.labelled import open_labelled
from laya_mlx.files import write_json
from laya_mlx.training.train.config import STUDENT
from laya_mlx.training.train.dataset import split

from . import negations
from .data import banking77, laya_mlx, nlupp, write
from .noul_rows import Row, sentences_of_noes, template_rows, with_noul_labels, with_some_noes

NOULS = {  # id: the NLU++ intent that labels it, and its wording
    "problem": ("wrong_notworking_notshowing", "Is something wrong, missing or not working?"),
    "lost_or_stolen": ("lost_stolen", "Has something been lost or stolen?"),
    "wants_human": ("handoff", "Does the customer want to talk to a person?"),
    "refund": ("refund", "Is the message about a refund?"),
}
WORDS = "answerdotai/ModernBERT-base"
TEACHER = "ibm-granite/granite-embedding-small-english-r2"
SPLICES, RIVALS, NEGATIONS = 16_000, 5, 15_000
# The short NLU++ turns lower the limit that `distill` sets. This is what it sets for Banking77 alone.
LEAST_FAMILIAR = 0.6
FIRST = replace(STUDENT, layers=2, epochs=10, learning_rate=2e-3, haystack=0.5, validation=0.05)
SECOND = replace(
    STUDENT,
    epochs=5,
    learning_rate=6e-4,
    batch_rows=64,
    negatives=5,
    haystack=0.3,
    wrappers=0.25,
    validation=0.01,
)


def rows(data: Path, banking_part: str, nlupp_part: str) -> list[Row]:
    return banking77(data, banking_part) + [
        {"text": row["text"]} | {name: row[intent] for name, (intent, _) in NOULS.items()}
        for row in nlupp(data, nlupp_part)
    ]


def splices(banking: list[Row]) -> list[str]:
    """New texts for the teacher to label: the start of one, and the end of another, mostly of its intent."""
    rng, by_intent, found = random.Random(0), defaultdict(list), []
    for row in banking:
        by_intent[row["intent"]].append(row)
    for first in rng.choices(banking, k=SPLICES):
        second = rng.choice(by_intent[first["intent"]] if rng.random() < 0.7 else banking)
        start, end = first["text"].split(), second["text"].split()
        words = start[: rng.randint(1, len(start))] + end[rng.randrange(len(end)) :]
        found.append(" ".join(words[:40]))
    return found


def soft_targets(p: np.ndarray) -> np.ndarray:
    """The teacher's probabilities at temperature 2, with some weight on the intents most like the answer.

    A training row shows only some of the 77 options, the likeliest first. So it shows the answer's rivals.
    """
    p = np.sqrt(p)
    p = np.maximum(p - np.median(p, axis=1, keepdims=True), 1e-9)  # without the level of unrelated intents
    p /= p.sum(1, keepdims=True)
    alike = p.T @ p
    np.fill_diagonal(alike, 0)
    rivals = alike >= np.sort(alike)[:, [-RIVALS]]
    return 0.9 * p + 0.1 * (rivals / rivals.sum(1, keepdims=True))[p.argmax(1)]


def taught_splices(banking: list[Row], teacher: Path) -> list[Row]:
    """Splices of the rows, with the teacher's labels. The rows' own labels help to show each one's rivals."""
    agent, spliced = load(teacher), splices(banking)
    results = agent.predict_batch(spliced, agent.questions or {})
    answers = [result["answers"]["intent"]["probabilities"] for result in results]
    labels = list(answers[0])
    own = [[float(label == row["intent"]) for label in labels] for row in banking]
    targets = soft_targets(np.array(own + [list(answer.values()) for answer in answers]))[len(own) :]
    return [
        {"text": text, "intent": {label: p for label, p in zip(labels, target, strict=True) if p}}
        for text, target in zip(spliced, targets.round(4), strict=True)
    ]


def first_stage(data: Path, work: Path, questions: dict[str, Any]) -> set[str]:
    """Distil WORK/first from labels alone. Returns the texts that it held out."""
    made = with_some_noes(rows(data, "train", "train"))
    table = write(work / "first.jsonl", made + negations.training_rows(questions["intent"]["criteria"]))
    if not (work / "first").exists():
        distill(table, questions, work / "first", words=WORDS, **vars(FIRST))
    _, held = split(open_labelled(table, questions).examples, FIRST)
    return {example.state.strip() for example in held}


def second_stage(taught: list[Row], work: Path, questions: dict[str, Any]) -> None:
    """Tune that into WORK/second, on a teacher's soft intents and on many more noes."""
    banking, turns = ([row for row in taught if ("intent" in row) is side] for side in (True, False))
    if not (soft := work / "soft-intents.jsonl").exists():
        if not (teacher := work / "teacher-of-intents").exists():
            asked = {"intent": questions["intent"]}
            fit(write(work / "banking.jsonl", banking), teacher, questions=asked, model=TEACHER)
        write(soft, taught_splices(banking, teacher))

    labelled = [with_noul_labels(row) for row in banking] + turns
    made = labelled + sentences_of_noes(labelled)
    # People's own yeses are few, so each counts three times. NLU++ also calls "No, it's not lost" a yes.
    for row in turns:
        if not row["text"].lower().startswith("no"):
            made += [{"text": row["text"], key: True} for key in NOULS if row[key]] * 2
    made += template_rows() + negations.training_rows(questions["intent"]["criteria"], NEGATIONS)
    made += map(json.loads, soft.read_text(encoding="utf-8").splitlines())
    train(
        write(work / "second.jsonl", made), questions, work / "second", model=work / "first", **vars(SECOND)
    )


def build(data: Path, work: Path) -> None:
    labels = sorted({row["intent"] for row in banking77(data, "train")}, key=str.lower)
    questions: dict[str, Any] = {
        "intent": {
            "type": "choice",
            "instructions": "What does the bank's customer want?",
            "criteria": labels,
        }
    } | {name: {"type": "noul", "instructions": wording} for name, (_, wording) in NOULS.items()}
    held, every = first_stage(data, work, questions), rows(data, "train", "train")
    if not (work / "second").exists():
        second_stage([row for row in every if row["text"].strip() not in held], work, questions)

    # Splices and soft labels are no sample of real use. So the first stage's scope test and window stay,
    # and the temperatures come from real texts that neither stage learned from.
    table = write(work / "held-out.jsonl", [row for row in every if row["text"].strip() in held])
    calibrate(work / "second", table, output=(calibration := work / "calibration.json"))
    first, second = load(work / "first"), load(work / "second", calibration=calibration)
    config = second.cfg | second.temperatures.as_config() | {"window": first.cfg["window"]}
    config["lexicon"] = first.cfg["lexicon"] | {"least_familiar": LEAST_FAMILIAR}
    write_json(shutil.copytree(work / "second", work / "starter") / AGENT_CONFIG, config)


def measure(data: Path, work: Path) -> None:
    table = write(work / "starter-test.jsonl", rows(data, "test-half", "test"))
    laya_mlx("eval", table, "-m", work / "starter", "--robustness-rows", 2000)
    agent = load(work / "starter")
    right = negations.answered_right(agent)
    wrong = [text for text in right if not right[text]]
    click.echo(f"negations: {sum(right.values())} of {len(right)} right; wrong: {wrong}")
    with (data / "clinc150/out-of-scope-test-half.csv").open(encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    results = agent.predict_batch(texts, {"refund": (agent.questions or {})["refund"]})
    marked = sum("out_of_scope" in result["answers"]["refund"] for result in results)
    click.echo(f"CLINC150's out-of-scope queries: {marked / len(results):.1%} marked")


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("work", type=click.Path(path_type=Path))
def main(data: Path, work: Path) -> None:
    """DATA holds banking77/, nlupp/ and clinc150/. The checkpoint is written to WORK/starter."""
    if not (work / "starter").exists():
        build(data, work)
    measure(data, work)


if __name__ == "__main__":
    main()
