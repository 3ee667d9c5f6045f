"""What a fitted model's own texts are like: which others are out of scope, and what is only courtesy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...model.config import VIEWS
from ...pipeline.passages import sentences
from .. import wrappers
from .heads import Heads, unit

OWN_TEXTS_FLAGGED = 0.03
_MOST_TEXTS = 4096
_COURTESIES = 300
_MOST_SENTENCES = 200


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
    # Few texts have no such quantile, and near-copies crowd the top, so the spread below the median counts.
    spread = np.sqrt(np.mean(np.minimum(nearest - np.median(nearest), 0) ** 2) * 2)
    return float(least - spread * min(1, 10 / len(nearest)) * 2)


def courtesies() -> list[str]:
    """Greetings, pleasantries and the lines of signatures."""
    rng = np.random.default_rng(0)
    found: dict[str, None] = {}
    while len(found) < _COURTESIES:
        text = "".join(wrappers.wrapper(rng))
        found |= {text[start:end].strip(): None for start, end in sentences(text)}
    return list(found)


def own_sentences(texts: Sequence[str]) -> list[str]:
    """Some sentences out of the longer texts, which show that a part of one is not a courtesy."""
    rng, found = np.random.default_rng(0), []
    for index in rng.permutation(len(texts))[:_MOST_TEXTS]:
        if len(parts := sentences(texts[index])) > 1:
            found += [texts[index][slice(*parts[at])].strip()[:300] for at in rng.permutation(len(parts))[:4]]
    return found[:_MOST_SENTENCES]


class Courtesy(NamedTuple):
    weight: np.ndarray  # [size]: a vector's score is about 1 for a courtesy, and 0 for the model's own texts
    bias: float
    usual: float  # most of those score less


def fit_courtesy(texts: np.ndarray, parts: np.ndarray, phrases: np.ndarray) -> Courtesy:
    """Ridge regression, on the vectors of the model's texts, of `own_sentences` and of `courtesies`."""
    texts = texts[np.random.default_rng(0).permutation(len(texts))[:700]]
    x = np.concatenate([texts, parts, phrases]).astype(np.float32)
    y = np.arange(len(x)) >= len(x) - len(phrases)
    centre, scale = x.mean(0), (x.var(0) * x.shape[1] + 1e-9) ** -0.5
    x = (x - centre) * scale
    inverse = np.linalg.inv(x @ x.T + RIDGE * np.eye(len(x)))
    duals = inverse @ (y - y.mean())
    left_out = y - duals / inverse.diagonal()
    weight = duals @ x * scale
    usual = np.quantile(left_out[: len(texts)], USUAL)
    return Courtesy(weight, float(y.mean() - centre @ weight), float(usual))


RIDGE, USUAL = 0.3, 0.8
