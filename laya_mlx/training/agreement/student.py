"""A fitted model that learns from the teacher's answers to stored rows, and guesses at the others."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ...pipeline.prose import prose
from ...text import state_text
from ..fit import scope
from ..fit.embedder import Embedder
from ..fit.heads import Heads, fit_heads
from ..fit.save import write_fitted
from .teacher import Teacher

_ROWS_AT_ONCE = 4096
_TIE = 1e-3  # between two labels' probabilities, which rounding might then swap


class Guesses(NamedTuple):
    labels: np.ndarray  # [questions, rows]
    doubts: np.ndarray  # [questions, rows]: the chance that the teacher says otherwise
    unfit: np.ndarray  # [questions, rows]: out of scope or tied, and so left to the teacher


class Student:
    def __init__(self, teacher: Teacher, model: str | Path, progress: bool) -> None:
        self.teacher, self.store, self.progress = teacher, teacher.store, progress
        self.embedder = Embedder(model, teacher.agent.device)
        self._names = self.embedder.names(teacher.questions)
        self._familiar: float | None = None
        self.rows: np.ndarray  # those that it learned from
        self.heads: Heads

    def _texts(self, rows: list[int]) -> list[str]:
        return [(prose if self.store.as_prose else state_text)(self.store.state(row)) for row in rows]

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        found = {row: self.store.vector(row) for row in rows.tolist()}
        if missing := [row for row, data in found.items() if data is None]:
            self.store.add_vectors(missing, made := self.embedder(self._texts(missing)))
            found |= zip(missing, map(bytes, made), strict=True)
        data = b"".join(found[row] or b"" for row in rows.tolist())
        return np.frombuffer(data, np.float16).reshape(len(rows), -1)

    def fit(self, rows: np.ndarray) -> None:
        questions, vectors = self.teacher.questions, self.vectors(rows)
        targets = {one.id: self.teacher.targets(rows, place) for place, one in enumerate(questions)}
        self.rows, self.heads = rows, fit_heads(vectors, questions, targets, self._names)

    def _chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        hidden = None if self.progress else True
        with tqdm(desc="student", total=len(rows), unit=" texts", disable=hidden, leave=False) as bar:
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                yield (chunk := rows[start : start + _ROWS_AT_ONCE])
                bar.update(len(chunk))

    def guess(self, rows: np.ndarray) -> Guesses:
        """For every stored row. Those not in `rows` are unfit."""
        if self._familiar is None:  # only the first fit is to a random sample, which shows what is usual
            self._familiar = scope.least_familiarity(self.vectors(self.rows), self.heads)
        shape = self.teacher.labels.shape
        found = Guesses(np.zeros(shape, np.int16), np.full(shape, 0.5, np.float32), np.ones(shape, bool))
        for chunk in self._chunks(rows):
            vectors = self.vectors(chunk)
            strange = ~scope.in_scope(vectors, self.heads, self._familiar)
            for place, p in enumerate(self.heads.probabilities(vectors).values()):
                top = p.max(1)
                found.labels[place, chunk], found.doubts[place, chunk] = p.argmax(1), 1 - top
                found.unfit[place, chunk] = strange | ((p > top[:, None] - _TIE).sum(1) > 1)
        for place, head in enumerate(self.heads.by_id.values()):
            own = self.rows[head.rows]
            found.labels[place, own], found.doubts[place, own], _ = self.left_out(place)
        return found

    def left_out(self, place: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The guess and the doubt for each example, from a fit to the others, and the teacher's label."""
        head = self.heads.by_id[self.teacher.questions[place].id]
        return (
            head.left_out.argmax(1),
            1 - head.left_out.max(1),
            self.teacher.labels[place, self.rows[head.rows]],
        )

    def save(self, output: Path) -> None:
        texts, questions = self._texts(self.rows.tolist()), self.teacher.task.questions
        more: dict[str, Any] = {"prose": self.store.as_prose}
        write_fitted(output, self.embedder, self.heads, questions, texts, self.vectors(self.rows), more)
