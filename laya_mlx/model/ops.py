"""The few operations that the model is written in, as stock MLX. A device may have faster ones."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import mlx.core as mx
import numpy as np


class Quantized(NamedTuple):
    """A matrix in 8 bits, with a scale and a bias for each run of `GROUP` values."""

    values: mx.array
    scales: mx.array
    biases: mx.array

    def rows(self, part: slice) -> "Quantized":
        return Quantized(*(array[part] for array in self))


GROUP = 64
Matrix = mx.array | Quantized


def rows(matrix: Matrix, part: slice) -> Matrix:
    return matrix.rows(part) if isinstance(matrix, Quantized) else matrix[part]


def height(matrix: Matrix) -> int:
    return len(matrix.values if isinstance(matrix, Quantized) else matrix)


@lru_cache(64)
def band(queries: int, keys: int, offset: int, reach: int) -> np.ndarray:
    """Which keys each query sees, when query 0 stands at key `offset`."""
    return np.abs(np.arange(queries)[:, None] + offset - np.arange(keys)) <= reach


def _gelu(x: mx.array) -> mx.array:
    return x * (0.5 + 0.5 * mx.erf(x * math.sqrt(0.5)))


def _gate(a: mx.array, b: mx.array) -> mx.array:
    return _gelu(a) * b


class Ops:
    def __init__(self, fuse: bool = False, banded: bool = False) -> None:
        """`fuse` compiles the activation into one kernel. `banded` spells a local window out as a mask."""
        self._gate = mx.compile(_gate, shapeless=True) if fuse else _gate
        self.banded = banded

    def fitted(self, lengths: Sequence[int], width: int) -> "Ops":
        """The operations for one pass over rows of these lengths."""
        return self

    def by_tokens(self, work: Callable[..., mx.array], *xs: mx.array) -> mx.array:
        """`work` treats each token alone, so a device may share the tokens out."""
        return work(*xs)

    def by_heads(self, work: Callable[..., mx.array], heads: int, width: int, *xs: mx.array) -> mx.array:
        """`work` treats each of the `heads` in `width` alone, so a device may share the heads out."""
        return work(heads, *xs)

    def linear(self, x: mx.array, weight: Matrix, add: mx.array | None = None) -> mx.array:
        """x @ weight.T + add, where `add` is a bias or the residual stream."""
        if isinstance(weight, Quantized):
            y = mx.quantized_matmul(x, *weight, group_size=GROUP, bits=8)
            return y if add is None else y + add
        return x @ weight.T if add is None else mx.addmm(add, x, weight.T)

    def norm(self, x: mx.array, weight: mx.array, bias: mx.array | None, eps: float) -> mx.array:
        return mx.fast.layer_norm(x, weight, bias, eps)

    def gelu(self, x: mx.array) -> mx.array:
        return _gelu(x)

    def gated(self, x: mx.array, weight: Matrix) -> mx.array:
        """GELU of the projection's first half, times its second."""
        return self._gate(*mx.split(self.linear(x, weight), 2, axis=-1))

    def rope(self, x: mx.array, theta: float) -> mx.array:
        return mx.fast.rope(x, x.shape[-1], traditional=False, base=theta, scale=1.0, offset=0)

    def attend(
        self, q: mx.array, k: mx.array, v: mx.array, visible: mx.array | None, reach: int | None = None
    ) -> mx.array:
        """Attention on [rows, heads, length, size], over `visible` keys no further than `reach` away."""
        length, window = k.shape[2], -1
        if reach is not None and length > reach + 1:
            if self.banded:
                near = mx.array(band(length, length, 0, reach))
                visible = near if visible is None else visible & near
            else:
                window = reach + 1
        scale = q.shape[-1] ** -0.5
        return mx.fast.scaled_dot_product_attention(q, k, v, scale=scale, mask=visible, window_size=window)
