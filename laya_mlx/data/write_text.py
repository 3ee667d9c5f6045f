"""Write rows as CSV, TSV or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import InputError

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][+-]?\d+)?")
TEXT_FORMATS = (".csv", ".tsv", ".jsonl", ".ndjson")


def output_format(output: Path) -> str:
    if (suffix := output.suffix.lower()) not in (*TEXT_FORMATS, ".xlsx", ".parquet"):
        raise InputError(f"the output's name must end in .csv, .tsv, .jsonl, .xlsx or .parquet, not {output}")
    return suffix


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def delimited(rows: Iterable[Iterable[Any]], separator: str) -> bytes:
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(map(_cell, row) for row in rows)
    return _utf8(text.getvalue())


def json_lines(rows: Iterable[Any]) -> bytes:
    return _utf8("".join(as_json(row) + "\n" for row in rows))


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")  # half an emoji goes back to its escape


def _cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, str):
        return "'" + value if _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value) else value
    return as_json(value) if isinstance(value, bool | dict | list) else value
