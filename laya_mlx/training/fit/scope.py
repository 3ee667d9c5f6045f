"""How near a text must be to a fitted model's own for the model to answer it."""

import numpy as np

from ...model.config import VIEWS
from .heads import Heads, unit

OWN_TEXTS_FLAGGED = 0.03
_MOST_TEXTS = 4096


def first_tokens(vectors: np.ndarray) -> np.ndarray:
    """Scope is judged on these uncentred, since what all the examples share is the thing to look for."""
    return unit(vectors[:, : vectors.shape[1] // VIEWS])


def least_familiarity(vectors: np.ndarray, heads: Heads) -> float:
    """The cosine with its nearest landmark that nearly every one of the model's own texts reaches."""
    rows = np.random.default_rng(0).permutation(len(vectors))[:_MOST_TEXTS]
    cosines = first_tokens(vectors[rows]) @ first_tokens(heads.landmarks).T
    cosines[:, : len(heads.rows)][rows[:, None] == heads.rows] = -1
    nearest = cosines.max(1)
    least = np.quantile(nearest, OWN_TEXTS_FLAGGED, method="lower")
    # A few texts show too little of the low end, so it is widened by their spread on that side.
    spread = np.sqrt(np.mean(np.minimum(nearest - np.median(nearest), 0) ** 2) * 2)
    return float(least - spread * min(1, 10 / len(nearest)) * 2)


def in_scope(vectors: np.ndarray, heads: Heads, least: float) -> np.ndarray:
    return (first_tokens(vectors) @ first_tokens(heads.landmarks).T).max(1) >= least
