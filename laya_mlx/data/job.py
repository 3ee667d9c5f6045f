"""An output that grows piece by piece and survives a kill or a full disk.

Rows go to `OUT.partial`. Only once they are on disk does the hidden job file count them, so whatever lies
past its count is torn and is dropped on resuming. The finished file is renamed to `OUT`.
"""

import fcntl
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, NamedTuple

from ..errors import InputError
from ..files import read_json, write_json

VERSION = 1
_START_AGAIN = "choose another --output, or give --overwrite to start again"


class Piece(NamedTuple):
    data: bytes
    rows: int = 0
    failed: int = 0


@dataclass(frozen=True)
class Progress:
    rows: int = 0
    failed: int = 0  # of those rows
    size: int = 0  # bytes
    crc32: int = 0


class Job:
    """`identity` names everything that decides the output, each part with its fingerprint."""

    def __init__(self, output: Path, identity: dict[str, str]) -> None:
        self.output, self.identity = output, identity
        self.partial = output.with_name(f"{output.name}.partial")
        self.journal = output.with_name(f".{output.name}.job.json")
        self.progress = Progress()
        self._file: IO[bytes]

    def is_finished(self, rows: int) -> bool:
        """Whether this very job wrote the output. Any other file of that name is refused."""
        if not self.output.exists():
            return False
        with suppress(InputError):
            self.progress = self._verified(self.output)
        if self.progress.rows != rows:
            raise InputError(f"{self.output} exists; {_START_AGAIN}")
        return True

    @contextmanager
    def writing(self, header: bytes, overwrite: bool) -> Iterator[None]:
        """Resume or start. The output takes its name when the block ends without an error."""
        self.output.parent.mkdir(parents=True, exist_ok=True)
        with self.partial.open("a+b") as self._file:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another process is writing {self.output}") from None
            if self.partial.stat().st_size:
                try:
                    self.progress = self._verified(self.partial)
                except InputError as error:
                    if not overwrite:
                        raise InputError(f"cannot resume {self.partial}: {error}; {_START_AGAIN}") from None
            self._file.truncate(self.progress.size)
            if not self.progress.size:
                self._record()
                self.add(Piece(header))
            yield
            self.partial.replace(self.output)

    def add(self, piece: Piece) -> None:
        self._file.write(piece.data)
        self._file.flush()
        os.fsync(self._file.fileno())
        done = self.progress
        self.progress = Progress(
            done.rows + piece.rows,
            done.failed + piece.failed,
            done.size + len(piece.data),
            zlib.crc32(piece.data, done.crc32),
        )
        self._record()

    def _record(self) -> None:
        saved = {"version": VERSION, "identity": self.identity, "progress": asdict(self.progress)}
        write_json(self.journal, saved)

    def _verified(self, path: Path) -> Progress:
        """The saved progress, provided that it is this job's and that `path` begins with those bytes."""
        saved = read_json(self.journal)
        try:
            if saved["version"] != VERSION:
                raise InputError("a newer release of laya-mlx started it")
            changed = [part for part, mark in self.identity.items() if saved["identity"][part] != mark]
            progress = Progress(**saved["progress"])
        except (KeyError, TypeError):
            raise InputError(f"{self.journal} is damaged") from None
        if changed:
            raise InputError(f"it was started with different {' and '.join(changed)}")
        left, crc32 = progress.size, 0
        with path.open("rb") as file:
            while block := file.read(min(left, 2**20)):
                left, crc32 = left - len(block), zlib.crc32(block, crc32)
        if left or crc32 != progress.crc32:
            raise InputError("it has been edited")
        return progress
