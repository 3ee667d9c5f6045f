"""Share a table's rows between a teacher and a student, in three stages.

1. The teacher answers a random sample, which shows whether a student would save enough calls.
2. It answers the rows that the student doubts most, and the student learns from those (active learning).
3. The student's guesses are frozen, and an `Audit` of each question checks them until the promise is proven.
"""

from collections.abc import Callable

import numpy as np

from ...evaluation.thresholds import RISK
from .audit import OPEN, Audit
from .labels import TeacherLabels
from .student import Guesses, Student

FIRST_SAMPLE = 256
_MOST_SAMPLE = 4096
_WORTHWHILE = 0.75  # a student is used if the teacher's forecast share of some question's rows is below this
_MOST_EXAMPLES = 8192
_LEAST_BATCH = 32  # new examples that are worth another fit


class Cascade:
    """After `run`, `student` answers wherever `labels.known` is still open."""

    def __init__(self, labels: TeacherLabels, agreement: float, new_student: Callable[[], Student]) -> None:
        self.labels, self.agreement, self.new_student = labels, agreement, new_student
        self.positions = range(len(labels.questions))
        # The rows that a student may answer.
        self.eligible = np.flatnonzero(~labels.states.long & ~labels.out_of_scope())
        self.student: Student | None = None
        self.audits: list[Audit] = []

    def run(self) -> None:
        self.student = self._try_sample()
        if self.student:
            self._audit(self._learn(self.student))
        else:
            self._announce("every row")
            self.labels.fill(dict.fromkeys(self.positions, np.arange(len(self.labels.states))))

    def estimate(self, position: int) -> dict[str, float]:
        """A question's agreement, as its audit estimates it."""
        names = ("noes", "yeses") if self.labels.questions[position].type == "noul" else ("rows",)
        return dict(zip(names, self.audits[position].estimate(), strict=True)) if self.audits else {}

    def _announce(self, stage: str) -> None:
        self.labels.teacher.bar.set_description(f"checkpoint, {stage}")

    def _new_audit(
        self, position: int, guesses: np.ndarray, doubts: np.ndarray, labels: np.ndarray, copies: np.ndarray
    ) -> Audit:
        noul = self.labels.questions[position].type == "noul"
        return Audit(guesses, doubts, labels, copies, noul, self.agreement, RISK / len(self.positions))

    def _audits(self, guesses: Guesses) -> list[Audit]:
        known, copies = self.labels.known, self.labels.states.copies
        return [
            self._new_audit(at, guesses.labels[at], guesses.doubts[at], known[at], copies)
            for at in self.positions
        ]

    def _try_sample(self) -> Student | None:
        """A student, if a random sample shows that one will pay. Nothing else is embedded until then."""
        self._announce("a sample")
        size, student = FIRST_SAMPLE, None
        while size <= min(_MOST_SAMPLE, max(len(self.eligible) / 8, FIRST_SAMPLE), len(self.eligible) / 2):
            student = student or self.new_student()
            sample = self.eligible[:size]  # rows are numbered in a random order
            self.labels.fill(dict.fromkeys(self.positions, sample))
            if (self.labels.known[:, sample] >= 0).sum(1).min() < size / 2:  # the teacher refuses most rows
                break
            student.fit(sample)
            if any(self._forecast(student, position) < _WORTHWHILE for position in self.positions):
                return student
            size *= 2
        return None

    def _forecast(self, student: Student, position: int) -> float:
        """The share of all rows that an audit would ask about, if they were like the sample's."""
        guesses, doubts, labels = student.leave_one_out(position)
        # Each example enters a trial audit twice. With its label and no weight, it calibrates the doubts.
        # Without its label, it stands for the rows of the table that have not been asked about.
        labels = np.concatenate([labels, np.full(len(labels), OPEN)])
        audit = self._new_audit(
            position, np.tile(guesses, 2), np.tile(doubts, 2), labels, np.where(labels == OPEN, 1, 1e-9)
        )
        _, rates = audit.plan(times=len(self.eligible) / len(guesses))
        return float(-np.expm1(-rates).sum() / len(guesses))

    def _learn(self, student: Student) -> Guesses:
        """Learn from rows that the audit would be certain to ask about, so that learning costs no calls."""
        self._announce("doubtful rows")
        known = self.labels.known
        while True:
            guesses, batches = student.guess(self.eligible), {}
            room = (_MOST_EXAMPLES - len(student.rows)) // len(self.positions)
            for position, audit in enumerate(self._audits(guesses)):
                _, rates = audit.plan()
                certain = self.eligible[np.isinf(rates[self.eligible])]
                # Only the more doubtful half: once the student has learned those, the rest may be easy.
                size = min(len(certain) // 2, (known[position] != OPEN).sum(), room)
                order = np.argsort(-guesses.doubts[position, certain], kind="stable")
                batches[position] = certain[order[:size]]
            # After a fit, every row is guessed again. A few more examples do not repay that.
            if sum(map(len, batches.values())) < _LEAST_BATCH + len(self.eligible) / 80:
                return guesses
            self.labels.fill(batches)
            student.fit(np.flatnonzero((known != OPEN).any(0)))

    def _audit(self, guesses: Guesses) -> None:
        """The student learns nothing from here on, because the proof is about fixed guesses."""
        self._announce("auditing")
        self.labels.fill({at: np.flatnonzero(guesses.for_teacher[at]) for at in self.positions})
        audits = self.audits = self._audits(guesses)
        clocks = self.labels.states.clocks
        while drawn := {at: audit.draw(clocks) for at, audit in enumerate(audits) if not audit.proven}:
            for position, labels in self.labels.ask(drawn).items():
                audits[position].record(drawn[position], labels)
