"""Write rows as a spreadsheet or a Parquet file."""

import datetime
import math
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..errors import TooLongError
from ..text import well_formed
from .write_text import as_json

EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_CHARACTERS, _EXCEL_DIGITS = 1_048_575, 16_384, 32_767, 15
_EXCEL_DATES = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
}
GROUP_ROWS = 16_384  # in one Parquet row group


def cell_text(cell: Any) -> str:
    return well_formed(as_json(cell) if isinstance(cell, bool | dict | list) else str(cell))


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
                elif (text := cell_text(cell)).startswith("<r>"):  # which xlsxwriter takes for markup
                    failed = sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
                else:
                    failed = sheet.write_string(row, column, text)
                if failed:  # the library cuts or drops the cell, and says so only here
                    book.close()
                    raise TooLongError(
                        f"row {row:,}, column {headings[column]!r}: a sheet holds {EXCEL_ROWS:,} rows, "
                        f"and {EXCEL_CHARACTERS:,} characters in a cell; write .csv or .parquet"
                    )
        book.close()


def _date_format(cell: Any, formats: dict[Any, Any]) -> Any:
    """None for what a spreadsheet cannot hold as a date."""
    if getattr(cell, "tzinfo", None) or getattr(cell, "year", math.inf) <= 1900:
        return None
    return next((form for kind, form in formats.items() if isinstance(cell, kind)), None)


def write_parquet(names: list[str], read: Callable[[], Iterator[list[Any]]], output: Path) -> None:
    """`read` gives the rows twice: for the columns' types, and then to write."""
    schema, rows = arrow_schema(names, read()), read()
    groups = iter(lambda: list(islice(rows, GROUP_ROWS)), [])
    write_batches((arrow_batch(group, schema) for group in groups), output)


def write_batches(batches: Iterator[Any], output: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(batches)
    with output.open("wb") as file, ParquetWriter(file, first.schema) as parquet:
        for batch in chain([first], batches):
            parquet.write_batch(batch)


def arrow_schema(names: list[str], rows: Iterable[Iterable[Any]]) -> Any:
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


def arrow_batch(rows: list[list[Any]], schema: Any) -> Any:
    import pyarrow as pa

    arrays = []
    for field, cells in zip(schema, zip(*rows, strict=True), strict=True):
        if field.type == pa.string():
            values = [None if cell is None else cell_text(cell) for cell in cells]
        else:
            values = [None if cell == "" else cell for cell in cells]
        arrays.append(pa.array(values, field.type))
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
