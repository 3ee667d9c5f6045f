"""Write rows from the log in the format that a file's name says."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from ..data.write_binary import write_parquet, write_xlsx
from ..data.write_text import delimited, output_format
from ..errors import InputError, needs_extra
from ..files import atomic_write, check_absent, reserved

Rows = Iterable[dict[str, Any]]


def json_lines(rows: Rows) -> Iterator[bytes]:
    return (json.dumps(row, ensure_ascii=False).encode("utf-8", "backslashreplace") + b"\n" for row in rows)


def write_rows(rows: Rows, output: Path, overwrite: bool) -> None:
    """Only its owner can read the file. A name with no ending gets JSON Lines."""
    suffix = output.suffix.lower() or ".jsonl"
    kind = suffix if suffix in (".json", ".jsonl") else output_format(output)
    with reserved(output):
        if not overwrite:
            check_absent(output)
        with atomic_write(output) as draft:
            draft.touch(0o600)
            if kind in (".json", ".jsonl", ".ndjson"):
                with draft.open("wb") as file:
                    file.writelines(_json_array(rows) if kind == ".json" else json_lines(rows))
            else:
                _write_table(rows, kind, draft)
            if not overwrite:  # another program may have made it meanwhile
                check_absent(output)


def _json_array(rows: Rows) -> Iterator[bytes]:
    yield b"[\n"
    for place, line in enumerate(json_lines(rows)):
        yield b",\n" * bool(place) + line.rstrip()
    yield b"\n]\n"


def _write_table(rows: Rows, kind: str, output: Path) -> None:
    """The columns are known only after the last row, so the rows wait in a file that has no name."""
    columns: dict[str, None] = {}
    with TemporaryFile("w+", dir=output.parent) as waiting:
        for row in rows:
            columns |= dict.fromkeys(row)
            print(json.dumps(row), file=waiting)
        if not (names := list(columns)):
            raise InputError("there are no decisions to export")

        def cells() -> Iterator[list[Any]]:
            waiting.seek(0)
            return ([*map(json.loads(line).get, names)] for line in waiting)

        with needs_extra("tables"):
            if kind == ".xlsx":
                write_xlsx(names, cells(), output)
            elif kind == ".parquet":
                write_parquet(names, cells, output)
            else:
                separator = "," if kind == ".csv" else "\t"
                with output.open("wb") as file:
                    file.writelines(delimited([row], separator) for row in chain([names], cells()))
