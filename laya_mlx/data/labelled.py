"""Rows with their right answers, for training, evaluation and calibration."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from ..files import parse_json
from ..questions import Question, State
from .table import Table, fold, is_blank, some

_NOUL_WORDS = (("false", "no", "n", "f", "0"), ("true", "yes", "y", "t", "1"))


@dataclass
class Example:
    state: State
    targets: dict[Any, np.ndarray]  # by question id, a distribution over `Question.labels`


def read_examples(
    source: Any,
    questions: list[Question],
    column: str | None = None,
    labels_required: bool = True,
    label_columns: Mapping[Any, str] | None = None,
    **table_keywords: Any,
) -> list[Example]:
    """Every row of a table. A question's labels are in the column of its id, or in `label_columns[id]`."""
    if isinstance(source, list | tuple) and all(isinstance(row, Example) for row in source):
        return source if isinstance(source, list) else list(source)
    table = Table(path := source, column, **table_keywords)
    readers = []
    for question in questions:
        name = (label_columns or {}).get(question.id, question.id)
        if (found := table.find(name)) and found != table.column:
            readers.append((found, _Labels(question)))
        elif labels_required:
            raise InputError(
                f"{path} has no column {name!r} with the labels for question {question.id!r}; "
                f"its columns are {some(table.columns)}"
            )
    examples = []
    for record in table:
        where = ""
        try:
            example = Example(table.state(record), {})
            for name, labels in readers:
                if not is_blank(cell := record.cells.get(name)):
                    where = f", column {name!r}"
                    example.targets[labels.question.id] = labels.target(cell)
        except InputError as error:
            raise InputError(f"{path}, row {record.number}{where}: {error}") from None
        examples.append(example)
    if not examples:
        raise InputError(f"{path} has no rows")
    if labels_required and not any(example.targets for example in examples):
        raise InputError(
            f"{path} has no labels: every cell under {some(name for name, _ in readers)} is empty"
        )
    return examples


def _number(cell: Any) -> float:
    """NaN for anything else. A comma is a decimal mark, since labels have no thousands."""
    text = fold(cell).replace(",", ".")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return math.nan


def _key(cell: Any) -> str | float:
    """What stays the same when a spreadsheet rewrites a label: `true` as `TRUE`, or `2` as `2.0`."""
    return fold(cell) if math.isnan(number := _number(cell)) else number


class _Labels:
    """The ways that a cell can give one question's answer."""

    def __init__(self, question: Question) -> None:
        self.question = question
        names = [(str(label), index) for index, label in enumerate(question.labels)]
        if question.type == "noul":
            names = [(word, index) for index, words in enumerate(_NOUL_WORDS) for word in words]
        elif question.type == "score":
            levels = [(level, index) for index, level in enumerate(question.legend)]
            # Where the levels are themselves numbers, such as 1 to 5, a number is never also a position.
            names = levels if any(isinstance(_key(level), float) for level, _ in levels) else names + levels
        self.names = [name for name, _ in names]
        self.exact: dict[str, set[int]] = {}
        self.loose: dict[str | float, set[int]] = {}
        for name, index in names:
            self.exact.setdefault(name, set()).add(index)
            self.loose.setdefault(_key(name), set()).add(index)

    def target(self, cell: Any) -> np.ndarray:
        target = np.zeros(len(self.question.labels), np.float32)
        if isinstance(cell, str) and cell.lstrip().startswith("{") and cell not in self.exact:
            cell = parse_json(cell, "the cell")
        if isinstance(cell, dict):
            as_answered = cell.keys() == set(self.question.labels)  # an answer's own `probabilities`
            for label, share in cell.items():
                index = self.question.labels.index(label) if as_answered else self._index(label)
                target[index] += _probability(share)
            if abs(target.sum() - 1) > 0.05:
                raise InputError(f"the probabilities add up to {target.sum():.3g}, not 1")
            return target / target.sum()
        if self.question.type == "noul" and not math.isnan(_number(cell)):
            share = _probability(cell)
            target[:] = 1 - share, share
        else:
            target[self._index(cell)] = 1
        return target

    def _index(self, cell: Any) -> int:
        found = self.exact.get(str(cell).strip()) or self.loose.get(_key(cell), set())
        if len(found) == 1:
            return next(iter(found))
        if found:
            raise InputError(f"{some([cell])} could be any of {some(self.question.labels[i] for i in found)}")
        if self.question.type == "noul":
            advice = "use yes or no, true or false, or a probability"
        elif meant := difflib.get_close_matches(str(cell)[:200], self.names, 1, 0.7):
            advice = f"did you mean {meant[0]!r}?"
        else:
            advice = f"use one of {some(self.names)}"
        raise InputError(f"unknown label {some([cell])}; {advice}")


def _probability(cell: Any) -> float:
    if not 0 <= (number := _number(cell)) <= 1:
        raise InputError(f"{some([cell])} is not a probability from 0 to 1")
    return number
