"""Float32 operations for MLX's Linux CPU build, where `exp`, `erf` and reductions run one value at a time.

Plain arithmetic there is vectorised and works in place, so these are chains of it. They need no compiler.
"""

from collections.abc import Callable
from functools import lru_cache

import mlx.core as mx
import numpy as np

from ...model.ops import GROUP, Matrix, Ops, Quantized, band

LOG2_E = 1.4426950408889634
_POWER = (-0.00132669704, 0.00967545975, -0.0555074262, 0.240221218, -0.693146949, 1.00000007)
_ROUND = 1.5 * 2**23 + 127  # a float this large is whole, and its low bits hold the biased exponent
# Twice the normal tail is 1 / (1 + polynomial)**16: Abramowitz and Stegun 26.2.19, highest power first.
_TAIL = (5.383e-6, 4.88906e-5, 3.80036e-5, 3.2776263e-3, 2.11410061e-2, 4.9867347e-2)
_HIDDEN = -1e4
_BLOCK = 200_000  # attention scores at a time
_SMALL = 4096  # below this many values, one slow operation beats a chain of fast ones


def decay(scores: mx.array) -> mx.array:
    """The unnormalised softmax, over axis -2, of scores that were multiplied by LOG2_E."""
    return falloff(scores.max(axis=-2, keepdims=True) - scores)


def falloff(u: mx.array) -> mx.array:
    """2**-u for u >= 0, within 2e-7: a whole power, built from its bits, times a polynomial in the rest."""
    u = mx.minimum(u, 80.0)
    whole = _ROUND - u
    rest = u + (whole - _ROUND)
    p = rest * _POWER[0]
    for coefficient in _POWER[1:-1]:
        p = (p + coefficient) * rest
    return (p + _POWER[-1]) * (whole.view(mx.uint32) * 2**23).view(mx.float32)


def tails(size: mx.array) -> mx.array:
    """The probability that a standard normal is further from zero than `size`, inverted."""
    u = size * _TAIL[0]
    for coefficient in _TAIL[1:]:
        u = (u + coefficient) * size
    return mx.square(mx.square(mx.square(mx.square(u + 1))))


@lru_cache(16)
def _rope_tables(length: int, size: int, theta: float, turn: int) -> tuple[np.ndarray, np.ndarray]:
    rates = 1 / np.float32(theta) ** (np.arange(0, size, 2, dtype=np.float32) / np.float32(size))
    angles = np.arange(length, dtype=np.float32)[:, None] * rates * turn
    return np.stack([np.cos(angles)] * 2, 1), np.stack([-np.sin(angles), np.sin(angles)], 1)


def rope_tables(length: int, size: int, theta: float, turn: int) -> list[np.ndarray]:
    """The rotary factors for a head's halves, as they are and swapped: [length, 2, size / 2]."""
    return [table[:length] for table in _rope_tables(1 << length.bit_length(), size, theta, turn)]


def unpacked(weight: Matrix, after: mx.array) -> mx.array:
    """Only float32 reaches the BLAS. 8-bit matrices are unpacked one at a time, each `after` its input."""
    if not isinstance(weight, Quantized):
        return weight
    values = mx.depends(weight.values, after).view(mx.uint8).reshape(*weight.scales.shape, GROUP)
    return (values.astype(mx.float32) * weight.scales[..., None] + weight.biases[..., None]).flatten(1)


