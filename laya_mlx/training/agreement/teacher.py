"""Put questions to the checkpoint about stored rows, here or on workers, and never the same one twice."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from ...agent import Agent
from ...data.records import Record
from ...errors import InputError
from ...labelling.label import Workers, answer_each
from ...labelling.writer import Piece
from ...pipeline.answers import answer_probabilities, answer_value
from ...questions import Question, Questions, parse_questions
from .audit import OPEN, REFUSED
from .store import Store


@dataclass(frozen=True)
class Asking:
    """A worker's task. Questions are known by their places, since JSON would turn an id into text."""

    questions: Questions
    # A batch's size shows in an answer's last digit, and the student would learn that difference.
    piece_rows: int | None = 64

    def label(self, agent: Agent, records: list[Record]) -> Piece:
        keys, groups, found = list(self.questions), defaultdict(list), []
        for record in records:
            groups[record.cells["places"]].append(record)
        for places, group in groups.items():
            asked = {keys[place]: self.questions[keys[place]] for place in places}
            results = answer_each(agent, [record.cells["state"] for record in group], asked)
            found += [
                (record.number, at, str(one) if isinstance(one, InputError) else one["answers"][keys[at]])
                for record, one in zip(group, results, strict=True)
                for at in places
            ]
        return Piece(json.dumps(found).encode(), len(found))


def label_of(question: Question, answer: Any) -> int:
    """The place of an answer among its question's labels."""
    value = answer_value(answer)
    return question.labels.index(value) if question.type == "choice" else int(value)


class Teacher:
    """`labels` is [questions, rows]. A resumed job asks for the same rows again, and finds them stored."""

    def __init__(self, agent: Agent, questions: Questions, store: Store, workers: Workers, bar: tqdm) -> None:
        self.agent, self.store, self.workers, self.bar = agent, store, workers, bar
        self.task, self.questions = Asking(questions), parse_questions(questions)
        self.labels = np.full((len(questions), len(store.copies)), OPEN, np.int16)

    def ask(self, rows: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        """The labels of these rows, for each question's place. The caller enters them in `labels`."""
        missing = np.zeros(self.labels.shape, bool)
        for place, own in rows.items():
            missing[place, own] = [self.store.answer(row, place) is None for row in own.tolist()]
        self.bar.total = self.bar.n + sum(map(len, rows.values()))
        self.bar.update(sum(map(len, rows.values())) - int(missing.sum()))
        if missing.any():
            records = (
                Record(row, {"state": self.store.state(row), "places": tuple(places.tolist())})
                for row in np.flatnonzero(missing.any(0)).tolist()
                for places in [np.flatnonzero(missing[:, row])]
            )
            for piece in self.workers(self.agent, self.task, records):
                self.store.add_answers(json.loads(piece.data))
                self.bar.update(piece.rows)
        return {
            place: np.array([self._label(row, place) for row in own.tolist()], int)
            for place, own in rows.items()
        }

    def answer(self, rows: Mapping[int, np.ndarray]) -> None:
        """Ask about those that are open, and enter their labels."""
        rows = {place: own[self.labels[place, own] == OPEN] for place, own in rows.items()}
        for place, labels in self.ask(rows).items():
            self.labels[place, rows[place]] = labels

    def _label(self, row: int, place: int) -> int:
        answer = self.store.answer(row, place)
        return REFUSED if isinstance(answer, str) else label_of(self.questions[place], answer)

    def targets(self, rows: np.ndarray, place: int) -> np.ndarray:
        """[rows, labels]: its probabilities, or zeros where it has given none."""
        found = np.zeros((len(rows), len(self.questions[place].labels)), np.float32)
        for at in np.flatnonzero(self.labels[place, rows] >= 0):
            found[at] = list(answer_probabilities(self.store.answer(int(rows[at]), place)).values())
        return found
