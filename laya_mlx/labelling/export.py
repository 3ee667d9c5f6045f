"""Join a finished job's answers to its input, as a spreadsheet, a Parquet file or a DataFrame."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice, repeat
from pathlib import Path
from typing import Any

from ..data.sources import PARQUET, parquet_batches
from ..data.write_binary import (
    EXCEL_CHARACTERS,
    EXCEL_COLUMNS,
    EXCEL_ROWS,
    GROUP_ROWS,
    arrow_batch,
    arrow_schema,
    cell_text,
    write_batches,
    write_parquet,
    write_xlsx,
)
from ..errors import TooLongError, needs_extra
from ..frames import with_columns
from .writer import Writer


def check_export(writer: Writer) -> None:
    """Refuse now what could not be written after hours of labelling."""
    if writer.format in EXPORTERS:
        with needs_extra("tables"):
            __import__("xlsxwriter" if writer.format == ".xlsx" else "pyarrow")
    if writer.format != ".xlsx":
        return
    remedy = "write .csv or .parquet"
    if len(writer.columns) > EXCEL_COLUMNS:
        raise TooLongError(f"a spreadsheet holds {EXCEL_COLUMNS:,} columns; {remedy}")
    for count, record in enumerate(writer.table, 1):
        if count > EXCEL_ROWS:
            raise TooLongError(f"a spreadsheet holds {EXCEL_ROWS:,} rows; {remedy}")
        for name, cell in writer.own_cells(record).items():
            if isinstance(cell, str | dict | list) and len(cell_text(cell)) > EXCEL_CHARACTERS:
                raise TooLongError(
                    f"{writer.table}, row {record.number}, column {name!r}: "
                    f"a spreadsheet's cell holds {EXCEL_CHARACTERS:,} characters; {remedy}"
                )


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from file


def _joined(writer: Writer, answers: Path) -> Iterator[list[Any]]:
    for record, line in zip(writer.table, _lines(answers), strict=True):
        row = writer.own_cells(record) | json.loads(line)[1]
        yield [row.get(name) for name in writer.columns]


def _by_position(writer: Writer, lines: Iterable[bytes]) -> Iterator[list[Any]]:
    """The answers for each row from the first on, with blanks for an empty row or a total."""
    blank, last = [None] * len(writer.added), 0
    for number, answers in map(json.loads, lines):
        yield from repeat(blank, number - last - 1)
        yield list(answers.values())
        last = number
    yield from repeat(blank)


def to_frame(writer: Writer, lines: Iterable[bytes]) -> Any:
    frame: Any = writer.table.frame
    columns = zip(*islice(_by_position(writer, lines), len(frame)), strict=True)
    return with_columns(frame, dict(zip(writer.added, map(list, columns), strict=True)))


def _to_xlsx(writer: Writer, answers: Path, output: Path) -> None:
    write_xlsx(writer.headings, _joined(writer, answers), output)


def _to_parquet(writer: Writer, answers: Path, output: Path) -> None:
    import pyarrow as pa

    path = writer.table.path
    if path and path.suffix.lower() in PARQUET:  # its columns pass through with their own types
        added = arrow_schema(writer.added, (json.loads(line)[1].values() for line in _lines(answers)))
        rows = _by_position(writer, _lines(answers))
        batches: Iterator[Any] = (
            pa.RecordBatch.from_arrays(
                batch.columns + arrow_batch(list(islice(rows, len(batch))), added).columns,
                schema=pa.schema([*batch.schema, *added], batch.schema.metadata),
            )
            for batch in parquet_batches(path, GROUP_ROWS)
        )
        write_batches(batches, output)
    else:
        write_parquet(writer.columns, lambda: _joined(writer, answers), output)


EXPORTERS = {".xlsx": _to_xlsx, ".parquet": _to_parquet}
