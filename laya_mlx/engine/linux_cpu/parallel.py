"""Share one pass among a CPU's cores, each on a single-threaded BLAS.

A thread takes whole rows where it can. Of one long row it takes some tokens or heads, and a pass of few
tokens goes to `short_batch`. Unlike the BLAS's own threads, these share the work between products too, and
sleep while they wait, so a busy machine slows them only in proportion.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import mlx.core as mx
import numpy as np

from ...checkpoint.weights import Embeddings
from ...model.batch import Layout
from ...model.config import Config
from ...model.encoder import Weights
from ...model.heads import Model
from ...types import Ids, Row
from ..model_runner import Logits, ModelRunner
from ..packing import NARROW, balance, cpu_policy, shares
from . import thread_pool
from .blas import OpenBlas
from .ops import CpuOps, of_heads
from .short_batch import PANEL_TOKENS, ShortBatchOps, ShortRowOps

_FEWEST_VALUES = 20_000  # of a state, for a thread to be worth waking
_FEWEST_TOKENS = 64  # below this, a thread would spend its time reading all the weights
_SHORT_BATCH = 256  # tokens


class ParallelOps(CpuOps):
    def __init__(self, threads: int, panels: bool = False) -> None:
        super().__init__()
        self.threads, self.panels = threads, panels
        self._sharing = False  # what one thread has is not shared out again

    def for_pass(self, lengths: Sequence[int], width: int) -> CpuOps:
        threads, alone = 1 if self._sharing else self.threads, len(lengths) == 1
        if threads > 1:
            short = sum(lengths) < _SHORT_BATCH
        else:
            short = alone and self.panels and lengths[0] <= PANEL_TOKENS
        if short and width > NARROW:
            return (ShortRowOps if alone else ShortBatchOps)(threads, self.panels)
        return self

    def _threads_for(self, tokens: int) -> int:
        return 1 if self._sharing or tokens < _SHORT_BATCH else min(self.threads, tokens // _FEWEST_TOKENS)

    def each(self, work: Callable, parts: Sequence) -> list:
        """`work` on each of `parts`, a thread apiece."""
        self._sharing = len(parts) > 1
        try:
            return thread_pool.each(work, parts)
        finally:
            self._sharing = False

    def by_tokens(self, work: Callable[..., mx.array], *xs: mx.array) -> mx.array:
        if (count := self._threads_for(len(xs[0]))) > 1:
            mx.eval(xs)
            parts = shares(len(xs[0]), count)
            return mx.concatenate(self.each(lambda part: work(*(x[part] for x in xs)), parts))
        done = work(*xs)
        if self._sharing:  # MLX bounds what all streams have queued, so one that runs ahead stalls others
            mx.eval(done)
        return done

    def by_heads(self, work: Callable[..., mx.array], heads: int, width: int, *xs: mx.array) -> mx.array:
        def some(part: slice) -> mx.array:
            return work(*(of_heads(x, part, heads, width) for x in xs))

        if (count := min(heads, self._threads_for(len(xs[-1])))) < 2:
            return work(*xs)
        mx.eval(xs)
        return mx.concatenate(self.each(some, shares(heads, count)), axis=1)

    def weigh(self, scores: mx.array, v: mx.array) -> mx.array:
        weighed = super().weigh(scores, v)
        if self._sharing or scores.size > 8 * _FEWEST_VALUES:  # one block at a time stays in cache
            mx.eval(weighed)
        return weighed


class ParallelModel(Model):
    """Says which of the model's steps treat each token alone, and which each head."""

    ops: CpuOps

    def qkv(self, index: int, x: mx.array) -> mx.array:
        return self.ops.by_tokens(partial(super().qkv, index), x)

    def attention(self, index: int, qkv: mx.array, layout: Layout) -> mx.array:
        attention = partial(super().attention, index, layout=layout)
        return self.ops.by_heads(attention, self.config.heads, self.config.width, qkv)

    def mlp(self, index: int, x: mx.array, attended: mx.array) -> mx.array:
        return self.ops.by_tokens(partial(super().mlp, index), x, attended)

    def head_projection(self, name: str, part: slice, x: mx.array) -> mx.array:
        return self.ops.by_tokens(partial(super().head_projection, name, part), x)

    def head_attention(self, q: mx.array, kv: mx.array, queries: Layout, keys: Layout) -> mx.array:
        attention, width = partial(super().head_attention, queries=queries, keys=keys), self.config.width
        return self.ops.by_heads(attention, width // self.config.decision_head_size, width, q, kv)

    def head_mlp(self, name: str, x: mx.array, attended: mx.array) -> mx.array:
        return self.ops.by_tokens(partial(super().head_mlp, name), x, attended)


@dataclass(eq=False)
class ParallelRunner(ModelRunner):
    ops: ParallelOps
    blas: OpenBlas

    def evaluate(self, rows: Sequence[Row]) -> list[tuple[Sequence[Row], Logits]]:
        lengths = [len(row.ids) for row in rows]
        threads = min(self.ops.threads, 1 + sum(lengths) * self.model.config.width // _FEWEST_VALUES // 2)
        shards = [[rows[index] for index in shard] for shard in balance(lengths, threads)]
        with self.blas.single():
            return list(zip(shards, self.ops.each(self.graph, shards), strict=True))

    def summed_states(self, rows: Sequence[Ids]) -> np.ndarray:
        with self.blas.single():
            return super().summed_states(rows)

    def model_for(self, lengths: Sequence[int]) -> Model:
        return replace(self.model, ops=self.ops.for_pass(lengths, self.model.config.width))


def parallel_runner(config: Config, weights: Weights, embeddings: Embeddings, blas: OpenBlas) -> ModelRunner:
    ops = ParallelOps(blas.threads, blas.small_kernels)
    policy = cpu_policy(config.width, ops.threads)
    return ParallelRunner(ParallelModel(config, weights, ops), embeddings, policy, mx.float32, ops, blas)
