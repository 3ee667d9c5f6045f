"""Questions from a table alone: which column holds the text, and what each column of labels asks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..errors import InputError
from ..frames import fold, plain, some
from ..questions import Question
from .header import is_blank
from .sources import whole
from .table import Columns, Table
from .targets import NOUL_WORDS, label_key, listed, structured

_YES_OR_NO = {label_key(word) for words in NOUL_WORDS for word in words}
_LABEL_NAMES = ("label", "labels")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{2}|(?<!\S)[^\W\d_]")  # some scripts have no spaces
_MOST_REPEATS = 50  # of a text, on average: a query comes again with each of its passages


def open_examples(source: Any, column: Columns = None, **keywords: Any) -> Table:
    return source if isinstance(source, Table) else Table(source, column, guess=text_columns, **keywords)


def text_columns(table: Table, label_columns: Iterable[Any] = (), has_labels: bool = True) -> list[str]:
    """Which columns hold the text, where none is named `text`. It is empty if that is not clear.

    Of a text and a label, the text is the longer and more varied. In a wider table, it is the one column
    of sentences, or the two, which are a pair.
    """
    named = _named_columns(table)
    taken = {table.find(name, by_number=True) for name in label_columns}
    cells = {name: table.sample[name] for name in named if name not in taken}
    if len(named) < 2 or not cells:
        return []
    if len(named) == 2 and has_labels:
        return [max(cells, key=lambda name: len("".join(set(map(str, cells[name])))))]
    sentences = [name for name in cells if _holds_sentences(cells[name])]
    return sentences if len(sentences) <= 2 else []


def _holds_sentences(cells: list[Any]) -> bool:
    """Not ids, dates, people's names, lists or the same few phrases."""
    texts = [cell for cell in cells if isinstance(cell, str) and not cell.startswith(("[", "{"))]
    words = sum(len(_WORD.findall(text)) for text in texts)
    return words >= 3 * len(cells) > 0 and len(set(texts)) * _MOST_REPEATS >= len(cells)


def column_like_labels(table: Table, question: Question, taken: Iterable[str]) -> str | None:
    """A column that nothing reads, though its name or its cells suggest that it answers `question`."""
    known = set() if question.type == "noul" else set(map(fold, question.legend or question.labels))
    used = {*table.state_columns, *taken}
    for name, cells in table.sample.items():
        fitting = sum(fold(cell) in known for cell in cells)
        if name not in used and cells and (fold(name) in _LABEL_NAMES or 2 * fitting > len(cells)):
            return name
    return None


def _named_columns(table: Table) -> list[str]:
    """Without the index that pandas writes, and the empty columns that a spreadsheet leaves."""
    named = [name for name, heading in zip(table.columns, table.source.headings, strict=True) if heading]
    return named if len(named) > 1 else table.columns


def infer_questions(
    table: Table, labels: Sequence[Any] | Mapping[str, str | int] = ()
) -> tuple[dict[str, Any], dict[str, str]]:
    """The questions that some columns answer, and each one's column. A mapping gives them other ids."""
    if not labels:
        labels = others = [name for name in _named_columns(table) if name not in table.state_columns]
        if len(others) != 1:
            found = f"could have its labels in any of {some(others)}" if others else "has no column of labels"
            raise InputError(f"{table} {found}; name each with --labels COLUMN, or give --questions")
    wanted = (
        labels.items()
        if isinstance(labels, Mapping)
        else [one if isinstance(one, tuple) else (None, one) for one in labels]
    )
    questions: dict[str, Any] = {}
    columns: dict[str, str] = {}
    for name, given in wanted:
        column = table.label_column(given, "--labels")
        if name in (None, given):
            name = table.source.headings[table.columns.index(column)] or (column if columns else "label")
        for key, question in _questions_of(table, column, str(name)).items():
            if columns.setdefault(key, column) != column:
                raise InputError(f"{columns[key]!r} and {column!r} would both make a question {key!r}")
            questions[key] = question
    return questions, columns


def _questions_of(table: Table, column: str, name: str) -> dict[str, Any]:
    cells = []
    for record in table:
        if not is_blank(cell := plain(record.cells.get(column))):
            with suppress(InputError):  # a label such as [urgent]
                cell = structured(cell)
            if isinstance(cell, dict):
                raise InputError(
                    f"{table}, row {record.number}: {column!r} holds an object; give --questions"
                )
            cells.append(cell)
    several = _has_several(cells)
    names = _spellings(label for cell in cells for label in (listed(cell) if several else _as_list(cell)))
    if several:
        return {tag: {"type": "noul", "instructions": f"Does the label {tag} apply?"} for tag in names}
    if len(names) < 2:
        found = f"only the label {some(names)}" if names else "no labels"
        raise InputError(
            f"{table} has {found} under {column!r}, and a question needs two. A blank cell is no label; "
            "for a yes or no question, write both"
        )
    stems: dict[str, str] = {}
    for label in names:  # a stray full stop would split a label's examples in two
        if (first := stems.setdefault(fold(label).rstrip("."), label)) != label:
            raise InputError(f"{table} has both {first!r} and {label!r} under {column!r}; spell them alike")
    keys = set(map(label_key, names))
    shares = all(isinstance(key, float) and 0 <= key <= 1 for key in keys)
    if shares or keys <= _YES_OR_NO:
        return {name: {"type": "noul", "instructions": f"Does the label {name} apply?"}}
    return {name: {"type": "choice", "instructions": f"Which {name} is it?", "criteria": names}}


def _as_list(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _has_several(cells: list[Any]) -> bool:
    """`a, b` is two labels if one of them also stands alone. Otherwise it is one label, with a comma."""
    if any(isinstance(cell, list) for cell in cells):
        return any(len(_as_list(cell)) != 1 for cell in cells)
    texts = {cell for cell in cells if isinstance(cell, str) and isinstance(label_key(cell), str)}
    groups = {text: set(map(label_key, listed(text))) for text in texts}
    alone = {key for group in groups.values() if len(group) == 1 for key in group}
    parts = Counter(
        key for text, group in groups.items() if len(group) > 1 and "," not in text for key in group
    )
    return (
        any(len(group) > 1 and group & alone for group in groups.values())
        or max(parts.values(), default=0) > 1
    )


def _spellings(labels: Iterable[Any]) -> list[str]:
    """Each label once, as it is most often typed, in order."""
    typed: dict[Any, Counter[str]] = defaultdict(Counter)
    for label, count in Counter(str(whole(label)).strip() for label in labels).items():
        typed[label_key(label)][label] += count
    return [typed[key].most_common(1)[0][0] for key in sorted(typed, key=lambda key: (str(type(key)), key))]
