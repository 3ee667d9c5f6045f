"""Fit the temperatures under which a model's probabilities match how often it is right."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ..checkpoint.temperatures import HIGHEST, LOWEST, Temperatures, bucket, softmax
from ..questions import QTYPES

Record = tuple[str, np.ndarray, np.ndarray]  # question type, raw logits, target distribution

NEUTRAL = Temperatures((1.0, 1.0, 1.0), {})
FEWEST = 20  # records for a type's temperature; fewer would fit noise
FEWEST_IN_BUCKET = 100


def fit_temperatures(records: Iterable[Record], base: Temperatures = NEUTRAL) -> Temperatures:
    """The temperatures with the least log loss. A type with too few records keeps those of `base`."""
    grouped: dict[str, dict[str, list[Record]]] = {kind: defaultdict(list) for kind in QTYPES}
    for record in records:
        kind, logits, _ = record
        if len(logits) > 1:  # a lone option is certain at any temperature
            grouped[kind][bucket(kind, len(logits))].append(record)
    by_type = list(base.by_type)
    by_bucket: dict[str, float] = {}
    for kind, buckets in grouped.items():
        pooled = [record for group in buckets.values() for record in group]
        if len(pooled) < FEWEST:
            by_bucket |= {name: value for name, value in base.by_bucket.items() if name.startswith(kind)}
            continue
        by_type[QTYPES[kind]] = _fit(pooled)
        for name, group in buckets.items():
            if FEWEST_IN_BUCKET <= len(group) < len(pooled):
                by_bucket[name] = _fit(group)
    return Temperatures(tuple(by_type), by_bucket)


def _fit(records: list[Record]) -> float:
    """Log loss is convex in 1 / temperature, so halving on the sign of its slope finds the least."""
    by_size = defaultdict(list)
    for _, logits, target in records:
        by_size[len(logits)].append((logits, target))
    stacks = [np.array(pairs, np.float64).swapaxes(0, 1) for pairs in by_size.values()]
    low, high = LOWEST, HIGHEST
    for _ in range(20):
        middle = (low + high) / 2
        slope = sum(((softmax(logits / middle) - targets) * logits).sum() for logits, targets in stacks)
        low, high = (middle, high) if slope > 0 else (low, middle)
    return round((low + high) / 2, 4)
