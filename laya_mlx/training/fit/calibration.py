"""From a head's regression scores to logits, fitted on the scores of rows that the head never saw."""

import math
from typing import NamedTuple

import numpy as np

from ...checkpoint.temperatures import softmax

_MOST_VALUES = 1_000_000  # rows times labels; a few numbers are fitted
_LEAST_SLOPE = 0.5  # leaving a row out tilts the rest against its label, which a negative slope would exploit


class Affine(NamedTuple):
    """logits = scores @ matrix + bias"""

    matrix: np.ndarray
    bias: np.ndarray


def calibrate_scores(scores: np.ndarray, targets: np.ndarray, ordered: bool) -> Affine:
    """The likeliest mixture of a few terms. A prior on each keeps ten examples from giving certainty."""
    step = -(-scores.size // _MOST_VALUES)
    counts = targets.sum(0)
    scores, targets = scores[::step], targets[::step]
    labels = targets.shape[1]
    nothing, zero = np.zeros((labels, labels)), np.zeros(labels)
    usual_slope = 10 + 2.5 * math.log(labels)  # about what intents, tags and spam all come to
    # Each term, with its weight's prior mean and spread.
    terms = [(Affine(np.eye(labels), zero), usual_slope, 0.3 * usual_slope)]
    terms += [(Affine(nothing, np.log(counts + 0.5)), 1.0, 1.0)]
    if ordered and labels > 2:  # the expected level lends weight to its neighbours
        levels = np.linspace(-1, 1, labels)
        terms += [
            (Affine(np.outer(levels, levels), zero), 2.0, 4.0),
            (Affine(nothing, -(levels**2)), 0.0, 1.0),
        ]
    maps, means, spreads = zip(*terms, strict=True)
    features = np.stack([scores @ one.matrix + one.bias for one in maps], -1)  # [rows, labels, terms]
    mixture = _most_probable(features, targets, np.array(means), np.array(spreads) ** -2.0)
    mixture[0] = max(mixture[0], _LEAST_SLOPE)
    return Affine(*(np.tensordot(mixture, parts, 1) for parts in zip(*maps, strict=True)))


def _most_probable(
    features: np.ndarray, targets: np.ndarray, mean: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """Newton's method on a softmax's log loss under a Gaussian prior, which is convex."""

    def loss(mixture: np.ndarray) -> float:
        log_p = np.log(np.maximum(softmax(features @ mixture), 1e-300))
        return float(precision @ (mixture - mean) ** 2 / 2 - (targets * log_p).sum())

    mixture, flat, least = mean, features.reshape(-1, len(mean)), loss(mean)
    for _ in range(30):
        p = softmax(features @ mixture)
        expected = np.einsum("rl,rlt->rt", p, features)
        slope = (p - targets).ravel() @ flat + precision * (mixture - mean)
        curvature = (flat.T * p.ravel()) @ flat - expected.T @ expected + np.diag(precision)
        step = np.linalg.solve(curvature, slope)
        while np.abs(step).max() > 1e-3 and (reached := loss(mixture - step)) > least:
            step /= 2
        if np.abs(step).max() <= 1e-3:
            break
        mixture, least = mixture - step, reached
    return mixture.copy()
