"""Kernel ridge regression, with each row's prediction from a fit that never saw it, in closed form."""

from collections.abc import Callable, Iterator

import numpy as np

RIDGES = (0.03, 0.3, 3.0)  # for clean labels, noisy ones, and ones that the texts hardly explain
_ROWS_TO_CHOOSE_ON = 768
_ROWS_AT_ONCE = 2048
_JITTER = 1e-5  # of the landmarks' kernel, which near-copies make singular


def exact(kernel: np.ndarray, y: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weights, and its leave-one-out prediction. Time is cubic in the rows."""
    system = kernel.astype(np.float64)
    system[np.diag_indices(len(y))] += ridge
    inverse = np.linalg.inv(system)
    weights = inverse @ y
    return weights, y - weights / inverse.diagonal()[:, None]


def on_landmarks(
    kernel: Callable[[np.ndarray], np.ndarray], landmarks: np.ndarray, y: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """As `exact`, in linear time, with weights only for the rows in `landmarks`, which are in order.

    `kernel` gives some rows against those. A row that is left out is no landmark either.
    """

    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows in np.array_split(np.arange(len(y)), -(-len(y) // _ROWS_AT_ONCE)):
            yield rows, kernel(rows).astype(np.float64)

    system, moments = ridge * kernel(landmarks).astype(np.float64), 0.0
    system[np.diag_indices(len(system))] += _JITTER
    for rows, block in blocks():
        system += block.T @ block
        moments += block.T @ y[rows]
    inverse = np.linalg.inv(system)
    weights, left_out = inverse @ moments, np.empty_like(y)
    for rows, block in blocks():
        pull = block @ inverse  # on the weights, by each row
        rest = 1 - np.einsum("ij,ij->i", pull, block)[:, None]
        errors = (y[rows] - block @ weights) / rest
        at = np.flatnonzero(np.isin(rows, landmarks))
        own = np.searchsorted(landmarks, rows[at])
        on_own = pull[at, own][:, None]
        # Without its row, a landmark's weight is this; holding it at zero moves the prediction.
        weight = weights[own] - on_own * errors[at]
        errors[at] += on_own * weight / (inverse[own, own][:, None] * rest[at] + on_own**2)
        left_out[rows] = y[rows] - errors
    return weights, left_out


def sample(count: int) -> np.ndarray:
    """The rows that are enough to choose a ridge on."""
    return np.random.default_rng(0).permutation(count)[:_ROWS_TO_CHOOSE_ON]


def best_ridge(kernel: np.ndarray, y: np.ndarray) -> float:
    return min(RIDGES, key=lambda ridge: np.square(exact(kernel, y, ridge)[1] - y).sum())
