"""What every kind of table comes down to."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .text_file import UNDECODED, TextFile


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


def unique_names(headings: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for place, heading in enumerate(headings, 1):
        name = heading or f"column {place}"
        while name in names:
            name += f" (column {place})"
        names[name] = None
    return list(names)


def decoded(records: Iterator[Record], file: TextFile) -> Iterator[Record]:
    for record in records:
        if record.raw.isascii() or not UNDECODED.search(record.raw):
            yield record
        else:
            yield Record(record.number, {}, file.undecodable, UNDECODED.sub("\ufffd", record.raw))