def of_heads(x: mx.array, part: slice, heads: int, width: int) -> mx.array:
    """The columns of [tokens, some * width] that belong to `part` of the heads."""
    return x.reshape(len(x), -1, heads, width // heads)[:, :, part].flatten(1)


class CpuOps(Ops):
    def __init__(self) -> None:
        super().__init__(banded=True)

    def by_tokens(self, work: Callable[..., mx.array], *xs: mx.array) -> mx.array:
        """`work` treats each token alone, so the tokens may be shared out."""
        return work(*xs)

    def by_heads(self, work: Callable[..., mx.array], heads: int, width: int, *xs: mx.array) -> mx.array:
        """`work` treats each of the `heads` in `width` alone, so the heads may be shared out."""
        return work(*xs)

    def linear(self, x: mx.array, weight: Matrix, add: mx.array | None = None) -> mx.array:
        y = x @ unpacked(weight, x).T
        return y if add is None else y + add

    def norm(self, x: mx.array, weight: mx.array, bias: mx.array | None, eps: float) -> mx.array:
        if x.size < _SMALL:
            return super().norm(x, weight, bias, eps)
        mean = mx.array(np.full((x.shape[1], 1), 1 / x.shape[1], np.float32))
        x = x - x @ mean
        x = x * mx.rsqrt(mx.square(x) @ mean + eps) * weight
        return x if bias is None else x + bias

    def gelu(self, x: mx.array) -> mx.array:
        if x.size < _SMALL // 2:
            return super().gelu(x)
        size = mx.abs(x)
        return (x + (size - size / tails(size))) * 0.5

    def rope(self, x: mx.array, theta: float, positions: mx.array | None = None) -> mx.array:
        return self.rotate(x, theta) if positions is None else super().rope(x, theta, positions)

    def rotate(self, x: mx.array, theta: float, turn: int = 1) -> mx.array:
        """A `turn` of -1 undoes the rotation."""
        *_, length, size = x.shape
        cos, sin = map(mx.array, rope_tables(length, size, theta, turn))
        halves = mx.unflatten(x, -1, (2, size // 2))
        return (halves * cos + halves[..., ::-1, :] * sin).flatten(-2)

    def attend(
        self, q: mx.array, k: mx.array, v: mx.array, visible: mx.array | None, reach: int | None = None
    ) -> mx.array:
        """In blocks that fit the cache. A local layer's blocks skip the keys out of their reach."""
        count, heads, queries, size = q.shape
        keys = k.shape[2]
        if count * heads * queries * keys < 2 * _SMALL:
            return super().attend(q, k, v, visible, reach)
        reach = reach if reach is not None and keys > reach + 1 else None
        span = queries if queries <= 200 else 96 if reach else max(64, _BLOCK // (heads * keys))
        step = max(1, _BLOCK // (heads * span * (keys if reach is None else min(keys, span + 2 * reach))))
        hidden = None if visible is None else mx.where(visible.swapaxes(2, 3), 0.0, _HIDDEN)

        q, v = q * (LOG2_E * size**-0.5), self.compact(v)

        def block(some: slice, start: int) -> mx.array:
            end = min(start + span, queries)
            low, high = (0, keys) if reach is None else (max(0, start - reach), min(keys, end + reach))
            # [rows, heads, keys, queries]
            scores = k[some, :, low:high] @ q[some, :, start:end].swapaxes(2, 3)
            if reach is not None:
                scores = scores + mx.array(_far(end - start, high - low, start - low, reach))
            if hidden is not None:
                asking = slice(start, end) if hidden.shape[3] > 1 else slice(None)
                scores = scores + hidden[some, :, low:high, asking]
            return self.weigh(scores, v[some, :, low:high])

        strips = [
            _joined([block(slice(row, row + step), start) for start in range(0, queries, span)], 2)
            for row in range(0, count, step)
        ]
        return _joined(strips, 0)

    def compact(self, v: mx.array) -> mx.array:
        """Copied once, or each block's product would copy its part."""
        return mx.contiguous(v)

    def weigh(self, scores: mx.array, v: mx.array) -> mx.array:
        weights = decay(scores)
        return (weights.swapaxes(2, 3) @ v) * mx.reciprocal(weights.sum(axis=2))[..., None]


def _joined(parts: list[mx.array], axis: int) -> mx.array:
    return mx.concatenate(parts, axis) if len(parts) > 1 else parts[0]


@lru_cache(64)
def _far(queries: int, keys: int, offset: int, reach: int) -> np.ndarray:
    return np.ascontiguousarray(np.where(band(queries, keys, offset, reach).T, 0, _HIDDEN), np.float32)
