"""Which threshold gives a wanted precision, and how much traffic passes it."""

import math
from typing import Any

import numpy as np

RISK = 0.05  # that an assured threshold falls short of the precision on new rows like these
CANDIDATES = 20  # each is one more chance of a lucky run, so they share the risk


def rows_needed(precision: float) -> int:
    """The fewest answers that can assure `precision`, when every one of them is right."""
    return math.ceil(math.log(RISK / CANDIDATES) / math.log(precision))


def find_thresholds(scores: np.ndarray, right: np.ndarray, precision: float, total: int) -> dict[str, Any]:
    """The lowest thresholds at which the answers with `scores >= threshold` are precise enough.

    `observed` holds on these very rows, so it flatters. `assured` passes an exact binomial test, at
    candidates that are chosen without looking at the labels. Coverage is a share of `total`.
    """
    order = np.argsort(-scores, kind="stable")
    # A threshold cannot part equal scores, so it stands only at the end of a run of them.
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    kept, hits = ends + 1, np.cumsum(right[order])[ends]

    def lowest(passed: list[int]) -> dict[str, Any] | None:
        if not passed:
            return None
        at = max(passed)
        return {
            "threshold": float(scores[order[ends[at]]]),
            "precision": float(hits[at] / kept[at]),
            "coverage": float(kept[at] / total),
            "rows": int(kept[at]),
        }

    needed = rows_needed(precision)
    ranks = np.linspace(needed, len(scores), CANDIDATES if len(scores) >= needed else 0)
    candidates = set(np.searchsorted(kept, ranks).tolist())
    return {
        "observed": lowest(np.flatnonzero(hits / kept >= precision).tolist()),
        "assured": lowest(
            [
                at
                for at in candidates
                if binomial_cdf(kept[at], kept[at] - hits[at], precision) <= RISK / CANDIDATES
            ]
        ),
        "rows": len(scores),
        "rows_needed": needed,
    }


def binomial_cdf(count: int, errors: int, precision: float) -> float:
    """The chance of so few errors in `count` answers, were their true precision only `precision`."""
    k = np.arange(errors + 1)
    log_ways = np.concatenate([[0], np.cumsum(np.log((count - k[:-1]) / k[1:]))])
    return float(np.exp(log_ways + k * math.log1p(-precision) + (count - k) * math.log(precision)).sum())
