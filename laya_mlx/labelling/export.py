"""Join a finished job's answers to its input, for a format that cannot be written a few rows at a time."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from ..data.parquet import PARQUET
from ..data.spreadsheet import check_sheet
from ..data.write import write_table
from ..errors import TooLongError, naming
from ..frames import with_columns
from .writer import Writer


def check_export(writer: Writer) -> None:
    """Refuse now what could not be written after hours of labelling."""
    if writer.format == ".xlsx":
        table = writer.table
        with naming(str(table), TooLongError):
            rows = ((one.number, map(writer.own_cells(one).get, table.columns)) for one in table)
            check_sheet(writer.headings, rows)


def export(writer: Writer, answers: Path, output: Path) -> None:
    source = writer.table.path
    with answers.open("rb") as lines:
        if writer.format == ".parquet" and source and source.suffix.lower() in PARQUET:
            write_table(_by_position(lines), output, writer.format, columns=writer.added, extending=source)
        else:
            pairs = zip(writer.table, lines, strict=True)
            rows = (writer.own_cells(record) | json.loads(line)[1] for record, line in pairs)
            write_table(rows, output, writer.format, columns=writer.columns, headings=writer.headings)


def to_frame(writer: Writer, lines: Iterable[bytes]) -> Any:
    frame: Any = writer.table.frame
    rows = list(islice(chain(_by_position(lines), repeat({})), len(frame)))
    return with_columns(frame, {name: [row.get(name) for row in rows] for name in writer.added})


def _by_position(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """The answers for each row from the first on, with none for a blank row."""
    last = 0
    for number, answers in map(json.loads, lines):
        yield from repeat({}, number - last - 1)
        yield answers
        last = number
