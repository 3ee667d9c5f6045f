"""The lines of a text file, which may be compressed, and the cells of delimited lines."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..errors import InputError, TooLongError

MAX_LINE = 8_000_000  # characters
WHOLE_LINE = "\x1f"  # a separator that no file uses: in a single column, a comma is part of the text
UNDECODED = re.compile("[\udc80-\udcff]")
_SAMPLE_LINES = 200

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


class Row(NamedTuple):
    cells: list[Any] | None  # None where a quote is out of place
    raw: str = ""  # as it was written


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding {encoding} is unknown; use a name such as cp1250") from None
        self.encoding = codecs.lookup(encoding or self._usual_encoding()).name
        name = self.encoding.upper().removesuffix("-SIG")
        self.undecodable = f"it is not {name}; name the file's encoding with --encoding"

    @contextmanager
    def _bytes(self) -> Iterator[Any]:
        try:
            with (gzip.open if self.path.suffix.lower() == ".gz" else open)(self.path, "rb") as file:
                yield file
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(f"{self.path} is damaged: {error}") from None

    def _usual_encoding(self) -> str:
        """Unicode, or else the Windows-1252 of Excel's plain CSV. Any other has to be named."""
        with self._bytes() as file:
            if (marked := json.detect_encoding(file.read(4))) != "utf-8":
                return marked
            file.seek(0)
            blocks = (block for block in iter(lambda: file.read(2**16), b"") if not block.isascii())
            lines = (line for block in blocks for line in block.splitlines() if not line.isascii())
            sample = b"\n".join(islice(lines, _SAMPLE_LINES))
        text = sample.decode("utf-8", "surrogateescape")
        if 2 * len(UNDECODED.findall(text)) <= len(re.findall("[^\0-\x7f]", text)):
            return "utf-8"
        import chardet

        guesses = chardet.detect_all(sample, ignore_threshold=True)
        western, best = sample.decode("cp1252", "replace"), guesses[0]
        alike = [one for one in guesses if sample.decode(one["encoding"] or "ascii", "replace") == western]
        # On mostly ASCII text, all of the Latin code pages score about the same.
        if best["encoding"] and best["confidence"] > max([0.08, *(2 * one["confidence"] for one in alike)]):
            raise InputError(
                f"{self.path} is neither UTF-8 nor Windows-1252, it seems; "
                f"name its encoding, as in --encoding {best['encoding']}"
            )
        return "cp1252"

    @contextmanager
    def _open(self) -> Iterator[IO[str]]:
        """A bad byte is kept as a surrogate, so that it spoils one row and not the whole file."""
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with self._bytes() as file:
                yield io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
        except UnicodeError:
            raise InputError(f"{self.path}: {self.undecodable}") from None

    def read(self, most: int) -> str:
        with self._open() as file:
            return file.read(most)

    def lines(self) -> Iterator[str]:
        with self._open() as file:
            while line := file.readline(MAX_LINE + 1):
                if len(line) > MAX_LINE:
                    raise TooLongError(f"{self.path} has a line of over {MAX_LINE:,} characters")
                yield line

    def rows(self, separator: str, spaced: bool = True, width: int = 0) -> Iterator[Row]:
        """A stray quote costs one line: those that it swallowed are read again.

        Many programs write TSV with no quoting. There, lines of exactly `width` cells are rows of their own.
        """
        lines = self.lines()
        again: deque[str] = deque()
        taken: list[str] = []

        def feed() -> Iterator[str]:
            while line := (again.popleft() if again else next(lines, "")):
                taken.append(line)
                yield line

        def unquoted(line: str) -> bool:
            return separator == "\t" and line.count("\t") == width - 1

        while True:
            try:
                for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=spaced, strict=True):
                    raw = "".join(taken).rstrip("\r\n")
                    merged = (len(taken) > 1 or len(cells) < width) and '""' not in raw
                    if merged and raw and all(unquoted(line) for line in taken if line.strip("\r\n")):
                        break
                    yield Row(cells, raw)
                    taken.clear()
                else:
                    return
            except csv.Error:
                pass
            raw = taken[0].rstrip("\r\n")
            yield Row(raw.split(separator) if unquoted(raw) or separator == WHOLE_LINE else None, raw)
            again.extendleft(reversed(taken[1:]))
            taken.clear()
