"""Turn a batch of a table's rows into a piece of the output. This is the part that a worker can do."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from ..data.records import Record
from ..errors import InputError
from ..questions import Questions, State
from ..training.teacher import Workers, answer_each
from ..types import Result
from .writer import Piece, Writer

if TYPE_CHECKING:
    from ..agent import Agent

_FIRST_ROWS, _MOST_ROWS = 8, 4096  # in one batch
_MOST_CHARACTERS = 1_000_000
_SECONDS = 2  # of work in a batch: enough to hide the cost of saving it, and little to lose


@dataclass(frozen=True)
class Task:
    writer: Writer
    questions: Questions
    per_row: bool = False  # each row is asked only the questions that it carries

    def __call__(self, agent: "Agent", records: list[Record]) -> Piece:
        started = time.monotonic()
        outcomes: dict[int, Result | InputError] = {}
        groups: dict[tuple[Any, ...], dict[int, State]] = {}  # by the questions to ask
        for record in records:
            try:
                state = self.writer.table.state(record)
                groups.setdefault(self._question_ids(record), {})[record.number] = state
            except InputError as error:
                outcomes[record.number] = error
        for ids, states in groups.items():
            questions = {key: self.questions[key] for key in ids}
            outcomes |= zip(states, answer_each(agent, list(states.values()), questions), strict=True)
        piece = self.writer.piece(records, [outcomes[record.number] for record in records])
        return piece._replace(seconds=time.monotonic() - started)

    def _question_ids(self, record: Record) -> tuple[Any, ...]:
        if not (ids := self.writer.table.question_ids(record).values() if self.per_row else self.questions):
            raise InputError("it has no questions")
        return tuple(ids)

    def pieces(self, agent: "Agent", workers: Workers, records: Iterator[Record]) -> Iterator[Piece]:
        """Batches start small, and double for as long as they are quick."""
        size = _FIRST_ROWS

        def batches() -> Iterator[list[Record]]:
            while batch := take(records, size):
                yield batch

        for piece in workers(agent, self, batches()):
            yield piece
            if piece.seconds < _SECONDS:
                size = min(max(size, 2 * piece.rows), _MOST_ROWS)


def take(records: Iterator[Record], count: int = _MOST_ROWS) -> list[Record]:
    """The next `count` records, or fewer if they are long."""
    taken, size = [], 0
    for record in islice(records, count):
        taken.append(record)
        if (size := size + len(record.raw or str(record.cells))) >= _MOST_CHARACTERS:
            break
    return taken
