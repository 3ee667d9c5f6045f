"""What every format of table comes down to: column names, and a stream of records."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, LayaError, needs_extra
from .cells import is_blank


class Row(NamedTuple):
    """A line of a file, before it is known whether it is a title, the header or data."""

    cells: list[Any] | None  # None where a quote is out of place
    raw: str = ""  # as it was written


class Record(NamedTuple):
    number: int  # as a spreadsheet counts rows, or an editor the lines of JSON
    cells: dict[str, Any]
    problem: str | None = None  # why the row cannot be read; `raw` then holds it as it was written
    raw: str = ""


@dataclass
class Source:
    headings: list[str]  # as written, so they may be blank or repeated
    records: Callable[[], Iterator[Record]]  # every row that holds something, from the top on each call
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None  # 0 if a header could be there and is not
    class_names: dict[str, list[str]] = field(default_factory=dict)  # for columns of class numbers


def unique_names(headings: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for place, heading in enumerate(headings, 1):
        name = heading or f"column {place}"
        while name in names:
            name += f" (column {place})"
        names[name] = None
    return list(names)


def width(cells: Sequence[Any]) -> int:
    """How many cells there are, up to the last that holds something."""
    count = len(cells)
    while count and is_blank(cells[count - 1]):
        count -= 1
    return count


def to_records(rows: Iterable[Row], headings: list[str], skip: int = 0) -> Iterator[Record]:
    """The rows after the first `skip`, with their cells under the columns' names."""
    names = unique_names(headings)
    blanks = [""] * len(names)
    for number, (cells, raw) in enumerate(islice(rows, skip, None), skip + 1):
        if cells is None:
            yield Record(number, {}, 'a quote is out of place; inside quotes, write " as ""', raw)
        elif (used := width(cells)) > len(names):
            problem = (
                f"it has {used} cells under {len(names)} column names; text with a separator needs quotes"
            )
            yield Record(number, {}, problem, raw)
        elif used:
            yield Record(number, dict(zip(names, cells + blanks, strict=False)), None, raw)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever an optional library raises, and the extra if the library is missing."""
    try:
        with needs_extra("tables"):
            yield
    except LayaError:
        raise
    except Exception as error:
        raise InputError(f"cannot read {path}: {error}") from None
