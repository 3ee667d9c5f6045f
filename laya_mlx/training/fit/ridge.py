"""Kernel ridge regression, with leave-one-out predictions in closed form.

A row's leave-one-out prediction is that of a fit to all the other rows. Where rows come in `groups`, as the
candidates of one query do, its whole group is left out.
"""

from collections.abc import Callable, Iterator

import numpy as np

RIDGES = (0.03, 0.3, 3.0)  # for clean labels, noisy ones, and ones that the texts hardly explain
_ROWS_TO_CHOOSE_ON = 512
_ROWS_AT_ONCE = 2048
_JITTER = 1e-5  # added to the landmarks' kernel, which near-copies make singular


def exact(
    kernel: np.ndarray, y: np.ndarray, ridge: float, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weights, and its leave-one-out prediction. Time is cubic in the rows."""
    system = kernel.astype(np.float64)
    system[np.diag_indices(len(y))] += ridge
    inverse = np.linalg.inv(system)
    weights = inverse @ y
    errors = weights / inverse.diagonal()[:, None]
    for rows in _shared(groups):
        errors[rows] = np.linalg.solve(inverse[np.ix_(rows, rows)], weights[rows])
    return weights, y - errors


def on_landmarks(
    kernel: Callable[[np.ndarray], np.ndarray],
    landmarks: np.ndarray,
    y: np.ndarray,
    ridge: float,
    groups: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """As `exact`, in linear time, with weights only for the rows in `landmarks`, which are in order.

    `kernel` gives some rows against those. A row that is left out alone is no landmark either.
    """

    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        places = groups % -(-len(y) // _ROWS_AT_ONCE)  # which keeps a group together
        for rows in (np.flatnonzero(places == place) for place in np.unique(places)):
            yield rows, kernel(rows).astype(np.float64)

    system, moments = ridge * kernel(landmarks).astype(np.float64), 0.0
    system[np.diag_indices(len(system))] += _JITTER
    for rows, block in blocks():
        system += block.T @ block
        moments += block.T @ y[rows]
    inverse = np.linalg.inv(system)
    weights, leave_one_out = inverse @ moments, np.empty_like(y)
    for rows, block in blocks():
        influence = block @ inverse  # of each row on the weights
        rest = 1 - np.einsum("ij,ij->i", influence, block)[:, None]  # one less the row's leverage
        residuals = y[rows] - block @ weights
        errors = residuals / rest
        at = np.flatnonzero(np.isin(rows, landmarks))
        own = np.searchsorted(landmarks, rows[at])
        on_own = influence[at, own][:, None]
        # Without its row, a landmark's weight is this; holding it at zero moves the prediction.
        weight = weights[own] - on_own * errors[at]
        errors[at] += on_own * weight / (inverse[own, own][:, None] * rest[at] + on_own**2)
        for at in _shared(groups[rows]):
            errors[at] = np.linalg.solve(np.eye(len(at)) - influence[at] @ block[at].T, residuals[at])
        leave_one_out[rows] = y[rows] - errors
    return weights, leave_one_out


def _shared(groups: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of each group that has several."""
    names, counts = np.unique(groups, return_counts=True)
    return (np.flatnonzero(groups == name) for name in names[counts > 1])


def sample(count: int) -> np.ndarray:
    """The rows that are enough to choose a ridge on."""
    return np.random.default_rng(0).permutation(count)[:_ROWS_TO_CHOOSE_ON]


def best_ridge(kernel: np.ndarray, y: np.ndarray, groups: np.ndarray) -> float:
    return min(RIDGES, key=lambda ridge: np.square(exact(kernel, y, ridge, groups)[1] - y).sum())
