"""The arithmetic between products, in NumPy. Each function takes float32, laid out either way round."""

import math
from functools import lru_cache

import numpy as np

# The normal distribution function is (1 + tanh(x * P(x**2))) / 2, within 1e-7. A minimax fit, highest first.
_P = (1.8093636e-9, -1.33646882e-7, 3.97311343e-6, -5.52779434e-5, -3.29547541e-5, 0.0363339113, 0.797884493)
_SATURATED = 36.0  # from this square on, the tanh is 1
_SAFE = 50.0  # within this of zero, exponentials neither overflow nor become subnormal, which is slow


def twice_normal_cdf(x: np.ndarray) -> np.ndarray:
    """NumPy has no `erf`, but its `tanh` is vectorised on every processor."""
    square = np.square(x)
    square.clip(0, _SATURATED, out=square)
    y = square * _P[0]
    for coefficient in _P[1:-1]:
        y += coefficient
        y *= square
    y += _P[-1]
    y *= x
    np.tanh(y, out=y)
    y += 1
    return y


def gelu(x: np.ndarray) -> np.ndarray:
    y = twice_normal_cdf(x)
    y *= x
    y *= 0.5
    return y


def silu(x: np.ndarray) -> np.ndarray:
    half = x * 0.5
    y = np.tanh(half)
    y += 1
    y *= half
    return y


def exponentiate(scores: np.ndarray, visible: np.ndarray | None) -> np.ndarray:
    """Turn [..., keys, queries] into unnormalised softmax weights, in place. Returns each query's total."""
    if scores.max() > _SAFE or scores.min() < -_SAFE:  # seldom, and it doubles the work
        hidden = scores if visible is None else np.where(visible, scores, scores.min())
        scores -= hidden.max(axis=-2, keepdims=True)
        scores.clip(-_SAFE, 0, out=scores)
    np.exp(scores, out=scores)
    if visible is not None:
        scores *= visible
    return scores.sum(axis=-2, keepdims=True) + 1e-37  # padding may see no key at all


def standardise(x: np.ndarray, eps: float) -> tuple[np.ndarray, np.ndarray]:
    """[tokens, width] with mean 0 and variance 1 for each token, and what each was multiplied by."""
    # Summed in runs, since one feature may be thousands of times the others, and would round them away.
    runs, width = (len(x), -1, math.gcd(x.shape[1], 32)), x.shape[1]
    y = x - np.float32(x.reshape(runs).sum(axis=2).sum(axis=1, keepdims=True, dtype=float) / width)
    squares = np.einsum("trw,trw->tr", y.reshape(runs), y.reshape(runs))
    scale = ((squares.sum(axis=1, keepdims=True, dtype=float) / width + eps) ** -0.5).astype(np.float32)
    y *= scale
    return y, scale


def _rope_tables(positions: np.ndarray, size: int, theta: float) -> tuple[np.ndarray, np.ndarray]:
    rates = 1 / np.float32(theta) ** (np.arange(0, size, 2, dtype=np.float32) / np.float32(size))
    angles = rates[:, None] * positions.astype(np.float32)[:, None, None, None]
    return np.cos(angles), np.concatenate([-np.sin(angles), np.sin(angles)], axis=2)


@lru_cache(32)
def _counting_tables(length: int, size: int, theta: float) -> tuple[np.ndarray, np.ndarray]:
    return _rope_tables(np.arange(length)[None], size, theta)


def rotate(x: np.ndarray, theta: float, positions: np.ndarray | None, turn: int = 1) -> np.ndarray:
    """Rotary positions on [rows, heads, length, size]. A `turn` of -1 undoes them."""
    rows, heads, length, size = x.shape
    if positions is None:
        cos, sin = _counting_tables(length, size, theta)
    else:
        cos, sin = _rope_tables(positions.reshape(rows, length), size, theta)
    halves = x.swapaxes(2, 3).reshape(rows, heads, 2, size // 2, length)
    y = halves * cos
    y += halves[:, :, ::-1] * (sin * turn)
    return y.reshape(rows, heads, size, length).swapaxes(2, 3)
