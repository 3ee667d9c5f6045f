"""The model's operations for Linux, where MLX's CPU build has no vector instructions past SSE.

OpenBLAS multiplies the weights where MLX holds them, and NumPy does what lies between the products. States
have the model's shapes, [tokens, width], but lie in memory feature by feature. A core then takes a run of a
matrix's rows, reads only those weights, and its results join the others' end to end.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...checkpoint.temperatures import softmax
from ...model.batch import Layout
from ...model.ops import GROUP, Ops, Quantized
from ..packing import shares
from . import numerics, thread_pool
from .attention import Attention, blocks, cache_sized
from .blas import OpenBlas
from .products import in_runs, projection, run_length

_START = 10**7  # multiplications that take as long as waking a core for its part


class CpuOps(Ops):
    """For one pass, on `cores` of our own threads or on `blas_threads` of OpenBLAS's."""

    def __init__(self, blas: OpenBlas, cores: int = 1, blas_threads: int = 1) -> None:
        self.blas, self.cores, self.blas_threads, self.xp = blas, cores, blas_threads, np
        self._multiply = blas.multiply_together if blas_threads > 1 else blas.multiply
        self._plans: dict[Any, Any] = {}

    def add(self, a: Any, b: Any) -> Any:
        return np.add(a, b, order="F")

    def take(self, x: Any, indices: Any) -> Any:
        return x[indices]

    def rows(self, x: Any, part: slice) -> Any:
        return Quantized(*(array[part] for array in x)) if isinstance(x, Quantized) else x[part]

    def float32(self, x: Any) -> Any:
        return x

    def means(self, x: Any, layout: Layout) -> Any:
        lengths = layout.lengths
        sums = np.add.reduceat(x[: lengths.sum()], lengths.cumsum() - lengths)
        return sums / lengths.astype(np.float32)[:, None]

    def relu(self, x: Any) -> Any:
        return x.clip(0, np.inf)  # which, unlike `maximum`, is vectorised

    def gelu(self, x: Any) -> Any:
        return numerics.gelu(x)

    def softmax(self, x: Any) -> Any:
        return softmax(x)

    def norm(self, x: Any, weight: Any, bias: Any, eps: float) -> Any:
        y, _ = numerics.standardise(np.asfortranarray(x), eps)
        y *= weight
        return y if bias is None else np.add(y, bias, out=y)

    def linear(self, x: Any, weight: Any, add: Any = None) -> Any:
        def finish(part: slice, y: np.ndarray) -> None:
            if add is not None:
                y += add.T[part] if add.ndim == 2 else add[part, None]

        return self._project(x, weight, finish)

    def activated(self, x: Any, weight: Any, bias: Any) -> Any:
        def finish(part: slice, y: np.ndarray) -> None:
            y += bias[part, None]
            numerics.gelu(y, y)

        return self._project(x, weight, finish)

    def gated(self, x: Any, weight: Any, activation: str) -> Any:
        def finish(_: slice, y: np.ndarray, gate: np.ndarray) -> None:
            getattr(numerics, activation)(y, y)
            y *= gate

        return self._project(x, weight, finish, stacked=2)

    def _project(self, x: Any, weight: Any, finish: Callable[..., None], stacked: int = 1) -> np.ndarray:
        """Multiply by `stacked` matrices, and `finish` each part of the outputs while it is in the cache."""
        (tokens, inputs), small = x.shape, self.blas.small_kernels
        height = len(weight.values if isinstance(weight, Quantized) else weight) // stacked
        run = run_length(inputs, tokens) if small else tokens
        runs, out = in_runs(x.T, run), np.empty((height, tokens), np.float32)
        at_once = max(96, numerics.BLOCK // tokens // 48 * 48) if small and self.blas_threads == 1 else height

        def multiply(own: slice) -> None:
            for top in range(own.start, own.stop, at_once):
                part = slice(top, min(top + at_once, own.stop))
                plan = projection(part.stop - top, inputs, tokens, run, self.blas_threads, small)
                results = [out[part]] if stacked == 1 else [out[part], np.empty_like(out[part])]
                for index, y in enumerate(results):
                    matrix = self.rows(weight, slice(index * height + top, index * height + part.stop))
                    self._multiply(plan, _unpacked(matrix), runs, y)
                finish(part, *results)

        cores = min(self.cores, height, math.isqrt(out.size * stacked * inputs // _START) + 1)
        thread_pool.each(multiply, shares(height, cores))
        return out.T

    def self_attention(
        self, qkv: Any, layout: Layout, size: int, theta: float | None, reach: int | None
    ) -> Any:
        if theta and theta not in self._plans:
            own = [group.positions for group in layout.groups if group.positions is not None]
            positions = np.resize(np.concatenate(own), layout.size) if own else layout.places
            self._plans[theta] = numerics.rope_tables(positions, size, theta)
        q, k, v = qkv.T.reshape(3, -1, size, layout.size)
        return self._attend(q, k, v, (layout, layout, reach, True), self._plans.get(theta))

    def head_attention(self, q: Any, kv: Any, queries: Layout, keys: Layout, size: int) -> Any:
        k, v = kv.T.reshape(2, -1, size, keys.size)
        return self._attend(q.T.reshape(-1, size, queries.size), k, v, (queries, keys, None, False), None)

    def _attend(self, q: Any, k: Any, v: Any, pattern: tuple, rope: Any) -> Any:
        """On [heads, size, tokens], with the arguments of `blocks`. Every core takes as many heads."""
        heads, size, queries = q.shape
        cores = max(count for count in range(1, self.cores + 1) if heads % count == 0)
        if pattern not in self._plans:
            sizes = heads // cores, size, queries, k.shape[2]
            self._plans[pattern] = [Attention(some, *sizes) for some in cache_sized(blocks(*pattern))]
        out, totals = np.zeros(q.shape, np.float32), np.ones((heads, 1, queries), np.float32)

        def some(part: slice) -> None:
            asking, seen = (numerics.rotate(x[part], *rope) if rope else x[part] for x in (q, k))
            for plan in self._plans[pattern]:
                plan(self._multiply, asking, seen, v[part], out[part], totals[part])
            out[part] /= totals[part]

        thread_pool.each(some, shares(heads, cores))
        return out.reshape(-1, queries).T


def _unpacked(weight: Any) -> np.ndarray:
    """OpenBLAS takes only float32, so an 8-bit matrix is unpacked for each product."""
    if not isinstance(weight, Quantized):
        return weight
    packed, scales, biases = map(np.asarray, weight)
    values = packed.view(np.uint8).reshape(*scales.shape, GROUP) * scales[..., None]
    values += biases[..., None]
    return values
