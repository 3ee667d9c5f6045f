"""The rows of a labelled file: the input's cells, then the answers."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..questions import Question
from ..types import Answer, Result
from .table import Record, Table, fold

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][+-]?\d+)?")
_BY_TYPE = {"choice": [], "noul": ["_probability"], "score": ["_score"]}


def output_format(output: Path) -> str:
    suffix = output.suffix.lower()
    if suffix not in (".csv", ".tsv", ".jsonl", ".ndjson"):
        raise InputError(f"the output's name must end in .csv, .tsv or .jsonl, which {output} does not")
    return suffix


class Writer:
    """`extras` adds "_probabilities" or "_model" to each question's columns."""

    def __init__(self, table: Table, output: Path, questions: list[Question], extras: Sequence[str]) -> None:
        self.table, self.questions = table, questions
        # A spreadsheet that saves with semicolons opens only those.
        separators = {".csv": ";" if table.separator == ";" else ",", ".tsv": "\t"}
        self.separator = separators.get(output_format(output))
        taken = set(map(fold, table.columns))
        self.names = {
            question.id: _free(
                str(question.id), ["", "_confidence", *_BY_TYPE[question.type], *extras], taken
            )
            for question in questions
        }
        self.error = _free("laya_error", [""], taken)[""]
        self.added = [*(name for names in self.names.values() for name in names.values()), self.error]
        name, count = Counter(map(fold, self.added)).most_common(1)[0]
        if count > 1:
            raise InputError(f"two columns of the output would be named {name!r}; change a question's id")
        self.columns = table.columns + self.added

    def header(self) -> bytes:
        if not self.separator:
            return b""
        with self.table.path.open("rb") as file:  # Excel reads UTF-8 only behind the mark that it writes
            marked = file.read(3).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return codecs.BOM_UTF8 * marked + self.encode([{name: name for name in self.columns}])

    def row(self, record: Record, outcome: Result | InputError) -> dict[str, Any]:
        if isinstance(outcome, InputError):
            cells = {self.table.column: record.raw} if record.problem else record.cells
            return cells | dict.fromkeys(self.added) | {self.error: f"row {record.number}: {outcome}"}
        row = dict(record.cells)
        for question in self.questions:
            values = _values(question, outcome["answers"][question.id])
            for ending, name in self.names[question.id].items():
                row[name] = values[ending]
        row[self.error] = None
        return row

    def encode(self, rows: Iterable[dict[str, Any]]) -> bytes:
        text = io.StringIO()
        if self.separator:
            cells = ([_cell(row.get(name)) for name in self.columns] for row in rows)
            csv.writer(text, delimiter=self.separator).writerows(cells)
        else:
            text.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        return text.getvalue().encode("utf-8", "backslashreplace")  # half an emoji goes back to its escape


def _free(stem: str, endings: list[str], taken: set[str]) -> dict[str, str]:
    """Column names that leave the input's own, such as its true labels, in place."""
    while any(fold(stem + ending) in taken for ending in endings):
        stem = f"predicted_{stem}"
    return {ending: stem + ending for ending in endings}


def _values(question: Question, answer: Answer) -> dict[str, Any]:
    values: dict[str, Any] = {"_confidence": answer["answer_confidence"], "_model": answer.get("model")}
    if question.type == "noul":
        p = answer["noul"]
        return values | {
            "": p >= 0.5,
            "_probability": p,
            "_probabilities": {"false": round(1 - p, 4), "true": p},
        }
    odds = values["_probabilities"] = answer["probabilities"]
    if question.type == "choice":
        return values | {"": answer["choice"]}
    return values | {"": answer["legend"][max(odds, key=odds.__getitem__)], "_score": answer["score"]}


def _cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, str):
        return "'" + value if _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value) else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, bool | dict | list) else value
