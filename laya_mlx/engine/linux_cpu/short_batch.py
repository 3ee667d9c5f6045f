"""The CPU's operations for a pass of few tokens, whose time goes into reading the weights.

States keep their shape, [tokens, width], but lie in memory feature by feature. Each core then takes a run
of a matrix's rows, and the results join end to end.
"""

from collections.abc import Callable
from functools import cache

import mlx.core as mx
import numpy as np

from ...model.ops import Matrix, Quantized
from ..packing import shares
from .ops import CpuOps, decay, of_heads, rope_tables, unpacked

PANEL_TOKENS = 100  # with more, a copy of the weights in the BLAS's own order pays for itself
_PANELS = (48, 32, 24, 16, 12, 8)
_SMALL_PRODUCT = 10**6  # multiplications
_FEWEST_WEIGHTS = 2**18


@cache
def _stream(thread: int) -> mx.Stream:
    return mx.new_stream(mx.cpu) if thread else mx.default_stream(mx.cpu)


def _height(matrix: Matrix) -> int:
    return len(matrix.values if isinstance(matrix, Quantized) else matrix)


class ShortBatchOps(CpuOps):
    def __init__(self, threads: int, panels: bool) -> None:
        """`panels` cuts products into ones so small that the BLAS reads the weights where they lie."""
        super().__init__()
        self.threads, self.panels = threads, panels

    def _product(self, weight: Matrix, columns: mx.array) -> mx.array:
        matrix = unpacked(weight, columns)
        if self.panels and columns.shape[1] <= PANEL_TOKENS:
            for panel in _PANELS:
                if len(matrix) % panel == 0 and panel * columns.size <= _SMALL_PRODUCT:
                    return (mx.unflatten(matrix, 0, (-1, panel)) @ columns[None]).flatten(0, 1)
        return matrix @ columns

    def _by_outputs(self, work: Callable[[slice], mx.array], outputs: int, inputs: int) -> mx.array:
        """These parts are too short to hand to threads, so they go to streams of one graph."""
        count = min(self.threads, outputs * inputs // _FEWEST_WEIGHTS)
        if count < 2:
            return work(slice(0, outputs))
        done = []
        for thread, part in enumerate(shares(outputs, count)):
            with mx.stream(_stream(thread)):
                done.append(work(part))
        return mx.concatenate(done)

    def linear(self, x: mx.array, weight: Matrix, add: mx.array | None = None) -> mx.array:
        columns = mx.contiguous(x.T)
        y = self._by_outputs(
            lambda part: self._product(self.rows(weight, part), columns), _height(weight), len(columns)
        )
        return (y if add is None else y + add.reshape(-1, len(y)).T).T

    def gated(self, x: mx.array, weight: Matrix) -> mx.array:
        columns, half = mx.contiguous(x.T), _height(weight) // 2

        def some(part: slice) -> mx.array:
            gates = self.rows(weight, slice(half + part.start, half + part.stop))
            return self.gelu(self._product(self.rows(weight, part), columns)) * self._product(gates, columns)

        return self._by_outputs(some, half, len(columns)).T

    def norm(self, x: mx.array, weight: mx.array, bias: mx.array | None, eps: float) -> mx.array:
        x = mx.contiguous(x.T)
        mean = mx.array(np.full((1, len(x)), 1 / len(x), np.float32))
        x = x - mean @ x
        x = x * mx.rsqrt(mean @ mx.square(x) + eps) * weight[:, None]
        return (x if bias is None else x + bias[:, None]).T

    def by_heads(self, work: Callable[..., mx.array], heads: int, width: int, *xs: mx.array) -> mx.array:
        """Rows are gathered into groups, so attention takes a copy that lies token by token."""

        def some(part: slice) -> mx.array:
            return work(*(mx.contiguous(of_heads(x, part, heads, width)) for x in xs)).T

        return self._by_outputs(some, heads, _FEWEST_WEIGHTS).T


class ShortRowOps(ShortBatchOps):
    """One row needs no gathering, so its attention too runs feature by feature."""

    def by_heads(self, work: Callable[..., mx.array], heads: int, width: int, *xs: mx.array) -> mx.array:
        return work(*xs)

    def rotate(self, x: mx.array, theta: float, turn: int = 1) -> mx.array:
        *_, length, size = x.shape
        cos, sin = (
            mx.array(table.transpose(1, 2, 0).copy()) for table in rope_tables(length, size, theta, turn)
        )
        halves = mx.unflatten(x.swapaxes(2, 3), 2, (2, size // 2))
        return (halves * cos + halves[:, :, ::-1] * sin).flatten(2, 3).swapaxes(2, 3)

    def compact(self, v: mx.array) -> mx.array:
        return v

    def weigh(self, scores: mx.array, v: mx.array) -> mx.array:
        weights = decay(scores)
        return (v.swapaxes(2, 3) @ weights * mx.reciprocal(weights.sum(axis=2, keepdims=True))).swapaxes(2, 3)
