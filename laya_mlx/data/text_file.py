"""The lines of a text file, which may be compressed."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from ..errors import InputError, TooLongError
from .records import Record

MAX_LINE = 8_000_000  # characters
UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a bad byte
_SAMPLE_LINES = 200
# What spreadsheets write in place of Unicode, by the language of the system.
_CODE_PAGES = [*(f"cp{number}" for number in (*range(1250, 1258), 874, 932, 949)), "gb18030", "big5"]
_CODE_PAGES += ["mac-roman", "koi8-r", "euc-jp"]
_SURE = 0.1  # chardet's confidence is under this where a few accents in English text are all it has


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding {encoding} is unknown; use a name such as cp1250") from None
        self.encoding = codecs.lookup(encoding or self._detect_encoding()).name
        name = self.encoding.upper().removesuffix("-SIG")
        self.undecodable = f"it is not {name}; name the file's encoding with --encoding"

    @contextmanager
    def _bytes(self) -> Iterator[Any]:
        try:
            with (gzip.open if self.path.suffix.lower() == ".gz" else open)(self.path, "rb") as file:
                yield file
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(f"{self.path} is damaged: {error}") from None

    def _detect_encoding(self) -> str:
        with self._bytes() as file:
            unicode = json.detect_encoding(file.read(4))
            file.seek(0)
            blocks = (block for block in iter(lambda: file.read(2**16), b"") if not block.isascii())
            lines = (line for block in blocks for line in block.splitlines() if not line.isascii())
            sample = b"\n".join(islice(lines, _SAMPLE_LINES))
        # For one damaged byte, chardet would name a code page, which garbles every other row.
        text = sample.decode("utf-8", "surrogateescape")
        if unicode != "utf-8" or 2 * len(UNDECODED.findall(text)) <= len(re.findall("[^\0-\x7f]", text)):
            return unicode
        import chardet

        guess = chardet.detect(sample, include_encodings=_CODE_PAGES, compat_names=False)
        name = guess["encoding"] if guess["encoding"] and guess["confidence"] > _SURE else "cp1252"
        # Code pages overlap, and a labelling job resumes only under the name that it began with.
        return "cp1252" if sample.decode(name, "replace") == sample.decode("cp1252", "replace") else name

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

    def checked(self, records: Iterator[Record]) -> Iterator[Record]:
        """The same records, with those that hold a bad byte marked as unreadable."""
        for record in records:
            if record.raw.isascii() or not UNDECODED.search(record.raw):
                yield record
            else:
                yield Record(record.number, {}, self.undecodable, UNDECODED.sub("\ufffd", record.raw))
