"""Each kind of table as column names and a stream of records."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import InputError, LayaError, needs_extra
from ..frames import collected, frame_rows, plain, some
from .header import (
    SAMPLE_ROWS,
    Grid,
    Header,
    is_position,
    named_headers,
    unnamed_header,
    usual_length,
    width,
)
from .json_file import open_json
from .records import Record, Source, decoded, unique_names
from .text_file import UNDECODED, WHOLE_LINE, Row, TextFile

PARQUET = (".parquet", ".pq")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SEPARATORS = "\t,;|"


def open_file(
    path: Path, columns: Sequence[str], encoding: str | None, sheet: str | int | None, header: bool | None
) -> Source:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    suffix = path.suffix.lower()
    if suffix in _SPREADSHEETS:
        return _spreadsheet(path, columns, sheet, header)
    if sheet is not None:
        raise InputError(f"--sheet is for spreadsheets, and {path} is not one")
    if suffix in PARQUET:
        return _parquet(path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (*_SPREADSHEETS, ".parquet", ".numbers", ".zip", ".bz2", ".xz", ".zst", ".tar", ".feather"):
        raise InputError(f"cannot read {path}; unpack it, or save it as CSV, .xlsx or .parquet")
    file = TextFile(path, encoding)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return open_json(file, by_line=suffix != ".json")
    return _delimited(file, columns, header, plain_text=suffix == ".txt")


def open_frame(frame: Any) -> Source:
    headings = [str(name) for name in collected(frame).columns]
    return Source(headings, lambda: _records(map(Row, frame_rows(frame)), headings))


def _records(rows: Iterable[Row], headings: list[str], skip: int = 0) -> Iterator[Record]:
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


def _unnamed(reading: str, grid: Grid, columns: Sequence[str], header: bool | None, path: Path) -> Header:
    """Where no column is given by number, the likeliest header serves to say which names there are."""
    by_number = bool(columns) and all(map(is_position, columns))
    if columns and not by_number and header is None:
        header = True
    return unnamed_header(reading, grid, header, path if by_number else None)


def _delimited(file: TextFile, columns: Sequence[str], header: bool | None, plain_text: bool) -> Source:
    grids = {separator: _sample(file.rows(separator)) for separator in _SEPARATORS}
    shapes = {separator: usual_length(grid) for separator, grid in grids.items()}
    even = [separator for separator, (share, length) in shapes.items() if length > 1 and share > 0.6]
    found = next(iter(named_headers(grids, columns)), None) if header is not False else None
    if plain_text:  # prose has commas, and a line of it may be the word "text"
        if found and not (found.reading in even or (found.number, found.reading) == (1, "\t")):
            found = None
        tabbed = "\t" in even or (columns and any("\t" in row.raw for row in grids["\t"][:1]))
        even += ["\t"] * bool(tabbed)
        if not (found or tabbed or (columns and any(shapes[one][0] > 0.95 for one in even))):
            return _one_text_a_line(file, columns, header)
    if not found:
        separator = max(even, key=lambda one: shapes[one][0] + (one == "\t") / 10, default=WHOLE_LINE)
        found = _unnamed(separator, _sample(file.rows(separator)), columns, header, file.path)
    separator, number, names = found
    raw = next(islice(file.rows(separator), number - 1, None)).raw if number else ""
    if UNDECODED.search(raw):
        raise InputError(f"{file.path}, row {number}: {file.undecodable}")
    if len(names) == 1:  # unless the header shows empty columns at its right
        separator = next((mark for mark in _SEPARATORS if raw.rstrip(" ").endswith(mark)), WHOLE_LINE)
    spaced = f"{separator} " in raw

    def records() -> Iterator[Record]:
        return decoded(_records(file.rows(separator, spaced, len(names)), names, number), file)

    return Source(names, records, separator, file.encoding, header_row=number)


def _sample(rows: Iterator[Row]) -> list[Row]:
    sample, size = [], 0
    for row in islice(rows, SAMPLE_ROWS):
        sample.append(row)
        if (size := size + len(row.raw)) > 200_000 and len(sample) > 10:
            break
    return sample


def _one_text_a_line(file: TextFile, columns: Sequence[str], header: bool | None) -> Source:
    names = [columns[0] if columns and not is_position(columns[0]) else "text"]

    def records() -> Iterator[Record]:
        rows = (Row([raw := line.strip()], raw) for line in file.lines())
        return decoded(_records(rows, names, bool(header)), file)

    return Source(names, records, encoding=file.encoding)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Name the file in whatever a reader raises."""
    try:
        with needs_extra("tables"):
            yield
    except LayaError:
        raise
    except Exception as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _spreadsheet(path: Path, columns: Sequence[str], sheet: str | int | None, header: bool | None) -> Source:
    with _reading(path):
        from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            every = [one for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
            names = [one.name for one in every]
            if sheet is None:
                names = [one.name for one in every if one.visible == SheetVisibleEnum.Visible]
            elif chosen := [name for name in names if name.casefold() == str(sheet).casefold()]:
                names = chosen
            elif is_position(sheet) and 0 < int(sheet) <= len(names):
                names = [names[int(sheet) - 1]]
            else:
                raise InputError(f"{path} has no sheet {sheet!r}; give --sheet one of {some(names)}")
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in names
            }

    def rows(name: str) -> Iterator[Row]:  # a spreadsheet stores every number as a float
        return (Row([whole(cell) for cell in row]) for row in sheets[name])

    if not (grids := {name: _sample(rows(name)) for name in sheets if sheets[name]}):
        raise InputError(f"{path} has no rows")
    headers = named_headers(grids, columns) if header is not False else []
    if len(fitting := [one.reading for one in headers] or list(grids)) > 1:
        raise InputError(f"{path} has the sheets {some(fitting)}; choose one with --sheet")
    name, number, names = headers[0] if headers else _unnamed(*grids.popitem(), columns, header, path)

    def records() -> Iterator[Record]:  # a note beside the table gets a column of its own
        return _records(rows(name), names, number)

    names += [""] * (max(map(width, sheets[name][number:]), default=0) - len(names))
    return Source(names, records, sheet=name, header_row=number)


def whole(cell: Any) -> Any:
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell


def parquet_batches(path: Path, rows: int = 1024) -> Iterator[Any]:
    """Small batches through a small buffer, so that memory stays level whatever the row groups' size."""
    with _reading(path):
        from pyarrow.parquet import ParquetFile

        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield from file.iter_batches(rows, use_threads=False)


def _parquet(path: Path) -> Source:
    with _reading(path):
        from pyarrow.parquet import read_schema

        headings = read_schema(path).names

    def rows() -> Iterator[Row]:
        with _reading(path):
            for batch in parquet_batches(path):
                columns = [map(plain, column.to_pylist()) for column in batch.columns]
                yield from (Row(list(cells)) for cells in zip(*columns, strict=True))

    return Source(headings, lambda: _records(rows(), headings))
