"""Write rows as a table, in the format that a file's name says."""

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from ..errors import InputError, needs_extra
from .cells import as_json
from .delimited import delimited
from .parquet import write_parquet
from .spreadsheet import check_sheet, write_xlsx

SEPARATORS = {".csv": ",", ".tsv": "\t"}
LINE_FORMATS = (*SEPARATORS, ".jsonl", ".ndjson")  # to which rows can be added a few at a time
_LIBRARIES = {".xlsx": "xlsxwriter", ".parquet": "pyarrow"}

Rows = Iterable[Mapping[str, Any]]


def output_format(output: Path) -> str:
    """The ending of a name that can be written, once its library is known to be installed."""
    if (suffix := output.suffix.lower()) not in (*LINE_FORMATS, ".json", *_LIBRARIES):
        raise InputError(
            f"the output's name must end in .csv, .tsv, .jsonl, .json, .xlsx or .parquet, not {output}"
        )
    if suffix in _LIBRARIES:
        with needs_extra("tables"):
            import_module(_LIBRARIES[suffix])
    return suffix


def json_lines(rows: Iterable[Any]) -> bytes:
    return "".join(as_json(row) + "\n" for row in rows).encode("utf-8", "backslashreplace")


def write_table(
    rows: Rows,
    output: Path,
    format: str | None = None,
    *,
    columns: Sequence[str] = (),
    headings: Sequence[str] = (),
    extending: Path | None = None,
) -> None:
    """Write `rows` in constant memory. Inside `atomic_write`, the file is whole and private.

    The columns are `columns`, and then any other keys of the rows. `headings` replaces their names in a
    CSV or a sheet, where names may repeat. `extending` is a Parquet file whose columns are put first.
    """
    format = format or output_format(output)
    if format in (".json", ".jsonl", ".ndjson"):
        lines = (json_lines([row]) for row in rows)
        with output.open("wb") as file:
            file.writelines(_json_array(lines) if format == ".json" else lines)
        return
    # The columns and their types are known only after the last row, so the rows wait in a nameless file.
    with TemporaryFile(dir=output.parent) as waiting:
        names, count = dict.fromkeys(columns), 0
        for row in rows:
            names, count = names | dict.fromkeys(row), count + 1
            pickle.dump(row, waiting)

        def cells() -> Iterator[list[Any]]:
            waiting.seek(0)
            return ([*map(pickle.load(waiting).get, names)] for _ in range(count))

        if not (headings := headings or list(names)):
            raise InputError(f"there are no rows to write to {output.name}")
        if format == ".parquet":
            write_parquet(list(names), cells, output, extending)
        elif format == ".xlsx":
            check_sheet(headings, enumerate(cells(), 2))
            write_xlsx(headings, cells(), output)
        else:
            with output.open("wb") as file:
                file.writelines(delimited([row], SEPARATORS[format]) for row in chain([headings], cells()))


def _json_array(lines: Iterable[bytes]) -> Iterator[bytes]:
    yield b"["
    for place, line in enumerate(lines):
        yield (b",\n" if place else b"\n") + line.rstrip()
    yield b"\n]\n"
