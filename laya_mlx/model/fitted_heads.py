"""The heads of a fitted model, which turn a text's vector into logits. Fitting and answering share them.

They are small beside the encoder, so they run in NumPy on the caller's thread, whatever the device.
"""

import hashlib
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from .fitted_config import FittedConfig

SHARPNESS = 2.0  # of the kernel: how fast a landmark's say falls off with its distance
_FEW_VECTORS = 4


def unit(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float32, copy=False)
    return x / np.sqrt(np.einsum("...i,...i->...", x, x) + np.float32(1e-18))[..., None]


def dots(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`x @ rows.T`. For a few vectors, waking BLAS's threads would cost more than they save."""
    return np.einsum("ik,jk->ij", x, rows) if len(x) <= _FEW_VECTORS else x @ rows.T


def checksum(weight: np.ndarray) -> str:
    """Of a head's weights, which its config records."""
    return hashlib.sha256(weight.tobytes()).hexdigest()


def kernel(similarity: np.ndarray) -> np.ndarray:
    return np.exp(SHARPNESS * (similarity - 1))


class Views(NamedTuple):
    """A view is one summary of a text, such as its mean token. A vector is several views, end to end."""

    shares: Sequence[float]  # of each view in the similarity of two texts
    pooled: int | None  # the view that is the encoder's own embedding; None for a pair, which has none

    @classmethod
    def of(cls, config: FittedConfig) -> "Views":
        return cls(config.shares, None if config.pair else config.pooled)

    def embeddings(self, vectors: np.ndarray) -> np.ndarray:
        """What a prior reads: a text's embedding, or the last column of a pair, which is its match score."""
        if self.pooled is None:
            return vectors[:, -1:].astype(np.float32)
        width = vectors.shape[1] // len(self.shares)
        return unit(vectors[:, self.pooled * width : (self.pooled + 1) * width])


WORDS = Views((1.0,), 0)  # the early head's vector is only the mean of a text's word vectors


class Space(NamedTuple):
    """Standardises vectors and weighs their views, so that a dot product is the similarity of two texts."""

    views: Views
    centre: np.ndarray  # [views * width]
    scale: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        shares, size = np.array(self.views.shares, np.float32), len(self.centre)
        standard = (vectors[:, :size] - self.centre) * self.scale
        views = unit(standard.reshape(len(vectors), len(shares), size // len(shares))[:, shares > 0])
        views *= np.sqrt(shares[shares > 0])[:, None]
        return views.reshape(len(vectors), views.shape[1] * views.shape[2])


class Head(NamedTuple):
    """Kernel regression on landmarks, which are training texts, for the labels of all questions at once."""

    space: Space
    landmarks: np.ndarray  # [landmarks, size], already in the space
    weight: np.ndarray  # [labels, landmarks]
    bias: np.ndarray  # [labels]
    prior: np.ndarray | None  # [labels, embedding]: what each label's wording says, or a pair's match score

    @classmethod
    def of(cls, tensor: Callable[[str], np.ndarray], views: Views, has_prior: bool = False) -> "Head":
        """From what `tensors` gave, in float32."""
        space = Space(views, tensor("centre"), tensor("scale"))
        prior = tensor("prior") if has_prior else None
        return cls(space, tensor("landmarks"), tensor("weight"), tensor("bias"), prior)

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = {"centre": self.space.centre, "scale": self.space.scale, "weight": self.weight}
        tensors |= {"bias": self.bias, "landmarks": self.landmarks.astype(np.float16)}
        return tensors if self.prior is None else tensors | {"prior": self.prior}

    def __call__(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logits, and each vector's similarity to its nearest landmark."""
        similarity = dots(self.space(vectors), self.landmarks)
        logits = dots(kernel(similarity), self.weight) + self.bias
        if self.prior is not None:
            logits += dots(self.space.views.embeddings(vectors), self.prior)
        return logits, similarity.max(1, initial=-1)


class EarlyHead(NamedTuple):
    """A head on the mean of a text's word vectors. Where it is sure, the encoder need not run."""

    head: Head
    sizes: Sequence[int]  # how many labels each question has
    least_confidence: float  # in every question
    least_similarity: float  # to the nearest landmark
    most_tokens: int
    temperature: float  # which calibrates the answers that it gives

    def __call__(self, words: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logits, and which rows it is sure of. `tokens` has the length of each text."""
        logits, similarity = self.head(words)
        starts = list(accumulate(self.sizes[:-1], initial=0))
        below_top = logits - np.maximum.reduceat(logits, starts, 1).repeat(self.sizes, 1)
        confidence = 1 / np.add.reduceat(np.exp(below_top), starts, 1).max(1)
        return logits / self.temperature, self.is_sure(confidence, similarity, tokens)

    def is_sure(self, confidence: np.ndarray, similarity: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        usual = (similarity >= self.least_similarity) & (tokens > 0) & (tokens <= self.most_tokens)
        return usual & (confidence >= self.least_confidence)
