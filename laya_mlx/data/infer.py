"""Questions from a table alone: which column holds the text, and what each column of labels asks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from ..errors import InputError
from ..frames import fold, plain, some
from .header import is_blank
from .sources import whole
from .table import Columns, Table
from .targets import NOUL_WORDS, label_key, listed, structured

_YES_OR_NO = {label_key(word) for words in NOUL_WORDS for word in words}


def open_examples(source: Any, column: Columns = None, **keywords: Any) -> Table:
    """As `Table`, but of just two columns, the one with the longer and more varied cells is the text."""
    try:
        return source if isinstance(source, Table) else Table(source, column, **keywords)
    except InputError as error:
        # A first row is a header unless its label comes again, which the reader looks for.
        for header in [] if column else [keywords.get("header"), True]:
            keywords["header"] = header
            with suppress(InputError):
                table = Table(source, 1, **keywords)
                if len(pair := _named_columns(table)) == 2 and (rows := list(islice(table, 1000))):
                    text = max(pair, key=lambda name: len("".join({str(r.cells.get(name)) for r in rows})))
                    return Table(source, table.columns.index(text) + 1, **keywords)
        raise error from None


def _named_columns(table: Table) -> list[str]:
    """Without the index that pandas writes, and the empty columns that a spreadsheet leaves."""
    named = [name for name, heading in zip(table.columns, table.source.headings, strict=True) if heading]
    return named if len(named) > 1 else table.columns


def infer_questions(
    table: Table, labels: Sequence[str | int] | Mapping[str, str | int] = ()
) -> tuple[dict[str, Any], dict[str, str]]:
    """The questions that some columns answer, and each one's column. A mapping gives them other ids."""
    if not labels:
        labels = others = [name for name in _named_columns(table) if name not in table.state_columns]
        if len(others) != 1:
            found = f"could have its labels in any of {some(others)}" if others else "has no column of labels"
            raise InputError(f"{table} {found}; name each with --labels COLUMN, or give --questions")
    wanted = labels.items() if isinstance(labels, Mapping) else [(given, given) for given in labels]
    questions: dict[str, Any] = {}
    columns: dict[str, str] = {}
    for name, given in wanted:
        if (column := table.column(given, "--labels")) in table.state_columns:
            raise InputError(f"the column {column!r} cannot hold both the text and its labels")
        if name == given:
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
