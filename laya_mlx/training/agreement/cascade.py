"""Share a file's rows between a teacher and a student: try a sample, learn from doubtful rows, then audit."""

from collections.abc import Callable

import numpy as np

from .audit import OPEN, RISK, Audit
from .student import Guesses, Student
from .teacher import Teacher

FIRST_SAMPLE = 256
_MOST_SAMPLE = 4096
_PROMISING = 0.75  # the teacher's share of the rows, as a sample forecasts it, that is worth going on for
_MOST_EXAMPLES = 8192
_LEAST_BATCH = 32


class Cascade:
    """Afterwards, `student` answers wherever `teacher.labels` is still open."""

    def __init__(self, teacher: Teacher, agreement: float, new_student: Callable[[], Student]) -> None:
        self.teacher, self.agreement, self.new_student = teacher, agreement, new_student
        self.places = range(len(teacher.questions))
        self.short = np.flatnonzero(~teacher.store.long)
        self.student: Student | None = None
        self.audits: list[Audit] = []

    def run(self) -> None:
        self.student = self._try_sample()
        if self.student:
            self._audit(self._learn(self.student))
        else:
            self.teacher.bar.set_description("checkpoint, every row")
            self.teacher.answer(dict.fromkeys(self.places, np.arange(self.teacher.labels.shape[1])))

    def seen(self, place: int) -> dict[str, float]:
        names = ("noes", "yeses") if self.teacher.questions[place].type == "noul" else ("rows",)
        return dict(zip(names, self.audits[place].seen(), strict=True)) if self.audits else {}

    def _new_audit(
        self, place: int, guesses: np.ndarray, doubts: np.ndarray, labels: np.ndarray, copies: np.ndarray
    ) -> Audit:
        noul = self.teacher.questions[place].type == "noul"
        return Audit(guesses, doubts, labels, copies, noul, self.agreement, RISK / len(self.places))

    def _audits(self, guesses: Guesses) -> list[Audit]:
        labels, copies = self.teacher.labels, self.teacher.store.copies
        return [
            self._new_audit(at, guesses.labels[at], guesses.doubts[at], labels[at], copies)
            for at in self.places
        ]

    def _try_sample(self) -> Student | None:
        """A student, if a random sample shows that one will pay. Nothing else is embedded until then."""
        self.teacher.bar.set_description("checkpoint, a sample")
        size, student = FIRST_SAMPLE, None
        while size <= min(_MOST_SAMPLE, max(len(self.short) / 8, FIRST_SAMPLE), len(self.short) / 2):
            student = student or self.new_student()
            self.teacher.answer(dict.fromkeys(self.places, sample := self.short[:size]))
            if (self.teacher.labels[:, sample] >= 0).sum(1).min() < size / 2:  # it refuses most rows
                break
            student.fit(sample)
            if any(self._forecast(student, place) < _PROMISING for place in self.places):
                return student
            size *= 2
        return None

    def _forecast(self, student: Student, place: int) -> float:
        """The teacher's share of the rows, were they like the sample's."""
        guesses, doubts, labels = student.left_out(place)
        # Each example comes once with its label, to calibrate, and once as the open rows that it stands for.
        labels = np.concatenate([labels, np.full(len(labels), OPEN)])
        audit = self._new_audit(
            place, np.tile(guesses, 2), np.tile(doubts, 2), labels, np.where(labels == OPEN, 1, 1e-9)
        )
        return float(-np.expm1(-audit.plan(times=len(self.short) / len(guesses))[1]).sum() / len(guesses))

    def _learn(self, student: Student) -> Guesses:
        """Ask about the most doubtful rows, and fit again, while the audit would ask about them anyway."""
        self.teacher.bar.set_description("checkpoint, doubtful rows")
        labels = self.teacher.labels
        while True:
            guesses, batches = student.guess(self.short), {}
            room = (_MOST_EXAMPLES - len(student.rows)) // len(self.places)
            for place, audit in enumerate(self._audits(guesses)):
                certain = self.short[np.isinf(audit.plan()[1][self.short])]
                size = min(len(certain) // 2, (labels[place] != OPEN).sum() // 2, room)
                batches[place] = certain[np.argsort(-guesses.doubts[place, certain], kind="stable")[:size]]
            # A fit reads every vector again, which a few more examples do not repay.
            if sum(map(len, batches.values())) < _LEAST_BATCH + len(self.short) / 200:
                return guesses
            self.teacher.answer(batches)
            student.fit(np.flatnonzero((labels != OPEN).any(0)))

    def _audit(self, guesses: Guesses) -> None:
        """The guesses are final from here on, which the audit's proof needs."""
        self.teacher.bar.set_description("checkpoint, auditing")
        self.teacher.answer({place: np.flatnonzero(guesses.unfit[place]) for place in self.places})
        audits = self.audits = self._audits(guesses)
        clocks = self.teacher.store.clocks
        while drawn := {at: audit.draw(clocks) for at, audit in enumerate(audits) if not audit.proven}:
            for place, labels in self.teacher.ask(drawn).items():
                audits[place].record(drawn[place], labels)
