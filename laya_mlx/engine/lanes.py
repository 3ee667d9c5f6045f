"""Share one pass among a CPU's cores, each on a single-threaded BLAS.

A lane takes whole rows where it can. Of one long row it takes some tokens or heads, and of a short one some
of each matrix. Unlike the BLAS's own threads, lanes share the work between products too, and sleep while they
wait, so a busy machine slows them only in proportion.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import mlx.core as mx

from ..model.ops import Matrix, height, rows
from . import crew
from .cpu import CpuOps

T = TypeVar("T")
FEWEST_VALUES = 20_000  # of a state, for a lane to be worth waking
_FEWEST_TOKENS = 128  # below this, a lane would spend its time reading all the weights
_FEWEST_WEIGHTS = 2**18


@cache
def _stream(lane: int) -> mx.Stream:
    return mx.new_stream(mx.cpu) if lane else mx.default_stream(mx.cpu)


def _parts(size: int, count: int) -> list[slice]:
    return [slice(size * lane // count, size * (lane + 1) // count) for lane in range(count)]


class Lanes(CpuOps):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        self._sharing = False  # what one lane has is not shared out again

    def each(self, work: Callable[[Any], T], parts: Sequence[Any]) -> list[T]:
        """`work` on each of `parts`, a lane apiece."""
        self._sharing = len(parts) > 1
        try:
            return crew.each(work, parts)
        finally:
            self._sharing = False

    def by_tokens(self, work: Callable[..., mx.array], *xs: mx.array) -> mx.array:
        if not self._sharing and self.count > 1 and len(xs[0]) >= _FEWEST_TOKENS * self.count:
            mx.eval(xs)
            parts = _parts(len(xs[0]), self.count)
            return mx.concatenate(self.each(lambda part: work(*(x[part] for x in xs)), parts))
        done = work(*xs)
        if self._sharing:  # MLX bounds what all streams have queued, so a lane that runs ahead stalls others
            mx.eval(done)
        return done

    def by_heads(self, work: Callable[..., mx.array], heads: int, width: int, *xs: mx.array) -> mx.array:
        def some(part: slice) -> mx.array:
            own = (x.reshape(len(x), -1, heads, width // heads)[:, :, part].flatten(1) for x in xs)
            return work(part.stop - part.start, *own)

        if self._sharing or (count := min(self.count, heads, len(xs[-1]) // _FEWEST_TOKENS)) < 2:
            return work(heads, *xs)
        mx.eval(xs)
        return mx.concatenate(self.each(some, _parts(heads, count)), axis=1)

    def weigh(self, scores: mx.array, v: mx.array) -> mx.array:
        weighed = super().weigh(scores, v)
        if self._sharing or scores.size > 8 * FEWEST_VALUES:  # one block at a time stays in cache
            mx.eval(weighed)
        return weighed

    def _by_outputs(self, work: Callable[[slice], mx.array], outputs: int, inputs: int) -> mx.array:
        """These parts are too brief to hand to threads, so they go to streams of one graph."""
        count = 1 if self._sharing else min(self.count, outputs * inputs // _FEWEST_WEIGHTS)
        if count < 2:
            return work(slice(0, outputs))
        done = []
        for lane, part in enumerate(_parts(outputs, count)):
            with mx.stream(_stream(lane)):
                done.append(work(part))
        return mx.concatenate(done, axis=1)

    def linear(self, x: mx.array, weight: Matrix, add: mx.array | None = None) -> mx.array:
        alone = super().linear
        y = self._by_outputs(lambda part: alone(x, rows(weight, part)), height(weight), x.shape[1])
        return y if add is None else y + add

    def gated(self, x: mx.array, weight: Matrix) -> mx.array:
        alone, half = super().linear, height(weight) // 2

        def some(part: slice) -> mx.array:
            gates = rows(weight, slice(half + part.start, half + part.stop))
            return self.gelu(alone(x, rows(weight, part))) * alone(x, gates)

        return self._by_outputs(some, half, x.shape[1])
