"""The model's operations for MLX's Linux CPU build, whose wheel has no vector instructions past SSE.

MLX multiplies, through OpenBLAS, and NumPy does what lies between the products. States are NumPy arrays of
the model's shapes that lie in memory feature by feature. A core then takes a run of a matrix's rows, reads
only those weights, and its results join the others' end to end.
"""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import product
from typing import Any

import mlx.core as mx
import numpy as np

from ...checkpoint.temperatures import softmax
from ...model.batch import Layout
from ...model.ops import GROUP, Matrix, Ops, Quantized, band
from ..packing import shares
from . import numerics, thread_pool

RUN = 32  # tokens in a tile
FEW_TOKENS = 80  # up to this many may be one tile
TILED_TOKENS = 256  # with more, a copy of the weights in the BLAS's own order pays for itself
TILE_OUTPUTS = (24, 12, 32, 16, 8)  # the fastest first
_SMALL_PRODUCT = 10**6  # multiplications, up to which OpenBLAS's AVX-512 kernels make no such copy
_START = 3 * 10**6  # multiplications that take as long as starting a core on its part
_READ = 24  # tokens whose multiplications take as long as reading the weights from memory
_BLOCK = 160_000  # values that are worked on at a time, so that they stay in a core's cache


class CpuOps(Ops):
    def __init__(self, cores: int = 1, tiles: bool = False) -> None:
        """`tiles` cuts products so small that the BLAS reads the weights where they lie."""
        super().__init__()
        self.cores, self.tiles = cores, tiles
        self.xp = np

    def add(self, a: Any, b: Any) -> Any:
        return np.add(a, b, order="F")

    def take(self, x: Any, indices: Any) -> Any:
        return np.asarray(x)[np.asarray(indices)]

    def float32(self, x: Any) -> Any:
        return x

    def means(self, x: Any, layout: Layout) -> Any:
        lengths = layout.lengths
        sums = np.add.reduceat(x[: lengths.sum()], lengths.cumsum() - lengths)
        return sums / lengths.astype(np.float32)[:, None]

    def softmax(self, x: Any) -> Any:
        return softmax(x)

    def relu(self, x: Any) -> Any:
        return np.maximum(x, 0)

    def gelu(self, x: Any) -> Any:
        return numerics.gelu(x)

    def norm(self, x: Any, weight: Any, bias: Any, eps: float) -> Any:
        y, _ = numerics.standardise(np.asfortranarray(x), eps)
        y *= np.asarray(weight)
        return y if bias is None else np.add(y, np.asarray(bias), out=y)

    def linear(self, x: Any, weight: Matrix, add: Any = None) -> Any:
        out = np.empty((_height(weight), len(x)), np.float32)
        residual = add is not None and add.ndim == 2

        def finish(part: slice, y: np.ndarray) -> None:
            if residual:
                np.add(y, _tiled(add.T[part], y), out=_tiled(out[part], y))
            else:
                _tiled(out[part], y)[:] = y

        self._products(x, weight, 1, finish)
        return out.T if residual or add is None else np.add(out.T, np.asarray(add), out=out.T)

    def gated(self, x: Any, weight: Matrix, activation: str) -> Any:
        out = np.empty((_height(weight) // 2, len(x)), np.float32)

        def finish(part: slice, a: np.ndarray, b: np.ndarray) -> None:
            for some in shares(len(a), 1 + 2 * a.size // _BLOCK):
                np.multiply(getattr(numerics, activation)(a[some]), b[some], out=_tiled(out[part], a)[some])

        self._products(x, weight, 2, finish)
        return out.T

    def _products(self, x: Any, weight: Matrix, stacked: int, finish: Callable[..., None]) -> None:
        """Give `finish` each core's part of the outputs of each of `stacked` matrices, in tiles."""
        mx.eval(weight)  # it may be a slice, which another thread cannot finish
        (tokens, inputs), height = x.shape, _height(weight) // stacked
        outputs, run = self._tile(height, tokens, inputs)
        columns = to_mlx(np.asarray(x).T.reshape(1, inputs, -1, run).swapaxes(1, 2))

        def multiply(tiles: slice) -> None:
            start, stop, products = tiles.start * outputs, tiles.stop * outputs, []
            for at in range(0, stacked * height, height):
                matrix = _unpacked(self.rows(weight, slice(at + start, at + stop)))
                y = (
                    matrix.reshape(-1, 1, outputs, inputs) @ columns
                    if outputs > 1
                    else matrix @ columns[0, 0]
                )
                products.append(y.reshape(-1, tokens // run, outputs, run))
            finish(slice(start, stop), *_computed(products))

        self._share(multiply, height // outputs, height * stacked * inputs * (tokens + _READ))

    def _share(self, work: Callable[[slice], None], items: int, multiplications: int) -> None:
        """Cores start one after another, so the best number grows as the root of the work."""
        cores = max(1, min(self.cores, items, math.isqrt(multiplications // _START)))
        thread_pool.each(work, shares(items, cores))

    def _tile(self, height: int, tokens: int, inputs: int) -> tuple[int, int]:
        """The outputs and the tokens of each product. One output stands for a single, whole product."""
        run = tokens if tokens % RUN else RUN
        for outputs in TILE_OUTPUTS if self.tiles and run <= FEW_TOKENS and tokens <= TILED_TOKENS else ():
            fits = height % outputs == 0 and outputs * inputs * run <= _SMALL_PRODUCT
            if fits and (outputs == TILE_OUTPUTS[0] or tokens <= FEW_TOKENS):
                return outputs, run
        return 1, tokens

    def to_groups(self, x: Any, layout: Layout, head_size: int) -> list[Any]:
        grouped, start = [], 0
        for group in layout.groups:
            if len(group.lengths) == 1:
                padded = x[start : (start := start + group.shape[1])].T[None]
            else:
                padded = np.zeros((group.shape[0], x.shape[1], group.shape[1]), np.float32)
                for row, length in zip(padded, group.lengths, strict=True):
                    row[:, :length] = x[start : (start := start + length)].T
            grouped.append(padded.reshape(len(padded), -1, head_size, group.shape[1]).swapaxes(2, 3))
        return grouped

    def from_groups(self, grouped: Iterable[Any], layout: Layout) -> Any:
        rows = [
            row.swapaxes(1, 2).reshape(-1, group.shape[1])[:, :length]
            for group, x in zip(layout.groups, grouped, strict=True)
            for row, length in zip(x, group.lengths, strict=True)
        ]
        filler = np.zeros((len(rows[0]), layout.size - sum(row.shape[1] for row in rows)), np.float32)
        return np.concatenate([*rows, filler], axis=1).T

    def split_heads(self, x: Any, first: int, second: int) -> list[Any]:
        cut = x.shape[1] * first // (first + second)
        return [x[:, :cut], x[:, cut:]]

    def rope(self, x: Any, theta: float, positions: Any = None) -> Any:
        return numerics.rotate(x, theta, None if positions is None else np.asarray(positions))

    def attend(self, q: Any, k: Any, v: Any, visible: Any, reach: int | None = None) -> Any:
        """In blocks that fit the cache. A local layer's blocks skip the keys out of their reach."""
        (rows, heads, queries, size), keys = q.shape, k.shape[2]
        reach = reach if reach is not None and keys > reach + 1 else None
        span = min(queries, 64 if reach and keys > 192 else max(64, _BLOCK // keys))
        at_once = max(1, _BLOCK // (span * (keys if reach is None else min(keys, span + 2 * reach))))
        real = None if visible is None else np.asarray(visible).swapaxes(2, 3).astype(np.float32)
        q, k, v = (x.swapaxes(2, 3) for x in (q, k, v))  # as they lie: [rows, heads, size, length]
        out = np.empty(q.shape, np.float32)

        def block(row: slice, head: slice, asking: slice) -> None:
            seen = (
                slice(0, keys) if reach is None else slice(max(0, asking.start - reach), asking.stop + reach)
            )
            scaled = mx.array(q[row, head, :, asking] * size**-0.5)
            weights = mx.matmul(to_mlx(k[row, head, :, seen]).swapaxes(2, 3), scaled)
            [scores] = _computed([weights])
            sight = None if reach is None else _near(*scores.shape[2:], asking.start - seen.start, reach)
            if real is not None:
                own = real[row, :, seen, asking if real.shape[3] > 1 else slice(None)]
                sight = own if sight is None else own * sight
            totals = numerics.exponentiate(scores, sight)  # in the memory of `weights`
            [mixed] = _computed([mx.matmul(to_mlx(v[row, head, :, seen]), weights)])
            np.divide(mixed, totals, out=out[row, head, :, asking])

        def some(part: slice) -> None:
            count = part.stop - part.start
            for row, head, asking in product(
                shares(rows, -(-rows // max(1, at_once // count))),
                shares(count, -(-count // at_once)),
                shares(queries, -(-queries // span)),
            ):
                block(row, slice(part.start + head.start, part.start + head.stop), asking)

        self._share(some, heads, 2 * q.size * keys)
        return out.swapaxes(2, 3)


def to_mlx(x: np.ndarray) -> mx.array:
    """A copy. The other way, `np.asarray` shares an MLX array's memory."""
    return mx.array(np.ascontiguousarray(x))


def _tiled(x: np.ndarray, like: np.ndarray) -> np.ndarray:
    """[outputs, tokens], seen as [tiles down, tiles across, outputs, tokens]."""
    return x.reshape(like.swapaxes(1, 2).shape).swapaxes(1, 2)


def _computed(arrays: list[mx.array]) -> list[np.ndarray]:
    mx.eval(arrays)
    return list(map(np.asarray, arrays))


def _height(matrix: Matrix) -> int:
    return len(matrix.values if isinstance(matrix, Quantized) else matrix)


def _unpacked(weight: Matrix) -> mx.array:
    """Only float32 reaches the BLAS, so an 8-bit matrix is unpacked for each product."""
    if not isinstance(weight, Quantized):
        return weight
    mx.eval(weight)
    scales, biases = (np.asarray(x)[..., None] for x in weight[1:])
    values = np.asarray(weight.values).view(np.uint8).reshape(*scales.shape[:2], GROUP) * scales
    values += biases
    return mx.array(values.reshape(len(values), -1))


@lru_cache(64)
def _near(keys: int, queries: int, offset: int, reach: int) -> np.ndarray:
    return np.ascontiguousarray(band(queries, keys, offset, reach).T, np.float32)
