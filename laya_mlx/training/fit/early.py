"""The early head, which answers from a text's raw word vectors wherever the encoder would add little."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...checkpoint.temperatures import softmax
from ...model.fitted_heads import WORDS, EarlyHead, EarlyLimits
from ...types import Ids
from .heads import Heads, TrainingSet, fit_heads
from .scope import nearest_other

CHANGED_ANSWERS = 0.003  # the share of texts on which it may differ from the encoder's head
_RARER_ANSWERS = 4  # a noul's rarer answer may be lost this many times as often, among such answers
_LEAST_SHARE = 0.25  # of texts. Where it would answer fewer, words alone do not serve
# The texts that lie furthest from the examples may be out of scope, so these shares of them get the encoder.
_FAR_TEXTS, _FAR_TEXTS_IF_NEW = 0.02, 0.5


class Early(NamedTuple):
    head: EarlyHead
    answered: np.ndarray  # which training rows it would answer, had it not seen them
    leave_one_out: dict[Any, np.ndarray]


def can_assure(rows: int, changed: float) -> bool:
    """Whether there are rows enough to show that it changes so few answers."""
    return changed * (rows + 1) >= 1


def fit_early(
    data: TrainingSet, words: np.ndarray, texts: Sequence[Ids], full: Heads, changed: float
) -> Early | None:
    """`full` was fitted to `data`, whose `texts` have the vectors `words`."""
    heads = fit_heads(replace(data, vectors=words, views=WORDS, names={}, priors={}), full.rows)
    similarity = nearest_other(heads.head.space(words), heads.head.landmarks, heads.rows)
    counts = Counter(token for ids in texts for token in set(ids))
    tokens = np.array(list(map(len, texts)))
    has_new = np.array([any(counts[token] == 1 for token in ids) for ids in texts])  # were it left out
    confidence = np.min([p.max(1) for p in heads.leave_one_out.values()], 0)

    least, least_if_new = np.quantile(similarity, [_FAR_TEXTS, _FAR_TEXTS_IF_NEW]).tolist()
    limits = EarlyLimits(0.0, least, least_if_new, int(np.quantile(tokens, 0.98)))
    eligible = confidence * limits.passed(confidence, similarity, tokens, has_new)
    limits = limits._replace(least_confidence=_safe_confidence(eligible, heads, full, changed))
    answered = limits.passed(confidence, similarity, tokens, has_new)
    if answered.mean() < _LEAST_SHARE:
        return None
    logits = {key: np.log(p + 1e-300) for key, p in heads.leave_one_out.items()}
    temperature = _temperature(logits, data, answered)
    sizes = [len(question.labels) for question in data.questions]
    head = EarlyHead(heads.head, sizes, frozenset(counts), limits, temperature)
    return Early(head, answered, {key: softmax(own / temperature) for key, own in logits.items()})


def _safe_confidence(confidence: np.ndarray, early: Heads, full: Heads, changed: float) -> float:
    """The lowest confidence from which the two heads differ on no more than the share `changed` of texts."""
    said = {key: p.argmax(1) for key, p in full.leave_one_out.items()}
    differs = {key: p.argmax(1) != said[key] for key, p in early.leave_one_out.items()}
    anywhere = np.any(list(differs.values()), 0)
    limits = [_least_confidence(confidence[anywhere], changed * (len(confidence) + 1) - 1)]
    # For a noul, a small share of all answers could be most of the yeses.
    for key in (question.id for question in full.questions if question.type == "noul"):
        rarer = said[key] == int(said[key].mean() <= 0.5)
        lost = confidence[rarer & differs[key]]
        limits.append(_least_confidence(lost, _RARER_ANSWERS * changed * rarer.sum()))
    return max(limits)


def _least_confidence(mistakes: np.ndarray, allowed: float) -> float:
    """The lowest limit that at most `allowed` of the mistakes' confidences reach."""
    return float(np.sort(mistakes)[::-1][int(allowed)]) + 1e-6 if len(mistakes) > int(allowed) else 0.0


def _temperature(logits: dict[Any, np.ndarray], data: TrainingSet, rows: np.ndarray) -> float:
    """The answers that it is surest of are overconfident, so they are calibrated again by themselves."""

    def loss(temperature: float) -> float:
        return -sum(
            float((data.targets[key][rows] * np.log(softmax(own[rows] / temperature) + 1e-12)).sum())
            for key, own in logits.items()
        )

    return float(min(np.linspace(1, 2, 11), key=loss))
