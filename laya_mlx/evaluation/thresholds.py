"""Confidence thresholds that keep a promise on new rows: of precision, or of agreement with a teacher."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

import numpy as np

RISK = 0.05  # the chance that a promise is broken on new rows like the measured ones
NEVER = 1.01  # a threshold that no answer reaches
CANDIDATES = 20  # each candidate threshold is one more chance of a lucky run, so they share the risk
_STEPS = 1000  # an assured precision is stated in thousandths, rounded down
_CONFIDENCE_STEP = 1e-4  # an answer's confidence is rounded to this


def rows_needed(precision: float, risk: float = RISK / CANDIDATES) -> int:
    """The fewest answers that can assure `precision`, when every one of them is right."""
    return math.ceil(math.log(risk) / math.log(precision))


def find_thresholds(scores: np.ndarray, right: np.ndarray, precision: float, total: int) -> dict[str, Any]:
    """The lowest thresholds at which the answers with `scores >= threshold` are precise enough.

    `observed` holds on these very rows, so it flatters. `assured` passes an exact binomial test, at
    candidates that are chosen without looking at the labels. `best` is the candidate that assures the most,
    whatever was wanted, with that precision as `assures`. Coverage is a share of `total`.

    The promise is about the answers given, as one group. To assure one label, give only its answers.
    """
    order = np.argsort(-scores, kind="stable")
    # A threshold cannot part equal scores, so it stands only at the end of a run of them.
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    kept, hits = ends + 1, np.cumsum(right[order])[ends]

    def point(at: int) -> dict[str, Any]:
        return {
            "threshold": float(scores[order[ends[at]]]),
            "precision": float(hits[at] / kept[at]),
            "coverage": float(kept[at] / total),
            "rows": int(kept[at]),
        }

    def assures(at: int, share: float) -> bool:
        return binomial_cdf(kept[at], kept[at] - hits[at], share) <= RISK / CANDIDATES

    needed, count = rows_needed(precision), len(scores)
    ranks = np.linspace(needed if count >= needed else count / CANDIDATES, count, CANDIDATES if count else 0)
    candidates = sorted(set(np.searchsorted(kept, ranks).tolist()), reverse=True)
    best, most = None, 0
    for at in candidates:
        if most + 1 < _STEPS and assures(at, (most + 1) / _STEPS):
            most = bisect_left(range(_STEPS), True, most + 1, key=lambda n: not assures(at, n / _STEPS)) - 1  # noqa: B023
            best = {**point(at), "assures": most / _STEPS}
    observed = np.flatnonzero(hits / kept >= precision)
    return {
        "observed": point(observed[-1]) if len(observed) else None,
        "assured": next((point(at) for at in candidates if assures(at, precision)), None),
        "best": best,
        "rows": count,
        "rows_needed": needed,
    }


def thresholds_to_save(found: Mapping[str, Any]) -> dict[str, Any]:
    """A threshold for each label, from a `question_report` that was given a precision.

    Each label is assured by itself, so that an easy, common label cannot hide a rare one's mistakes.
    Where there are too few rows for that, one threshold assures all labels together.
    """
    labels = found["labels"]
    each_label = len(labels) == 2 or found["rows"] >= found["threshold"]["rows_needed"] * 2 * len(labels)
    points = [one["threshold"]["assured"] for one in (labels if each_label else [found])]
    values = [point["threshold"] if point else NEVER for point in points]
    return {
        "thresholds": values if each_label else values * len(labels),
        "each_label": each_label,
        "coverage": sum(point["coverage"] for point in points if point),
    }


def agreement_threshold(mistakes: np.ndarray, rows: int, agreement: float, risk: float) -> float:
    """The lowest threshold that lets through wrong answers on at most `1 - agreement` of new rows.

    `mistakes` holds the confidences of the wrong answers among `rows` independent ones. As many of them may
    pass as an exact binomial test allows at `risk`, which is the tolerance limit from an order statistic.
    """
    too_many = bisect_left(range(rows), True, key=lambda count: binomial_cdf(rows, count, agreement) > risk)
    if too_many == 0:
        return NEVER
    if too_many > len(mistakes):
        return 0.0
    return round(float(np.sort(mistakes)[-too_many]) + _CONFIDENCE_STEP, 4)


def binomial_cdf(count: int, errors: int, precision: float) -> float:
    """The chance of so few errors in `count` answers, were their true precision only `precision`."""
    k = np.arange(errors + 1)
    log_ways = np.concatenate([[0], np.cumsum(np.log((count - k[:-1]) / k[1:]))])
    return float(np.exp(log_ways + k * math.log1p(-precision) + (count - k) * math.log(precision)).sum())
