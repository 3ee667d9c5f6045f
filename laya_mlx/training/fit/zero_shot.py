"""A question with no labels: its wording answers it, and unlabelled texts sharpen that by self-training."""

import numpy as np

from ...checkpoint.temperatures import softmax
from ...model.fitted_heads import kernel
from .calibration import Mixture
from .wording import balanced_weights, guess

MOST_TEXTS = 2000
RIDGE = 1.0  # for labels that are guesses
_ROUNDS = 2
_NEIGHBOURS = 1.5  # the weight of what a text's neighbours say, against 1 for the wording
_MODESTY = 0.35  # how far the mean confidence lies from chance towards certainty


def enough_texts(texts: int, labels: int) -> bool:
    """With fewer, a text's neighbours belong to other labels."""
    return texts >= max(30, 8 * labels)


def guess_labels(points: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Soft labels for texts, from their `prior` scores and from the guesses at the texts near them."""
    inverse = np.linalg.inv(kernel(points @ points.T) + RIDGE * np.eye(len(points)))
    guesses = _even_guess(prior)
    for _ in range(_ROUNDS):
        y = guesses - guesses.mean(0)
        neighbours = y - inverse @ y / inverse.diagonal()[:, None]
        slope, bias = _standardise(neighbours, guesses)
        guesses = _even_guess(prior + slope * neighbours + bias)
    return guesses


def _even_guess(scores: np.ndarray) -> np.ndarray:
    """Every label's scores get one spread, or the label that starts ahead swallows those beside it."""
    return guess(scores / (np.sqrt(np.square(scores).mean(0)) + 1e-9))


def _standardise(neighbours: np.ndarray, guesses: np.ndarray) -> tuple[float, np.ndarray]:
    slope = _NEIGHBOURS / (neighbours.std() + 1e-9)
    return slope, -slope * balanced_weights(guesses) @ neighbours


def modest_mixture(neighbours: np.ndarray, prior: np.ndarray, guesses: np.ndarray) -> Mixture:
    """With nothing to calibrate on, logits are scaled to a mean confidence that wording usually earns."""
    labels = prior.shape[1]
    if guesses.any():
        slope, bias = _standardise(neighbours, guesses)
        scores = slope * neighbours + prior + bias
    else:
        slope, bias, scores = 0, np.zeros(labels), np.random.default_rng(0).normal(size=(256, labels))
    wanted = _MODESTY + (1 - _MODESTY) / labels
    scales = np.geomspace(0.05, 2, 32)
    scale = min(scales, key=lambda scale: abs(softmax(scale * scores[:256]).max(1).mean() - wanted))
    return Mixture(scale * slope, scale, 0, scale * bias)
