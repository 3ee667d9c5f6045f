"""Stream the rows of a CSV, TSV, JSON Lines or plain text file, as people really save them."""

import csv
import json
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, TooLongError
from ..files import parse_json
from ..questions import State
from ..text import state_text

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
MAX_LINE = 8_000_000  # characters
MAX_COLUMNS = 20_000
_TITLE_ROWS = 50  # how far down the header may be
_WHOLE_LINE = "\x1f"  # a separator that no file uses: in a single column, a comma is part of the text
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_UTF8 = "it is not UTF-8; save the file as UTF-8"

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


class Record(NamedTuple):
    number: int  # as a spreadsheet counts rows, or an editor the lines of JSON
    cells: dict[str, Any]
    problem: str | None = None  # why the row cannot be read; `raw` then holds it as it was written
    raw: str = ""


class _Head(NamedTuple):
    """A row that may be the header."""

    number: int
    separator: str
    cells: list[str]
    raw: str


def fold(name: Any) -> str:
    """A name without the differences that typing makes: case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def some(names: Iterable[Any], most: int = 12) -> str:
    """A few names for a message."""
    shown = [repr(str(name)[:40]) for name in islice(names, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))


class Table:
    """A file of rows. The state is in `column`, or else in the column named `text` or `state`."""

    def __init__(self, path: str | Path, column: str | None = None) -> None:
        self.path = Path(path).expanduser()
        if not self.path.is_file():
            raise InputError(f"{path} is not a file")
        suffix = self.path.suffix.lower()
        if suffix in (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".gz", ".zip"):
            raise InputError(f"cannot read a {suffix} file; save {path} as CSV (UTF-8) or JSON Lines")
        self._wanted = ["text", "state"] if column is None else [column]
        self.is_json = suffix in JSON_SUFFIXES
        self.separator: str | None = None
        self._spaced, self._header_row, self._header = False, 0, self._wanted[:1]
        if not self.is_json:
            self._find_header(plain_text=suffix == ".txt")
        self.column = next((found for name in self._wanted if (found := self.find(name))), "")
        if not self.column:
            raise self._no_state_column(self.columns)

    @cached_property
    def columns(self) -> list[str]:
        """The names in order. Any line of JSON may bring a new one, so that file is read through."""
        if not self.is_json:
            return self._header
        names: dict[str, None] = {}
        bad = None
        for record in self:
            names |= dict.fromkeys(record.cells)
            bad = bad or (record if record.problem else None)
            if len(names) > MAX_COLUMNS:
                raise TooLongError(f"{self.path} is over the limit of {MAX_COLUMNS:,} different keys")
        if bad and not names:
            raise InputError(f"{self.path}, row {bad.number}: {bad.problem}")
        return list(names)

    def find(self, name: Any) -> str | None:
        """The file's own spelling of a column's name."""
        found = self._spellings.get(fold(name), [None])
        if len(found) > 1:
            raise InputError(
                f"{self.path} has the columns {some(found)}, which differ too little; rename one"
            )
        return found[0]

    @cached_property
    def _spellings(self) -> dict[str, list[Any]]:
        spellings: dict[str, list[Any]] = {}
        for name in self.columns:
            spellings.setdefault(fold(name), []).append(name)
        return spellings

    def state(self, record: Record) -> State:
        """A row's state, or an InputError that says why it has none."""
        if record.problem:
            raise InputError(record.problem)
        state = record.cells.get(self.column)
        if is_blank(state):
            raise InputError(f"the column {self.column!r} is empty")
        state_text(state)
        if isinstance(state, str):  # texts that look the same in a spreadsheet get the same answer
            return unicodedata.normalize("NFC", state.strip()).replace("\xa0", " ")
        return state

    def __iter__(self) -> Iterator[Record]:
        """Every row that holds something, the unreadable ones included."""
        for record in self._delimited() if self.separator else self._by_line():
            if _UNDECODED.search(record.raw):
                yield Record(record.number, {}, _NOT_UTF8, _UNDECODED.sub("\ufffd", record.raw))
            else:
                yield record

    def _lines(self) -> Iterator[str]:
        with self.path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        # A bad byte is kept as a surrogate, so that it spoils one row and not the whole file.
        with self.path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
            try:
                while line := file.readline(MAX_LINE + 1):
                    if len(line) > MAX_LINE:
                        raise TooLongError(f"{self.path} has a line of over {MAX_LINE:,} characters")
                    yield line
            except UnicodeError:
                raise InputError(f"{self.path}: {_NOT_UTF8}") from None

    def _by_line(self) -> Iterator[Record]:
        for number, line in enumerate(self._lines(), 1):
            if not (raw := line.strip()):
                continue
            try:
                cells = parse_json(raw, "it") if self.is_json else {self._header[0]: raw}
                if not isinstance(cells, dict):
                    raise InputError("it is not an object")
            except InputError as error:
                yield Record(number, {}, f"{error}; JSON Lines has one whole object on each line", raw)
            else:
                yield Record(number, cells, None, raw)

    def _delimited(self) -> Iterator[Record]:
        assert self.separator
        width = len(self._header)
        rows = enumerate(_split(self._lines(), self.separator, self._spaced), 1)
        for number, (cells, raw) in islice(rows, self._header_row, None):
            if cells is None:
                yield Record(number, {}, 'a quote is out of place; inside quotes, write " as ""', raw)
            elif (used := _width(cells)) > width:
                problem = f"it has {used} cells under {width} column names"
                yield Record(number, {}, f"{problem}; put quotes around text with {self.separator!r}", raw)
            elif used:
                yield Record(number, dict(zip(self._header, cells + [""] * width, strict=False)), None, raw)

    def _find_header(self, plain_text: bool) -> None:
        """The header names the state's column and is wider than any title above it."""
        heads = [head for separator in ("\t" if plain_text else ",;\t|") for head in self._heads(separator)]
        heads.sort(key=lambda head: (-_width(head.cells), -len(head.cells)))
        named = (head for name in self._wanted for head in heads if fold(name) in map(fold, head.cells))
        found = next(named, None)
        if plain_text and not (found and _width(found.cells) > 1):
            return
        if not found:
            raise self._no_state_column(heads[0].cells if heads else [])
        number, separator, cells, raw = found
        if _UNDECODED.search(raw):
            raise InputError(f"{self.path}, row {number}: {_NOT_UTF8}")
        self.separator = separator if len(cells) > 1 else _WHOLE_LINE
        self._spaced, self._header_row = f"{separator} " in raw, number
        names = enumerate(cells[: _width(cells)], 1)
        self._header = [name.strip() or f"column {place}" for place, name in names]
        name, count = Counter(self._header).most_common(1)[0]
        if count > 1:
            raise InputError(f"{self.path}, row {number}: {count} columns are named {name!r}; rename one")

    def _heads(self, separator: str) -> Iterator[_Head]:
        """The rows that are wider than all above them, down to one that names the preferred column."""
        widest = 0
        for number, (cells, raw) in enumerate(islice(_split(self._lines(), separator, True), _TITLE_ROWS), 1):
            if cells and _width(cells) > widest:
                widest = _width(cells)
                yield _Head(number, separator, cells, raw)
                if fold(self._wanted[0]) in map(fold, cells):
                    return

    def _no_state_column(self, names: list[str]) -> InputError:
        if not names:
            return InputError(f"{self.path} has no rows")
        return InputError(
            f"{self.path} has no column {' or '.join(map(repr, self._wanted))}; "
            f"its columns are {some(names)}. Name the one to read with --column, "
            "and delete any full rows above the header"
        )


def _width(cells: list[str]) -> int:
    """How many cells there are, up to the last that holds something."""
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1].strip()), 0)


def _split(lines: Iterator[str], separator: str, spaced: bool) -> Iterator[tuple[list[str] | None, str]]:
    """Each row's cells and its text. A stray quote costs one line: those that it swallowed are read again."""
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(lines, "")):
            taken.append(line)
            yield line

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=spaced, strict=True):
                yield cells, "".join(taken).rstrip("\r\n")
                taken.clear()
            return
        except csv.Error:
            yield None, taken[0].rstrip("\r\n")
            again.extendleft(reversed(taken[1:]))
            taken.clear()
