"""Figures of merit, from arrays alone."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

BINS = 10


def f1_scores(predicted: np.ndarray, true: np.ndarray) -> dict[str, Any]:
    """Precision, recall and F1. `true` is 1, 0 or a tied label's share. A share of nothing is None."""
    hits, called, positives = float(true[predicted].sum()), int(predicted.sum()), float(true.sum())
    return {
        "positives": round(positives),
        "precision": hits / called if called else None,
        "recall": hits / positives if positives else None,
        "f1": 2 * hits / (called + positives) if called + positives else None,
    }


def level_errors(p: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For a score: each row's distance between the expected level and the true one."""
    return np.abs((p - targets) @ np.arange(p.shape[1]))


def wilson(hits: float, count: int) -> list[float]:
    """The 95% interval of a share."""
    z = 1.959964
    centre = (hits + z * z / 2) / (count + z * z)
    half = z * (hits * (count - hits) / count + z * z / 4) ** 0.5 / (count + z * z)
    return [max(0.0, centre - half), min(1.0, centre + half)]


def reliability(confidence: np.ndarray, right: np.ndarray) -> list[dict[str, Any]]:
    """Stated confidence against accuracy, in bins of equal width. Empty bins are left out."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    members = [bins == index for index in np.unique(bins)]
    return [
        {"rows": int(m.sum()), "confidence": float(confidence[m].mean()), "accuracy": float(right[m].mean())}
        for m in members
    ]


def calibration_error(bins: list[dict[str, Any]]) -> float:
    gaps = [abs(found["confidence"] - found["accuracy"]) for found in bins]
    return float(np.average(gaps, weights=[found["rows"] for found in bins]))


def confusions(predicted: np.ndarray, true: np.ndarray, names: Sequence[Any]) -> list[dict[str, Any]]:
    """The five commonest mistakes."""
    wrong = predicted != true
    counts = Counter(zip(true[wrong], predicted[wrong], strict=True))
    return [
        {"label": names[label], "answer": names[answer], "rows": rows}
        for (label, answer), rows in counts.most_common(5)
    ]
