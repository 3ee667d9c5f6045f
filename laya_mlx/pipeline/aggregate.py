"""One answer from the several windows or sentences of a state."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..questions import Question
from ..types import Scope

_NEUTRAL_WEIGHT = 0.6  # over a half, so that a sure neutral answer holds whatever most parts say
_CLEAR = 0.65  # a neutral answer that is less sure does not show which side a noul looks for
_ABOVE_NEUTRAL = 0.15
_FAINTEST = 0.2**3  # the `Scope.weight` of a part in which about one word in five is familiar
_EXPECTED_FINDS = 1.5  # how many of a state's sentences are taken to be what a noul looks for, at most


class Decision(NamedTuple):
    p: np.ndarray
    part: int  # which one decided
    voters: np.ndarray  # a flag for each part
    counted: np.ndarray  # a flag for each part that a gate has to pass
    unknown: int  # how many more a gate cannot pass, since they are out of scope
    dissent: np.ndarray  # how much each part favours another answer
    out_of_scope: bool
    overruled: bool  # a part in scope leans to what a noul looks for, and the answer does not

    @property
    def agreement(self) -> float:
        """What scales the confidences: a part that is certain of another answer halves them."""
        return 1 - float(self.dissent.max()) / 2


def leans(p: np.ndarray, neutral: np.ndarray | float) -> np.ndarray:
    """Whether a probability favours an answer, and by more than filler would."""
    return p > np.maximum(0.5, neutral + _ABOVE_NEUTRAL)


def rescaled(p: np.ndarray, power: float) -> np.ndarray:
    """Probabilities at a temperature that is `power` times lower."""
    weights = p.astype(np.float64) ** power
    return weights / weights.sum(-1, keepdims=True)


@dataclass
class Votes:
    """What the parts of a state say to one question."""

    question: Question
    p: np.ndarray  # [parts, labels]
    scopes: Sequence[Scope]
    neutral: np.ndarray | None = None  # the answer on an empty state. Without it, "auto" is the reference's
    temperature: float = 1.0
    alone: int | None = None  # this and the rest are as in `reader.Evidence`
    message: int | None = None
    usual: bool = False
    sentences: int = 0
    boilerplate: Sequence[bool] = ()

    def decide(self) -> Decision:
        question, p, message = self.question, self.p, self.message
        index = self._deciding()
        chosen = p[index]
        if question.aggregate == "mean" and index != message:
            chosen = p[self._voters].mean(0)
        elif question.type == "noul" and self.neutral is not None:
            chosen = self._allowing_for_chances(chosen)
        label = chosen.argmax()

        # The parts are what a gate must pass. Their joined message counts only where it gives the answer.
        alone = self._alone.copy()
        alone[index] = True
        counted = alone & self._in_scope if (alone & self._in_scope).any() else alone
        dissent = (p.max(1) - p[:, label]) * self._voters * (question.aggregate == "auto")
        if self.usual and index == message and not (question.type == "noul" and label == 0):
            dissent[:] = 0  # a sentence says little without the rest of such a text

        backed = self._in_scope & ((p.argmax(1) == label) | (question.aggregate == "mean"))
        out_of_scope, overruled = not backed.any(), False
        if question.type == "noul" and question.aggregate != "mean":
            sought = 1 if index == message and self._in_doubt else self._sought
            foreign = any(scope.foreign for scope in self.scopes)
            if label != sought:
                out_of_scope = foreign or self._hidden(sought) or not self._in_scope.any()
                overruled = bool((p[self._voters, sought] > 0.5).any())
                overruled &= not (self.usual and self._in_doubt)
            out_of_scope |= foreign and self._in_doubt
        unknown_count = int((alone & ~self._in_scope).sum())
        return Decision(chosen, index, self._voters, counted, unknown_count, dissent, out_of_scope, overruled)

    def _hidden(self, sought: int) -> bool:
        """Whether what a noul looks for may lie in a part that had no vote."""
        unheard = ~self._in_scope & self._alone
        if self._in_doubt:  # then it answers at random where it knows hardly any of the words
            unheard &= [scope.weight > _FAINTEST for scope in self.scopes]
        return bool(leans(self.p[unheard, sought], 0 if self.neutral is None else self.neutral[sought]).any())

    def _deciding(self) -> int:
        question, message = self.question, self.message
        if message is not None and not self._voters[message] and self._in_scope.any():
            message = None
        parts = np.flatnonzero(self._voters & (self._alone | (question.aggregate in ("any", "all"))))
        if message is not None and (
            not len(parts) or not self._in_scope.any() or question.aggregate == "mean"
        ):
            return message
        departure = self._departure()
        best = int(parts[departure[parts].argmax()])
        if message is None or question.aggregate != "auto":
            return best
        labels = self.p.argmax(1)
        if (labels[parts] == labels[message]).all() and not self.usual:
            # So that more text cannot make the answer surer than its least sure part.
            return best if question.type == "noul" else int(parts[self.p[parts].max(1).argmin()])
        if question.type == "noul":
            return best if self._overrules(best, message, parts) else message
        # A scope test that goes by words lets some of a letter's pleasantries into its message, but it also
        # weighs each part, so there the message is only one more voter.
        weighed = question.type == "choice" and any(scope.weight != 1 for scope in self.scopes)
        competes = weighed and not self._voters.all() and departure[best] > departure[message]
        return best if competes else message

    def _overrules(self, best: int, message: int, parts: np.ndarray) -> bool:
        """Whether a noul goes by the part that leans most to what it looks for, and not by the message."""
        lean = self._raw[:, self._sought]
        if lean[best] <= 0.5 or lean[message] > (0.5 if self.usual else lean[best]):
            return False
        # Where it is not known which side is filler, only a yes among more noes is taken to matter.
        rare_yes = not self.usual and self._sought == 1 and (lean[parts] > 0.5).mean() < 0.5
        return bool(rare_yes or not self._in_doubt)

    def _departure(self) -> np.ndarray:
        """How much each part says that filler would not. It is the same for a question and its negation."""
        question, p = self.question, self._raw
        level = p @ np.arange(p.shape[1])
        if question.type == "noul":
            return p[:, self._sought]
        if question.aggregate in ("any", "all"):
            return level if question.aggregate == "any" else -level
        if self.neutral is None:
            return self.p.max(1)
        if question.type == "score":
            return np.abs(level - self._filler_level)
        neutral = rescaled(self.neutral, self.temperature)
        return (p.max(1) - neutral[p.argmax(1)]) * [scope.weight for scope in self.scopes]

    def _allowing_for_chances(self, p: np.ndarray) -> np.ndarray:
        """A model that learned from as many yeses as noes expects ten yeses in a page of twenty sentences.

        Each is a chance of a false alarm, so its odds are lowered to those of a page with one or two.
        """
        assert self.neutral is not None
        expected = self.sentences * rescaled(self.neutral, self.temperature)[self._sought]
        if expected <= _EXPECTED_FINDS:
            return p
        weights = p.astype(np.float64)
        weights[self._sought] *= (_EXPECTED_FINDS / expected) ** (1 / self.temperature)
        return weights / weights.sum()

    @cached_property
    def _sought(self) -> int:
        """The side of a noul that one part can settle: 1 for "Was it stolen?", and 0 for "Is it safe?"."""
        if self.neutral is None:
            return int(self.question.aggregate != "all")
        return int(self._filler_level <= 0.5)

    @cached_property
    def _filler_level(self) -> float:
        """Where the neutral answer is in doubt, most of a state's parts show what filler gets."""
        assert self.neutral is not None
        levels, parts = np.arange(self.p.shape[1]), self._voters & self._alone
        usual = (self._raw[parts if parts.any() else self._voters] @ levels).mean()
        return (
            _NEUTRAL_WEIGHT * (rescaled(self.neutral, self.temperature) @ levels)
            + (1 - _NEUTRAL_WEIGHT) * usual
        )

    @property
    def _in_doubt(self) -> bool:
        return self.neutral is not None and rescaled(self.neutral, self.temperature).max() < _CLEAR

    @cached_property
    def _raw(self) -> np.ndarray:
        """Parts are compared before their temperature, so that calibrating changes no answer."""
        return rescaled(self.p, self.temperature)

    @cached_property
    def _in_scope(self) -> np.ndarray:
        return np.array([not scope.out_of_scope for scope in self.scopes])

    @cached_property
    def _alone(self) -> np.ndarray:
        """Every reading but that of the joined message."""
        return np.arange(len(self.p)) < (self.alone or len(self.p))

    @cached_property
    def _voters(self) -> np.ndarray:
        content = self._in_scope & ~np.array(self.boilerplate or False)
        return next((flags for flags in (content, self._in_scope) if flags.any()), ~self._in_scope)
