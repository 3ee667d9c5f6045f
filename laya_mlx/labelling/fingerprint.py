"""Tell whether a job's model is the one that it started with."""

import hashlib
import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..files import hash_file

if TYPE_CHECKING:
    from ..agent import Agent

_BYTES_A_SECOND = 10**8  # a tenth of the rate of hashing, which then never takes more of a job than that


def hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()


def file_stamp(path: Path) -> str:
    """Changes with any write to the file, even one that puts its modification time back."""
    found = path.stat()
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def fingerprint(agent: "Agent", mark: Callable[[Path], str] = hash_file) -> str:
    """What decides a model's answers, wherever its folder is. Job files store it, so it must not change."""
    from ..checkpoint.locate import FILES

    parts: list[object] = [mark(agent.checkpoint.folder / name) for name in sorted(FILES)]
    parts += [list(agent.temperatures.by_type), sorted(agent.temperatures.by_bucket.items())]
    if fallback := agent._fallback:
        teacher = fallback.teacher
        parts += [fallback.below, fingerprint(teacher, mark) if isinstance(teacher, type(agent)) else None]
    return hash_json(parts)


class ModelIdentity:
    """Untouched files are known at once, by their `stamp`. A copy is known by the `digest` of its bytes.

    Reading gigabytes takes seconds, so the digest is worked out beside the labelling, once that has lasted.
    """

    def __init__(self, agent: "Agent") -> None:
        self.agent, self.stamp = agent, fingerprint(agent, file_stamp)
        self.digest: str | None = None
        self._hashing = threading.Thread(target=self._hash, daemon=True)
        size = agent.model_runner.embeddings.file.opened.st_size
        self._due = time.monotonic() + size / _BYTES_A_SECOND

    def matches(self, stamp: str | None, digest: str | None) -> bool:
        if stamp == self.stamp:
            self.digest = self.digest or digest
            return True
        return digest is not None and digest == self.wait()

    def start_hashing_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self._start_hashing()

    def _start_hashing(self) -> None:
        if not (self.digest or self._hashing.ident):
            self._hashing.start()

    def wait(self) -> str | None:
        self._start_hashing()
        if self._hashing.ident:
            self._hashing.join()
        return self.digest

    def _hash(self) -> None:
        with suppress(OSError):
            digest = fingerprint(self.agent)
            if fingerprint(self.agent, file_stamp) == self.stamp:
                self.digest = digest
