"""`label --agreement`: run the cascade over a table, and write each row with the answer that it was given."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..agent import Agent
from ..checkpoint.write import new_folder
from ..data.records import Record
from ..errors import InputError, OutputError
from ..pipeline.answers import answer
from ..questions import State
from ..training.agreement.audit import OPEN
from ..training.agreement.cascade import Cascade
from ..training.agreement.store import Store
from ..training.agreement.student import Student
from ..training.agreement.teacher import Teacher
from ..training.fit.embedder import DEFAULT_EMBEDDER
from .label import Share, Task, Workers, take
from .writer import Piece

STUDENT = "student"  # in an `ID_model` column
_ROWS_AT_ONCE = 2048


@dataclass
class Labelling:
    agent: Agent
    task: Task
    workers: Workers
    agreement: float
    embedder: str | Path | None
    save_student: Path | None
    progress: bool
    shares: dict[Any, Share] = field(default_factory=dict)  # filled before the first piece

    def __post_init__(self) -> None:
        if self.task.per_row:
            raise InputError("--agreement asks every row the same questions; give --questions FILE")

    def pieces(self, work: Path | None) -> Iterator[Piece]:
        """Every row of the table. `work` is the file that keeps what is dear to compute again."""
        table = self.task.writer.table
        states = (state for state in map(self._state, table) if not isinstance(state, InputError))
        try:
            with (
                new_folder(self.save_student) if self.save_student else nullcontext(),
                closing(Store(work, states)) as store,
            ):
                cascade, records = self._cascade(store), iter(table)
                while batch := take(records, _ROWS_AT_ONCE):
                    yield self._piece(cascade, batch)
                if cascade.student and self.save_student:
                    cascade.student.save(self.save_student)
        except sqlite3.Error as error:
            raise OutputError(f"cannot use {work or 'a temporary file'}: {error}") from None

    def _state(self, record: Record) -> State | InputError:
        try:
            return self.task.writer.table.state(record)
        except InputError as error:
            return error

    def _cascade(self, store: Store) -> Cascade:
        with tqdm(total=0, unit=" answers", disable=None if self.progress else True) as bar:
            teacher = Teacher(self.agent, self.task.questions, store, self.workers, bar)
            model = self.embedder or DEFAULT_EMBEDDER
            cascade = Cascade(teacher, self.agreement, lambda: Student(teacher, model, self.progress))
            cascade.run()
        for place, (question, labels) in enumerate(zip(teacher.questions, teacher.labels, strict=True)):
            asked = labels != OPEN
            share = float(store.copies[asked].sum() / max(1, store.copies.sum()))
            self.shares[question.id] = Share(share, int(asked.sum()), cascade.seen(place))
        return cascade

    def _piece(self, cascade: Cascade, records: list[Record]) -> Piece:
        teacher, store = cascade.teacher, cascade.teacher.store
        found: list[Any] = [self._state(record) for record in records]
        found = [one if isinstance(one, InputError) else store.row_of(one) for one in found]
        if None in found:
            raise InputError(f"{self.task.writer.table} changed while it was being labelled")
        rows = np.unique(np.array([one for one in found if isinstance(one, int)], int))
        guessed = rows[(teacher.labels[:, rows] == OPEN).any(0)]
        if cascade.student and len(guessed):
            p = cascade.student.heads.probabilities(cascade.student.vectors(guessed))

        def outcome(row: int) -> Any:
            answers = {}
            for place, question in enumerate(teacher.questions):
                if teacher.labels[place, row] == OPEN:
                    shares = p[question.id][guessed.searchsorted(row)].tolist()
                    answers[question.id] = {"model": STUDENT, **answer(question, shares, 1.0)}
                elif isinstance(given := store.answer(row, place), str):
                    return InputError(given)
                else:
                    answers[question.id] = {"model": self.agent.name, **given}
            return {"answers": answers}

        outcomes = [one if isinstance(one, InputError) else outcome(one) for one in found]
        data = self.task.writer.encode(zip(records, outcomes, strict=True))
        return Piece(data, len(records), sum(isinstance(one, InputError) for one in outcomes))
