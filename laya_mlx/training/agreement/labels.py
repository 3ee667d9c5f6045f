"""The teacher's label for each distinct state and question, as far as it has been asked."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...pipeline.answers import answer_value
from ...questions import Question
from ...types import Answer
from ..teacher import Teacher, distribution
from .audit import OPEN, REFUSED
from .states import States

Rows = Mapping[int, np.ndarray]  # by a question's position, the rows to ask it about


def label_of(question: Question, answer: Answer) -> int:
    """The position of an answer among its question's labels."""
    value = answer_value(answer)
    return question.labels.index(value) if question.type == "choice" else int(value)


class TeacherLabels:
    """`known` is [questions, rows]. A resumed job starts it afresh, and finds the same answers cached."""

    def __init__(self, teacher: Teacher, states: States) -> None:
        self.teacher, self.states, self.questions = teacher, states, teacher.questions
        self.known = np.full((len(self.questions), len(states)), OPEN, np.int16)

    def out_of_scope(self) -> np.ndarray:
        """The rows that the teacher would mark, as far as its scope test can say without running it."""
        spec, rows = self.teacher.agent.spec, range(len(self.states))
        if not spec.lexicon:
            return np.zeros(len(rows), bool)
        return np.array([spec.lexicon(spec.text(self.states[row])) for row in rows], bool)

    def ask(self, rows: Rows) -> dict[int, np.ndarray]:
        """The labels of these rows, without entering them in `known`."""
        wanted = np.zeros(self.known.shape, bool)
        for position, own in rows.items():
            wanted[position, own] = True
        queries = (
            (self.states[row], tuple(np.flatnonzero(wanted[:, row]).tolist()))
            for row in np.flatnonzero(wanted.any(0)).tolist()
        )
        self.teacher.ask(queries, int(wanted.sum()))
        return {at: np.array([self._label(row, at) for row in own], int) for at, own in rows.items()}

    def fill(self, rows: Rows) -> None:
        """Ask about those that are open, and enter their labels."""
        rows = {position: own[self.known[position, own] == OPEN] for position, own in rows.items()}
        for position, labels in self.ask(rows).items():
            self.known[position, rows[position]] = labels

    def answer(self, row: int, position: int) -> Any:
        return self.teacher.answer(self.states.key(row), position)

    def _label(self, row: int, position: int) -> int:
        answer = self.answer(row, position)
        return REFUSED if isinstance(answer, str) else label_of(self.questions[position], answer)

    def targets(self, rows: np.ndarray, position: int) -> np.ndarray:
        """[rows, labels]: the teacher's probabilities, or zeros where it has given none."""
        found = np.zeros((len(rows), len(self.questions[position].labels)), np.float32)
        for at in np.flatnonzero(self.known[position, rows] >= 0):
            found[at] = distribution(self.answer(rows[at], position))
        return found
