"""What decides a job's output. Journals store these hashes, so they must not change between releases."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.table import Table
from ..files import hash_file
from ..training.run import digest
from .task import Task

if TYPE_CHECKING:
    from ..agent import Agent

_BYTES_A_SECOND = 10**8  # a tenth of the speed of hashing, so that it takes at most a tenth of a job


def task_identity(task: Task) -> dict[str, str]:
    table = task.writer.table
    read = table.state_columns
    return {
        "questions": digest([task.questions] if task.per_row else task.questions),
        "columns": digest([read if len(read) > 1 else read[0], task.writer.columns]),
        "table settings": digest([table.source.encoding, table.source.sheet, table.source.header_row]),
    }


def input_digest(table: Table) -> str:
    if table.path:
        return hash_file(table.path)
    hashed = hashlib.sha256()
    for record in table:
        hashed.update(ascii(record).encode())
    return hashed.hexdigest()


def file_stamp(path: Path) -> str:
    """Changes with any write to the file, even one that puts its modification time back."""
    found = path.stat()
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def _model_digest(agent: "Agent", mark: Callable[[Path], str]) -> str:
    """`agent.digest` only samples the weights. This one covers every file, through `mark`."""
    from ..checkpoint.locate import FILES

    parts: list[object] = [mark(agent.checkpoint.folder / name) for name in sorted(FILES)]
    parts += [list(agent.temperatures.by_type), sorted(agent.temperatures.by_bucket.items())]
    if fallback := agent.fallback:
        teacher = fallback.teacher
        parts += [fallback.below, _model_digest(teacher, mark) if isinstance(teacher, type(agent)) else None]
    return digest(parts)


class ModelIdentity:
    """Untouched files are known at once, by their `stamp`. A copy is known by the `digest` of its bytes.

    Hashing gigabytes takes seconds, so `digest` is None until it is needed or the job has run long enough.
    """

    def __init__(self, agent: "Agent") -> None:
        from ..checkpoint.locate import WEIGHTS

        self.agent, self.stamp = agent, _model_digest(agent, file_stamp)
        self.digest: str | None = None
        self._due = time.monotonic() + (agent.checkpoint.folder / WEIGHTS).stat().st_size / _BYTES_A_SECOND

    def hash_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.hash()

    def hash(self) -> None:
        """Files that were replaced since the job began are not the loaded model's, and give no digest."""
        with suppress(OSError):
            if not self.digest and _model_digest(self.agent, file_stamp) == self.stamp:
                self.digest = _model_digest(self.agent, hash_file)

    def is_in(self, journal: dict) -> bool:
        """Whether a journal was written with this model."""
        earlier = journal["identity"].get("model")
        if journal.get("model_stamp") == self.stamp:
            self.digest = self.digest or earlier
            return True
        self.hash()
        return earlier is not None and earlier == self.digest
