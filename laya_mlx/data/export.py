"""Join a finished job's answers to its input, as a spreadsheet, a Parquet file or a DataFrame."""

import datetime
import json
import math
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..errors import TooLongError, needs_extra
from ..frames import with_columns
from ..text import well_formed
from .sources import PARQUET, parquet_batches
from .writer import Writer, as_json

_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS, _EXCEL_DIGITS = 1_048_575, 16_384, 32_767, 15
_EXCEL_DATES = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
}
_GROUP_ROWS = 16_384  # in one Parquet row group


def check_export(writer: Writer) -> None:
    """Refuse now what could not be written after hours of labelling."""
    if writer.format in EXPORTERS:
        with needs_extra("tables"):
            __import__("xlsxwriter" if writer.format == ".xlsx" else "pyarrow")
    if writer.format != ".xlsx":
        return
    remedy = "write .csv or .parquet"
    if len(writer.columns) > _EXCEL_COLUMNS:
        raise TooLongError(f"a spreadsheet holds {_EXCEL_COLUMNS:,} columns; {remedy}")
    for count, record in enumerate(writer.table, 1):
        if count > _EXCEL_ROWS:
            raise TooLongError(f"a spreadsheet holds {_EXCEL_ROWS:,} rows; {remedy}")
        for name, cell in writer.own_cells(record).items():
            if isinstance(cell, str | dict | list) and len(_text(cell)) > _EXCEL_CHARACTERS:
                raise TooLongError(
                    f"{writer.table}, row {record.number}, column {name!r}: "
                    f"a spreadsheet's cell holds {_EXCEL_CHARACTERS:,} characters; {remedy}"
                )


def _text(cell: Any) -> str:
    return well_formed(as_json(cell) if isinstance(cell, bool | dict | list) else str(cell))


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


def write_xlsx(headings: list[str], rows: Iterable[list[Any]], output: Path) -> None:
    from xlsxwriter import Workbook

    with TemporaryDirectory(dir=output.parent, prefix=".") as scratch, output.open("wb") as file:
        book = Workbook(file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(headings) - 1, 20)
        dates = {kind: book.add_format({"num_format": form}) for kind, form in _EXCEL_DATES.items()}
        for row, cells in enumerate(chain([headings], rows)):
            for column, cell in enumerate(cells):
                if cell is None or cell == "" or cell != cell:
                    continue
                if isinstance(cell, bool):
                    failed = sheet.write_boolean(row, column, cell)
                elif isinstance(cell, int | float | Decimal) and abs(cell) < 10**_EXCEL_DIGITS:
                    failed = sheet.write_number(row, column, cell)
                elif (form := _date_format(cell, dates)) is not None:
                    failed = sheet.write_datetime(row, column, cell, form)
                elif (text := _text(cell)).startswith("<r>"):  # the library would take it for its own markup
                    failed = sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
                else:
                    failed = sheet.write_string(row, column, text)
                if failed:  # the library cuts or drops the cell, and says so only here
                    book.close()
                    raise TooLongError(
                        f"row {row:,}, column {headings[column]!r}: a sheet holds {_EXCEL_ROWS:,} rows, "
                        f"and {_EXCEL_CHARACTERS:,} characters in a cell; write .csv or .parquet"
                    )
        book.close()


def _date_format(cell: Any, formats: dict[Any, Any]) -> Any:
    """None for what a spreadsheet cannot hold as a date."""
    if getattr(cell, "tzinfo", None) or getattr(cell, "year", math.inf) <= 1900:
        return None
    return next((form for kind, form in formats.items() if isinstance(cell, kind)), None)


def _to_parquet(writer: Writer, answers: Path, output: Path) -> None:
    import pyarrow as pa

    path = writer.table.path
    if path and path.suffix.lower() in PARQUET:  # its columns pass through with their own types
        added = _schema(writer.added, (json.loads(line)[1].values() for line in _lines(answers)))
        rows = _by_position(writer, _lines(answers))
        batches: Iterator[Any] = (
            pa.RecordBatch.from_arrays(
                batch.columns + _batch(list(islice(rows, len(batch))), added).columns,
                schema=pa.schema([*batch.schema, *added], batch.schema.metadata),
            )
            for batch in parquet_batches(path, _GROUP_ROWS)
        )
        _write_batches(batches, output)
    else:
        write_parquet(writer.columns, lambda: _joined(writer, answers), output)


def write_parquet(names: list[str], read: Callable[[], Iterator[list[Any]]], output: Path) -> None:
    """`read` gives the rows twice: for the columns' types, and then to write."""
    schema, rows = _schema(names, read()), read()
    groups = iter(lambda: list(islice(rows, _GROUP_ROWS)), [])
    _write_batches((_batch(group, schema) for group in groups), output)


def _write_batches(batches: Iterator[Any], output: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(batches)
    with output.open("wb") as file, ParquetWriter(file, first.schema) as parquet:
        for batch in chain([first], batches):
            parquet.write_batch(batch)


def _schema(names: list[str], rows: Iterable[Iterable[Any]]) -> Any:
    """A column keeps the type that all of its cells share. Any other is text."""
    import pyarrow as pa

    kinds: list[set[type]] = [set() for _ in names]
    for row in rows:
        for seen, cell in zip(kinds, row, strict=True):
            if cell is not None and cell != "":
                seen.add(_kind(cell))
    types: list[tuple[set[type], Any]] = [
        ({bool}, pa.bool_()),
        ({int, Int64}, pa.int64()),
        ({int, float}, pa.float64()),
        ({datetime.date}, pa.date32()),
        ({datetime.datetime}, pa.timestamp("us")),
    ]
    return pa.schema(
        (well_formed(name), next((kind for held, kind in types if seen and seen <= held), pa.string()))
        for name, seen in zip(names, kinds, strict=True)
    )


class Int64(int):
    """The kind of a whole number that a float would round."""


def _kind(cell: Any) -> type:
    if isinstance(cell, datetime.datetime):
        return str if cell.tzinfo else datetime.datetime
    if type(cell) is int and abs(cell) > 2**53:
        return Int64 if abs(cell) < 2**63 else str
    return type(cell)


def _batch(rows: list[list[Any]], schema: Any) -> Any:
    import pyarrow as pa

    arrays = []
    for field, cells in zip(schema, zip(*rows, strict=True), strict=True):
        if field.type == pa.string():
            values = [None if cell is None else _text(cell) for cell in cells]
        else:
            values = [None if cell == "" else cell for cell in cells]
        arrays.append(pa.array(values, field.type))
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


EXPORTERS = {".xlsx": _to_xlsx, ".parquet": _to_parquet}
