"""Share a file's rows between a teacher and a student: try a sample, learn from doubtful rows, then audit."""

from collections.abc import Callable

import numpy as np

from .audit import OPEN, RISK, Audit
from .student import Guesses, Student
from .teacher import Teacher

FIRST_SAMPLE = 256
_MOST_SAMPLE = 4096
_PROMISING = 0.75  # the teacher's share of the rows, as a sample forecasts it, that is worth going on for
_MOST_EXAMPLES = 16_384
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
        """The teacher's share of the rows, from what the student says of each example when left out."""
        p = student.heads.by_id[self.teacher.questions[place].id].left_out
        audit = self._new_audit(place, p.argmax(1), 1 - p.max(1), np.full(len(p), OPEN), np.ones(len(p)))
        return float(-np.expm1(-audit.plan(times=len(self.short) / len(p))[1]).mean())

    def _learn(self, student: Student) -> Guesses:
        """Ask about rows that the audit would ask about anyway, the most doubtful first, and fit again.

        A question stops when it has few such rows, or two fits in a row have not lowered its forecast.
        """
        self.teacher.bar.set_description("checkpoint, doubtful rows")
        labels, least, stale = self.teacher.labels, np.full(len(self.places), np.inf), [0] * len(self.places)
        while True:
            guesses, batches = student.guess(self.short), {}
            room = (_MOST_EXAMPLES - len(student.rows)) // len(self.places)
            for place, audit in enumerate(self._audits(guesses)):
                rates, asked = audit.plan()[1], int((labels[place] != OPEN).sum())
                calls = asked - np.expm1(-rates).sum()
                stale[place] = 0 if calls < 0.98 * least[place] else stale[place] + 1
                least[place] = min(least[place], calls)
                certain = self.short[np.isinf(rates[self.short])]
                size = min(len(certain) // 2, asked // 2, room)
                if size >= _LEAST_BATCH and stale[place] < 2:
                    batches[place] = certain[
                        np.argsort(-guesses.doubts[place, certain], kind="stable")[:size]
                    ]
            if not batches:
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
