"""The early head, which answers from a text's raw word vectors wherever the encoder would add little."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...checkpoint.temperatures import softmax
from ...model.fitted_heads import WORDS, EarlyHead
from .heads import Heads, TrainingSet, fit_heads
from .scope import nearest_other

CHANGED_ANSWERS = 0.003  # the share of texts on which it may differ from the encoder's head
_RARER_ANSWERS = 4  # a noul's rarer answer may be lost this many times as often, among such answers
_LEAST_SHARE = 1 / 3  # of texts. Where it would answer fewer, words alone do not serve
# The share of texts that lie furthest from the examples. They may be out of scope, so they get the encoder.
_UNUSUAL_TEXTS = 0.25


class Early(NamedTuple):
    head: EarlyHead
    answered: np.ndarray  # which training rows it would answer, had it not seen them
    leave_one_out: dict[Any, np.ndarray]


def can_assure(rows: int, changed: float) -> bool:
    """Whether there are rows enough to show that it changes so few answers."""
    return changed * (rows + 1) >= 1


def fit_early(
    data: TrainingSet, words: np.ndarray, tokens: np.ndarray, full: Heads, changed: float
) -> Early | None:
    """`full` was fitted to `data`, and `words` and `tokens` are those of its texts."""
    heads = fit_heads(replace(data, vectors=words, views=WORDS, names={}, priors={}), full.rows)
    similarity = nearest_other(heads.head.space(words), heads.head.landmarks, heads.rows)
    head = EarlyHead(
        heads.head,
        [len(question.labels) for question in data.questions],
        least_confidence=0.0,
        least_similarity=float(np.quantile(similarity, _UNUSUAL_TEXTS)),
        most_tokens=int(np.quantile(tokens, 0.98)),
        temperature=1.0,
    )
    confidence = np.min([p.max(1) for p in heads.leave_one_out.values()], 0)
    usual = head.is_sure(confidence, similarity, tokens)
    differs = {
        key: p.argmax(1) != full.leave_one_out[key].argmax(1) for key, p in heads.leave_one_out.items()
    }
    limits = [
        _least_confidence(
            confidence[usual & np.any(list(differs.values()), 0)], changed * (len(words) + 1) - 1
        )
    ]
    for question in data.questions:
        if question.type == "noul":  # where a small share of all answers could be most of the yeses
            said = full.leave_one_out[question.id].argmax(1)
            rarer = said == int(said.mean() <= 0.5)
            lost = confidence[usual & rarer & differs[question.id]]
            limits.append(_least_confidence(lost, _RARER_ANSWERS * changed * rarer.sum()))
    head = head._replace(least_confidence=max(limits))
    answered = head.is_sure(confidence, similarity, tokens)
    if answered.mean() < _LEAST_SHARE:
        return None
    logits = {key: np.log(p + 1e-300) for key, p in heads.leave_one_out.items()}
    temperature = _temperature(logits, data, answered)
    leave_one_out = {key: softmax(own / temperature) for key, own in logits.items()}
    return Early(head._replace(temperature=temperature), answered, leave_one_out)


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
