"""From a table's examples to the distinct texts that a model is fitted to, and the checks on their labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...data.labelled import Example
from ...errors import InputError
from ...evaluation.thresholds import rows_needed
from ...frames import some
from ...pipeline.state_format import StateFormat, two_text_fields
from ...questions import Question
from . import wording, zero_shot
from .encoders import Table

_MOST_LONE_LABELS = 256  # that have one row each. More than that are ids
_QUERY_NAMES = ("query", "question")


def distinct(
    examples: Sequence[Example], questions: Sequence[Question], state_format: StateFormat
) -> tuple[Table, list[int]]:
    """The distinct texts with their mean labels, and each example's place among them, or -1.

    Copies become one text, since each would otherwise leak its label to the other in cross-validation. Texts
    with no label are kept only for a question that has none at all.
    """
    answered = {key for example in examples for key in example.targets}
    unlabelled = np.flatnonzero([not example.targets for example in examples])
    wanted = zero_shot.MOST_TEXTS if len(answered) < len(questions) else 0
    left_out = set(np.random.default_rng(0).permutation(unlabelled)[wanted:].tolist())
    places: dict[str, int] = {}
    texts: list[str] = []
    states, rows = [], [-1] * len(examples)
    for row, example in enumerate(examples):
        if row not in left_out:
            text = state_format.text(example.state)
            rows[row] = places.setdefault(" ".join(text.lower().split()), len(texts))
            if rows[row] == len(texts):
                texts.append(text)
                states.append(example.state)
    targets = {one.id: np.zeros((len(texts), len(one.labels)), np.float32) for one in questions}
    for row, example in zip(rows, examples, strict=True):
        for key in targets.keys() & example.targets.keys():
            targets[key][row] += example.targets[key]
    for own in targets.values():
        own /= np.maximum(own.sum(1, keepdims=True), 1e-9)
    return Table(texts, questions, targets, _pair_fields(states), states), rows


def _pair_fields(states: Sequence[Any]) -> list[str]:
    """The names of the two fields, the query first, if every state is the same two texts."""
    if not (names := two_text_fields(states)):
        return []
    first, second = (sum(len(state[name]) for state in states) for name in names)
    by_length = list(map(str, names))[:: -1 if first > 1.5 * second else 1]
    return sorted(by_length, key=lambda name: name.lower() not in _QUERY_NAMES)


def refuse_ids(examples: Sequence[Example], questions: Sequence[Question]) -> None:
    for question in (question for question in questions if len(question.labels) > _MOST_LONE_LABELS):
        labels = [one.targets[question.id].argmax() for one in examples if question.id in one.targets]
        if (lone := int((np.bincount(labels, minlength=1) == 1).sum())) > max(
            _MOST_LONE_LABELS, len(labels) / 2
        ):
            raise InputError(
                f"{lone:,} of the {len(question.labels):,} labels of {question.id!r} have only one row, "
                "so they look like ids. Name the column of labels with --labels COLUMN, "
                "or give several rows for each"
            )


def check_enough(targets: Mapping[Any, np.ndarray], precision: float | None) -> None:
    labelled = {key: own for key, own in targets.items() if own.any()}
    for key, own in targets.items():
        if precision and (count := int(own.any(1).sum())) < rows_needed(precision):
            raise InputError(
                f"assuring a precision of {precision:g} takes at least {rows_needed(precision):,} "
                f"labelled texts, and question {key!r} has {count:,}; add more, or leave the precision out"
            )
    if labelled and all(own.any(0).sum() < 2 for own in labelled.values()):
        raise InputError(f"every text has the same label for {some(labelled)}, so there is nothing to learn")


def check_wording(table: Table) -> None:
    """A question with no labels has only its wording to be answered from."""
    for question in table.questions:
        if table.targets[question.id].any() or wording.has_words(question):
            continue
        if question.type == "noul":
            raise InputError(
                f"the noul {question.id!r} has no labelled texts, and its instructions alone do not say "
                "what a no is like. Give examples, or describe both sides: "
                '"criteria": {"true": "...", "false": "..."}'
            )
        raise InputError(
            f"question {question.id!r} has no labelled texts, and its labels "
            f"({some(question.names)}) do not say what they mean. "
            "Give examples, or describe each label in words"
        )
