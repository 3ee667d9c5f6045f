"""Rows with their right answers, for training, evaluation and calibration."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from ..frames import fold, some
from ..questions import Question, State
from .records import Record
from .table import EXPECTED, Columns, Table
from .targets import Targets


@dataclass
class Example:
    state: State
    targets: dict[Any, np.ndarray]  # by question id, a distribution over `Question.labels`


def read_examples(
    source: Any,
    questions: list[Question],
    column: Columns = None,
    labels_required: bool = True,
    label_columns: Mapping[Any, str | int] | None = None,
    *,
    first_level: int | None = None,
    **table_keywords: Any,
) -> list[Example]:
    """Every row of a file, a DataFrame or a `Table`. A list of examples is returned as it is.

    A question's labels are in the column of its id, or in `label_columns[id]`.
    """
    if isinstance(source, list | tuple) and all(isinstance(row, Example) for row in source):
        return source if isinstance(source, list) else list(source)
    table = source if isinstance(source, Table) else Table(source, column, **table_keywords)
    columns = find_labels(table, questions, label_columns, labels_required)
    readers = []
    nouls: dict[str | None, list[Any]] = defaultdict(list)
    for question in questions:
        nouls[columns.get(question.id)] += [question.id] * (question.type == "noul")
    for question in questions:
        if name := columns.get(question.id):
            nested = name == EXPECTED and bool(table.expected_ids)
            own = nested or fold(name) == fold(question.id)
            tags = nouls[name] if question.type == "noul" and not nested else []
            # Upstream counts levels from 0.
            readers.append((name, nested, Targets(question, 0 if nested else first_level, own, tags)))
    examples: list[Example] = []
    for record in table:
        where = ""
        try:
            example = Example(table.state(record), {})
            expected = _expected(table, record, columns) if table.expected_ids else {}
            for name, nested, targets in readers:
                key, where = targets.question.id, f", column {name!r}"
                cell = expected.get(str(key)) if nested else record.cells.get(name)
                if (target := targets.read(cell)) is not None:
                    example.targets[key] = target
        except InputError as error:
            raise InputError(f"{table}, row {record.number}{where}: {error}") from None
        examples.append(example)
    if not examples:
        raise InputError(f"{table} has no rows")
    if labels_required and not any(example.targets for example in examples):
        raise InputError(f"{table} has no labels: none under {some(dict.fromkeys(columns.values()))}")
    listing = [targets for *_, targets in readers if targets.lists]
    if listing and not any(targets.listed for targets in listing):
        raise InputError(
            f"{table}: a list of labels names the nouls that are true, "
            f"but none names {some(targets.question.id for targets in listing)}"
        )
    return examples


def find_labels(
    table: Table,
    questions: list[Question],
    label_columns: Mapping[Any, str | int] | None = None,
    required: bool = False,
) -> dict[Any, str]:
    """The column of each question that has one. A column that was asked for by name has to exist."""
    named = label_columns or {}
    if unknown := named.keys() - {question.id for question in questions}:
        raise InputError(f"labels are given for {some(unknown)}, which is not among the questions")
    columns = {}
    for key in (question.id for question in questions):
        if key in named:
            columns[key] = table.column(named[key], f"--labels {key}=COLUMN")
            if columns[key] in table.state_columns:
                raise InputError(f"the column {columns[key]!r} cannot hold both the text and its labels")
        elif (found := table.find(key)) and found not in table.state_columns:
            columns[key] = found
        elif str(key) in table.expected_ids:
            columns[key] = EXPECTED
        elif required:
            raise InputError(
                f"{table} has no column {key!r} with the labels for that question; "
                f"its columns are {some(table.columns)}. Name one with --labels {key}=COLUMN"
            )
    return columns


def _expected(table: Table, record: Record, asked: Mapping[Any, str]) -> dict[str, Any]:
    """A row's `expected` labels, under the ids that its own questions have in `table.questions`."""
    ids = table.question_ids(record)
    labels = table.mapping(record, EXPECTED)
    return {ids[key] if ids.get(key) in asked else key: label for key, label in labels.items()}
