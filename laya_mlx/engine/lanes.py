"""Share one pass among a CPU's cores, each on a single-threaded BLAS.

A lane takes whole rows where it can, and otherwise some tokens or heads of each layer. Unlike the BLAS's own
threads, lanes share the work between products too, and sleep while they wait, so a busy machine slows them
only in proportion.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import mlx.core as mx

from ..model.ops import Matrix, height, rows
from . import crew
from .cpu import CpuOps

T = TypeVar("T")
FEWEST_VALUES = 20_000  # of a state, for a lane to be worth waking
_FEWEST_TOKENS = 48  # below this a lane spends its time reading weights, so it takes a share of those instead


class Lanes(CpuOps):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        self._sharing = False

    def each(self, work: Callable[[Any], T], parts: Sequence[Any]) -> list[T]:
        """`work` on each of `parts`, a lane apiece. What one lane has is not shared out again."""
        self._sharing = len(parts) > 1
        try:
            return crew.each(work, parts)
        finally:
            self._sharing = False

    def _share(
        self, work: Callable[[slice], mx.array], size: int, most: int, axis: int, *xs: mx.array
    ) -> Any:
        """`work` on near-equal parts of `size`, or None where fewer than two lanes would take part."""
        count = min(self.count, size, most)
        if count < 2 or self._sharing:
            return None
        mx.eval(xs)
        parts = [slice(size * lane // count, size * (lane + 1) // count) for lane in range(count)]
        return mx.concatenate(self.each(work, parts), axis=axis)

    def _paced(self, x: mx.array) -> mx.array:
        """MLX bounds the work queued on all streams together, so a lane that runs ahead stalls the others."""
        if self._sharing:
            mx.eval(x)
        return x

    def by_tokens(self, work: Callable[..., mx.array], *xs: mx.array) -> mx.array:
        tokens, width = xs[0].shape
        most = 1 if width > 256 and tokens < _FEWEST_TOKENS * self.count else xs[0].size // FEWEST_VALUES
        shared = self._share(lambda part: work(*(x[part] for x in xs)), tokens, most, 0, *xs)
        return self._paced(work(*xs)) if shared is None else shared

    def by_heads(self, work: Callable[..., mx.array], heads: int, width: int, *xs: mx.array) -> mx.array:
        def some(part: slice) -> mx.array:
            own = (x.reshape(len(x), -1, heads, width // heads)[:, :, part].flatten(1) for x in xs)
            return work(part.stop - part.start, *own)

        shared = self._share(some, heads, len(xs[-1]) * width // FEWEST_VALUES, 1, *xs)
        return work(heads, *xs) if shared is None else shared

    def weigh(self, scores: mx.array, v: mx.array) -> mx.array:
        weighed = super().weigh(scores, v)
        if self._sharing or scores.size > 4 * FEWEST_VALUES:  # one block at a time stays in cache
            mx.eval(weighed)
        return weighed

    def _by_outputs(self, work: Callable[[slice], mx.array], outputs: int, x: mx.array, weight: Any) -> Any:
        return self._share(work, outputs, outputs * x.shape[1] // 2**18, 1, x, weight)

    def linear(self, x: mx.array, weight: Matrix, add: mx.array | None = None) -> mx.array:
        alone = super().linear
        if (
            shared := self._by_outputs(lambda part: alone(x, rows(weight, part)), height(weight), x, weight)
        ) is None:
            return alone(x, weight, add)
        return shared if add is None else shared + add

    def gated(self, x: mx.array, weight: Matrix) -> mx.array:
        half = height(weight) // 2

        def some(part: slice) -> mx.array:
            gates = rows(weight, slice(half + part.start, half + part.stop))
            return self.gelu(self.linear(x, rows(weight, part))) * self.linear(x, gates)

        shared = self._by_outputs(some, half, x, weight)
        return some(slice(0, half)) if shared is None else shared
