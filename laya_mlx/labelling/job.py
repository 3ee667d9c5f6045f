"""An output that grows piece by piece and survives a kill or a full disk.

Rows go to `OUT.partial`. Only once they are on disk does the hidden job file count them, so whatever lies
past its count is torn and is dropped on resuming. The finished file is renamed to `OUT`, or converted to it.
"""

import fcntl
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from ..errors import InputError
from ..files import atomic_write, hash_file, make_private, read_json
from .export import EXPORTERS
from .fingerprint import ModelIdentity, file_stamp
from .writer import Piece, Writer

VERSION = 2
_START_AGAIN = "choose another --output, or give --overwrite to start again"


@dataclass(frozen=True)
class Progress:
    rows: int = 0
    failed: int = 0  # of those rows
    size: int = 0  # bytes
    crc32: int = 0

    def after(self, piece: Piece) -> "Progress":
        return Progress(
            self.rows + piece.rows,
            self.failed + piece.failed,
            self.size + len(piece.data),
            zlib.crc32(piece.data, self.crc32),
        )


class Job:
    """`identity` names everything besides the model that decides the output, each with its fingerprint.

    A job that `keeps_work` saves its progress in the file `work`, and writes all its rows afresh from that.
    """

    def __init__(
        self,
        output: Path,
        writer: Writer,
        identity: dict[str, str],
        model: ModelIdentity,
        keeps_work: bool = False,
    ) -> None:
        self.output, self.writer, self.identity, self.model = output, writer, identity, model
        self.partial = output.with_name(f"{output.name}.partial")
        self.journal = output.with_name(f".{output.name}.job.json")
        self.work, self._keeps_work = output.with_name(f".{output.name}.job.db"), keeps_work
        self.progress = Progress()
        self._found = self._output_stamp()
        self._exported: str | None = None  # the hash of an output that is not the partial file renamed
        self._file: IO[bytes]

    def is_finished(self, rows: int) -> bool:
        """Whether this very job wrote the output. Any other file of that name is refused."""
        if not self._found:
            return False
        with suppress(InputError):
            self.progress = self._verified(self.output)
        if self.progress.rows != rows:
            raise InputError(f"{self.output} exists; {_START_AGAIN}")
        return True

    @contextmanager
    def writing(self, overwrite: bool) -> Iterator[None]:
        """Resume or start. The output takes its name when the block ends without an error."""
        self.output.parent.mkdir(parents=True, exist_ok=True)
        with make_private(self.partial).open("a+b") as self._file:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another process is writing {self.output}") from None
            if self.partial.stat().st_size or self.work.exists():
                try:
                    self.progress = self._verified(self.partial)
                except InputError as error:
                    if not overwrite:
                        raise InputError(f"cannot resume {self.partial}: {error}; {_START_AGAIN}") from None
                    self._drop_work()
            if self._keeps_work:
                self.progress = Progress()
                self.model.wait()  # or a copy of the model could not take up hours of work
            self._record()
            if self._keeps_work:
                make_private(self.work)
            self._file.truncate(self.progress.size)
            if not self.progress.size:
                self.add(Piece(self.writer.header()))
            try:
                yield
            except BaseException:
                if self.progress.rows and self.model.wait():  # so that a copy of the model can resume
                    with suppress(OSError):
                        self._record()
                raise
            self._finish()
            self._drop_work()

    def _drop_work(self) -> None:
        for ending in ("", "-journal"):
            Path(f"{self.work}{ending}").unlink(missing_ok=True)

    def add(self, piece: Piece) -> None:
        self._file.write(piece.data)
        self._file.flush()
        os.fsync(self._file.fileno())
        self.progress = self.progress.after(piece)
        self._record()

    def _finish(self) -> None:
        if not (export := EXPORTERS.get(self.writer.format)):
            self._publish(self.partial)
            return
        converted = self.output.with_name(f".{self.output.name}.converted")
        try:
            with atomic_write(converted) as draft:
                export(self.writer, self.partial, draft)
            self._exported = hash_file(converted)
            self._record()
            self._publish(converted)
        finally:
            converted.unlink(missing_ok=True)
        self.partial.unlink()

    def _publish(self, finished: Path) -> None:
        """Replace only the file that was there at the start. Creating the name first reserves it."""
        if self._found and self._output_stamp() == self._found:
            finished.replace(self.output)
            return
        try:
            self.output.touch(0o600, exist_ok=False)
        except FileExistsError:
            raise InputError(
                f"something else wrote {self.output} during the run; move it away, "
                "and the same command finishes without labelling again"
            ) from None
        try:
            finished.replace(self.output)
        except OSError:
            self.output.unlink()
            raise

    def _output_stamp(self) -> str | None:
        return file_stamp(self.output) if self.output.exists() else None

    def _record(self) -> None:
        saved = {
            "version": VERSION,
            "identity": self.identity | {"model": self.model.digest},
            "model_stamp": self.model.stamp,
            "progress": asdict(self.progress),
            "exported": self._exported,
        }
        with atomic_write(self.journal) as draft:
            draft.write_text(json.dumps(saved, indent=2) + "\n")

    def _verified(self, path: Path) -> Progress:
        """The saved progress, provided that it is this job's and that `path` begins with those bytes."""
        saved = read_json(self.journal)
        try:
            if saved["version"] not in (1, VERSION):
                raise InputError("a newer release of laya-mlx started it")
            marks, progress = saved["identity"], Progress(**saved["progress"])
            if saved["version"] == 1:
                marks["table settings"] = self.identity["table settings"]
            parts = [part for part in self.identity | marks if part != "model"]
            changed = [part for part in parts if marks.get(part) != self.identity.get(part)]
            changed += ["model"] * (not self.model.matches(saved.get("model_stamp"), marks["model"]))
        except (KeyError, TypeError):
            raise InputError(f"{self.journal} is damaged") from None
        if changed:
            raise InputError(f"it was started with different {' and '.join(changed)}")
        exported = path == self.output and self.writer.format in EXPORTERS
        if not (saved.get("exported") == hash_file(path) if exported else _begins_with(path, progress)):
            raise InputError("it has been edited")
        return self._still_right(path, progress.size) if saved["version"] == 1 else progress

    def _still_right(self, path: Path, size: int) -> Progress:
        """A version 1 job may have split or decoded its input wrongly. It resumes from the first such row."""
        kept = Progress()
        for piece in self.writer.agreeing_rows(path):
            if kept.size + len(piece.data) > size:
                break
            kept = kept.after(piece)
        return kept


def _begins_with(path: Path, progress: Progress) -> bool:
    left, crc32 = progress.size, 0
    with path.open("rb") as file:
        while block := file.read(min(left, 2**20)):
            left, crc32 = left - len(block), zlib.crc32(block, crc32)
    return not left and crc32 == progress.crc32
