"""Share one pass among a CPU's cores, each on a single-threaded BLAS.

A lane takes whole rows where it can. Of one long row it takes some tokens or heads, and a short pass goes to
`brief`. Unlike the BLAS's own threads, lanes share the work between products too, and sleep while they
wait, so a busy machine slows them only in proportion.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import mlx.core as mx

from ...model.ops import Ops
from ..packing import shares
from . import thread_pool
from .ops import NARROW, CpuOps, of_heads
from .short_batch import PANEL_TOKENS, ShortBatchOps, ShortRowOps

T = TypeVar("T")
FEWEST_VALUES = 20_000  # of a state, for a lane to be worth waking
_FEWEST_TOKENS = 64  # below this, a lane would spend its time reading all the weights
_BRIEF = 256  # tokens


class ParallelOps(CpuOps):
    def __init__(self, count: int, panels: bool = False) -> None:
        super().__init__()
        self.count, self.panels = count, panels
        self._sharing = False  # what one lane has is not shared out again

    def fitted(self, lengths: Sequence[int], width: int) -> Ops:
        lanes, alone = 1 if self._sharing else self.count, len(lengths) == 1
        brief = sum(lengths) < _BRIEF if lanes > 1 else alone and self.panels and lengths[0] <= PANEL_TOKENS
        return (
            (ShortRowOps if alone else ShortBatchOps)(lanes, self.panels)
            if brief and width > NARROW
            else self
        )

    def _lanes_for(self, tokens: int) -> int:
        return 1 if self._sharing or tokens < _BRIEF else min(self.count, tokens // _FEWEST_TOKENS)

    def each(self, work: Callable[[Any], T], parts: Sequence[Any]) -> list[T]:
        """`work` on each of `parts`, a lane apiece."""
        self._sharing = len(parts) > 1
        try:
            return thread_pool.each(work, parts)
        finally:
            self._sharing = False

    def by_tokens(self, work: Callable[..., mx.array], *xs: mx.array) -> mx.array:
        if (count := self._lanes_for(len(xs[0]))) > 1:
            mx.eval(xs)
            parts = shares(len(xs[0]), count)
            return mx.concatenate(self.each(lambda part: work(*(x[part] for x in xs)), parts))
        done = work(*xs)
        if self._sharing:  # MLX bounds what all streams have queued, so a lane that runs ahead stalls others
            mx.eval(done)
        return done

    def by_heads(self, work: Callable[..., mx.array], heads: int, width: int, *xs: mx.array) -> mx.array:
        def some(part: slice) -> mx.array:
            return work(part.stop - part.start, *(of_heads(x, part, heads, width) for x in xs))

        if (count := min(heads, self._lanes_for(len(xs[-1])))) < 2:
            return work(heads, *xs)
        mx.eval(xs)
        return mx.concatenate(self.each(some, shares(heads, count)), axis=1)

    def weigh(self, scores: mx.array, v: mx.array) -> mx.array:
        weighed = super().weigh(scores, v)
        if self._sharing or scores.size > 8 * FEWEST_VALUES:  # one block at a time stays in cache
            mx.eval(weighed)
        return weighed
