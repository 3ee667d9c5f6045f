"""One answer from the windows of a long state."""

from collections.abc import Sequence

import numpy as np

from ..questions import Question
from ..types import Answer
from .answers import answer, by_label

_CLEAR = 0.75  # the probability from which a window without a vote casts doubt on a noul
_NEUTRAL_WEIGHT = 0.6  # over a half, so that a sure neutral answer holds whatever most windows say


def combine(
    question: Question,
    p: np.ndarray,
    acts: Sequence[float],
    windows: Sequence[tuple[int, int]],
    neutral: np.ndarray | None = None,
    out_of_scope: Sequence[bool] | None = None,
    temperature: float = 1.0,
    familiarity: Sequence[float] | None = None,
    foreign: bool = False,
) -> tuple[Answer, np.ndarray]:
    """The answer, and its unrounded probabilities, from `p`, which is [windows, labels].

    `neutral` is the question's answer on an empty state; without it, "auto" is the reference's rule.
    `familiarity` weighs a choice's windows, and `foreign` says that part of the state cannot be read at all.
    """
    in_scope = ~np.array(out_of_scope or [False] * len(p))
    voters = np.flatnonzero(in_scope) if in_scope.any() else np.arange(len(p))
    level, labels = p @ np.arange(p.shape[1]), p.argmax(1)  # a noul's level is its probability of true
    if neutral is not None:
        # Windows are compared before their `temperature`, so that calibrating changes no answer.
        raw, neutral = (one / one.sum(-1, keepdims=True) for one in (p**temperature, neutral**temperature))
        departure = _departure(question.type, raw, neutral, voters)
        if familiarity and question.type == "choice":
            departure *= np.array(familiarity) ** 3
        index = voters[departure[voters].argmax()]
    elif question.aggregate == "all":
        index = level.argmin()
    elif question.aggregate == "any" or question.type == "noul":
        index = level.argmax()
    else:
        index = p.max(1).argmax()
    chosen = p[voters].mean(0) if question.aggregate == "mean" else p[index]

    # Without a stated rule, a window that is certain of another answer halves the confidence.
    dissent = (p.max(1) - p[:, chosen.argmax()]) * (question.aggregate == "auto")
    if neutral is not None and in_scope.any():
        dissent *= in_scope
    found = answer(question, chosen.tolist(), acts[index], 1 - float(dissent.max()) / 2)
    found["window"] = {
        "index": int(index),
        "token_start": windows[index][0],
        "token_end": windows[index][1],
        "count": len(windows),
        "lowest": by_label(question, p[voters].min(0).tolist()),
    }
    if not in_scope.all():
        found["window"]["out_of_scope_count"] = int((~in_scope).sum())
    backed = in_scope & ((labels == chosen.argmax()) | (question.aggregate == "mean"))
    # What a noul looks for may lie in a window that had no vote, and then its answer is not known.
    overruled = (
        question.type == "noul"
        and neutral is not None
        and departure[index] < 0.5
        and (foreign or min(departure.max(), neutral.max()) > _CLEAR)
    )
    if overruled or not backed.any():
        found["out_of_scope"] = True
    return found, chosen


def _departure(kind: str, p: np.ndarray, neutral: np.ndarray, voters: np.ndarray) -> np.ndarray:
    """How much each window says that filler would not. It is the same for a question and its negation."""
    if kind == "choice":
        return p.max(1) - neutral[p.argmax(1)]
    levels = np.arange(p.shape[1])
    level = p @ levels
    # Where the neutral answer is in doubt, most of a state's windows show what filler gets.
    usual = _NEUTRAL_WEIGHT * (neutral @ levels) + (1 - _NEUTRAL_WEIGHT) * level[voters].mean()
    if kind == "noul":
        return level if usual <= 0.5 else 1 - level  # the probability of what it looks for
    return np.abs(level - usual)
