"""Many small matrix products on NumPy arrays, in one call to OpenBLAS."""

import ctypes
from functools import lru_cache
from typing import Any

import numpy as np

RUN = 64  # tokens in a tile
ONE_RUN = 80  # up to this many tokens are not cut
_KERNEL_ROWS = 6  # that the AVX-512 kernel works on at once
_SMALL_PRODUCT = 10**6  # multiplications, up to which that kernel reads its matrices where they lie
_PANEL = 75_000  # weights that stay in a core's cache while every run of tokens meets them
_AS_IS, _TRANSPOSED = 111, 112  # CBLAS's names for how a matrix is read


def address(x: Any) -> int:
    """Of a contiguous array. This is three times as fast as `x.ctypes.data`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(x))


class Products:
    """A plan for products `out = scale * a @ b`, whose matrices are blocks of three float32 arrays.

    `sizes` gives their m, n and k; `starts` where their a, b and out begin, and `steps` how far apart
    the rows of each are, in values. Any of the nine may be an array; they broadcast to one entry a product.
    """

    def __init__(
        self, sizes: Any, starts: Any, steps: Any, scale: float = 1, transpose_a: bool = False
    ) -> None:
        columns = (_TRANSPOSED if transpose_a else _AS_IS, _AS_IS, *sizes, *steps, 1, *starts)
        table = np.empty((len(columns), *np.broadcast(*columns).shape), np.int64)
        for row, column in zip(table, columns, strict=True):
            row[...] = column
        table = table.reshape(len(columns), -1)
        self.count, self._starts = table.shape[1], 4 * table[-3:]
        self.multiplications = int(table[2:5].prod(axis=0).sum())
        self._numbers = table[:-3].astype(np.int32)
        # Only 0 is safe for the second, by which `out` is multiplied: OpenBLAS's batches crash on any other.
        self._scales = np.array([[scale], [0]], np.float32).repeat(self.count, axis=1)
        *shape, lda, ldb, ldc, ones, alpha, beta = (
            ctypes.c_void_p(address(array) + row * array.strides[0])
            for array in (self._numbers, self._scales)
            for row in range(len(array))
        )
        self._arguments = (*shape, alpha), lda, (ldb, beta), (ldc, self.count, ones)

    def run(self, sgemm_batch: Any, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
        places = self._starts + ((address(a),), (address(b),), (address(out),))
        at, step, pointer = address(places), 8 * self.count, ctypes.c_void_p
        first, lda, middle, last = self._arguments
        sgemm_batch(101, *first, pointer(at), lda, pointer(at + step), *middle, pointer(at + 2 * step), *last)


def run_length(inputs: int, tokens: int) -> int:
    """The tokens in one tile of a product with a matrix of `inputs` columns."""
    run = -(-tokens // 16) * 16 if tokens <= ONE_RUN else RUN
    return run if _KERNEL_ROWS * inputs * run <= _SMALL_PRODUCT else RUN // 2


def in_runs(x: np.ndarray, run: int) -> np.ndarray:
    """A copy of [inputs, tokens] as [runs, inputs, run], which starts at a cache line."""
    (inputs, tokens), whole = x.shape, x.shape[1] // run
    memory = np.empty(-(-tokens // run) * inputs * run + 16, np.float32)
    start = -address(memory) % 64 // 4
    runs = memory[start : start - 16].reshape(-1, inputs, run)
    if whole:
        runs[:whole] = x[:, : whole * run].reshape(inputs, whole, run).swapaxes(0, 1)
    if tokens % run:
        runs[-1, :, : tokens % run] = x[:, whole * run :]
    return runs


@lru_cache(256)
def projection(outputs: int, inputs: int, tokens: int, run: int, threads: int, small: bool) -> Products:
    """[outputs, inputs] weights times tokens `in_runs`, cut into tiles that `threads` share evenly.

    An ordinary product first copies the weights, which for a few tokens takes as long as multiplying them.
    `small` tiles are spared that.
    """
    most = max(1, _SMALL_PRODUCT // (inputs * run * _KERNEL_ROWS)) if small else outputs
    units = -(-outputs // _KERNEL_ROWS)
    count = min(units, -(-units // (most * threads)) * threads)
    edges = np.minimum(np.arange(count + 1) * units // count * _KERNEL_ROWS, outputs)
    tile, column = np.divmod(np.arange(count * -(-tokens // run)), -(-tokens // run))
    order = np.lexsort((column, edges[tile] * inputs // _PANEL))
    top, bottom, left = edges[tile[order]], edges[tile[order] + 1], column[order] * run
    sizes = bottom - top, np.minimum(run, tokens - left), inputs
    return Products(sizes, (top * inputs, left * inputs, top * tokens + left), (inputs, run, tokens))
