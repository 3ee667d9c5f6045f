"""A job's distinct states, their vectors and the teacher's answers, in one SQLite file."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ...pipeline.prose import is_all_text
from ...questions import State
from ...text import state_text

LONG = 2000  # characters: about one row of a checkpoint, which reads more in windows
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS states (row INTEGER PRIMARY KEY, key UNIQUE, copies, long, all_text, json);
    CREATE TABLE IF NOT EXISTS vectors (row INTEGER PRIMARY KEY, data);
    CREATE TABLE IF NOT EXISTS answers (row, question, json, PRIMARY KEY (row, question));
"""


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


class Store:
    """Rows are numbered in the order of their hashes, which is a random one however the file is sorted."""

    def __init__(self, path: Path | None, states: Iterable[State]) -> None:
        self.db = sqlite3.connect(path or "")  # with no name, a temporary file
        self.db.executescript(_SCHEMA)
        if not self.db.execute("SELECT 1 FROM states").fetchone():
            self._fill(states)
        found = np.fromiter(
            self.db.execute("SELECT substr(key, 9), copies, long, all_text FROM states ORDER BY row"),
            [("chance", "S8"), ("copies", int), ("long", bool), ("all_text", bool)],
        )
        self.copies, self.long = found["copies"], found["long"]
        self.as_prose = bool(found["all_text"].all())
        # The hash's second half has no bearing on the order, so the student learns nothing of it.
        self.clocks = -np.log((found["chance"].copy().view(">u8") + 1.0) / 2.0**64)

    def _fill(self, states: Iterable[State]) -> None:
        rows = (
            (_key(text), len(state_text(state)) > LONG, is_all_text(state), text)
            for state in states
            for text in [json.dumps(state, default=str)]
        )
        with self.db:
            self.db.execute("BEGIN")
            self.db.execute("CREATE TABLE met (key PRIMARY KEY, copies, long, all_text, json)")
            self.db.executemany(
                "INSERT INTO met VALUES (?, 1, ?, ?, ?) ON CONFLICT (key) DO UPDATE SET copies = copies + 1",
                rows,
            )
            self.db.execute("INSERT INTO states SELECT row_number() OVER (ORDER BY key) - 1, * FROM met")
            self.db.execute("DROP TABLE met")

    def _one(self, query: str, *values: Any) -> Any:
        return (self.db.execute(query, values).fetchone() or [None])[0]

    def row_of(self, state: State) -> int | None:
        return self._one("SELECT row FROM states WHERE key = ?", _key(json.dumps(state, default=str)))

    def state(self, row: int) -> State:
        return json.loads(self._one("SELECT json FROM states WHERE row = ?", row))

    def answer(self, row: int, question: int) -> Any:
        """The teacher's answer, or the text of its refusal, or None if it was never asked."""
        found = self._one("SELECT json FROM answers WHERE row = ? AND question = ?", row, question)
        return found and json.loads(found)

    def add_answers(self, answers: Iterable[tuple[int, int, Any]]) -> None:
        with self.db:
            rows = ((row, question, json.dumps(answer)) for row, question, answer in answers)
            self.db.executemany("INSERT INTO answers VALUES (?, ?, ?)", rows)

    def vector(self, row: int) -> bytes | None:
        return self._one("SELECT data FROM vectors WHERE row = ?", row)

    def add_vectors(self, rows: list[int], vectors: np.ndarray) -> None:
        with self.db:
            self.db.executemany(
                "INSERT INTO vectors VALUES (?, ?)", zip(rows, map(bytes, vectors), strict=True)
            )

    def close(self) -> None:
        self.db.close()
