"""Attention within rows of any lengths, with no padding, in a few calls to OpenBLAS and NumPy."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...model.batch import Layout
from ...model.ops import band
from . import numerics
from .products import RUN, Products

Multiply = Callable[[Products, np.ndarray, np.ndarray, np.ndarray], None]


class Block(NamedTuple):
    """Some queries of one row, and the keys in their reach, as places among the packed tokens."""

    query: int
    queries: int
    key: int
    keys: int
    visible: np.ndarray | None  # [keys, queries]


def blocks(queries: Layout, keys: Layout, reach: int | None, masked: bool) -> Iterator[Block]:
    """A long row's queries come in runs, so that a local layer skips the keys out of their reach."""
    query = key = 0
    for asking, group in zip(queries.groups, keys.groups, strict=True):
        masks, near = group.mask(reach) if masked else (None, None)
        for row, (count, length) in enumerate(zip(asking.lengths, group.lengths, strict=True)):
            far = near is None or length <= near + 1
            each_way = near or 0
            span = max(2 * RUN, numerics.BLOCK // length // RUN * RUN) if far or length <= 2 * RUN else RUN
            for first in range(0, count, span):
                last = min(first + span, count)
                start, stop = (0, length) if far else (max(0, first - each_way), min(length, last + each_way))
                visible: Any = None if far else band(stop - start, last - first, start - first, each_way)
                if masks is not None:
                    visible = masks[row, 0, first:last].T
                yield Block(query + first, last - first, key + start, stop - start, visible)
            query, key = query + count, key + length


def cache_sized(every: Iterator[Block]) -> Iterator[list[Block]]:
    some: list[Block] = []
    size = 0
    for block in every:
        if some and size + block.keys * block.queries > numerics.BLOCK:
            yield some
            some, size = [], 0
        some.append(block)
        size += block.keys * block.queries
    yield some


class Attention:
    """A plan for some blocks, whose scores lie end to end. Every layer of a pass reuses it."""

    def __init__(self, some: list[Block], heads: int, size: int, queries: int, keys: int) -> None:
        """`queries` and `keys` count all the packed ones."""
        query, asked, key, seen = np.array([block[:4] for block in some]).T
        self.blocks, self.ends = some, (asked * seen).cumsum()
        total, self.ones = self.ends[-1], np.ones(seen.max(), np.float32)
        self.heads = max(
            n for n in range(1, heads + 1) if n == 1 or (heads % n == 0 and n * total <= numerics.BLOCK)
        )
        head = np.arange(self.heads)[:, None]
        scores = head * total + self.ends - asked * seen
        q, k = head * size * queries + query, head * size * keys + key
        self.score = Products((seen, asked, size), (k, q, scores), (keys, queries, asked), size**-0.5, True)
        self.mix = Products((size, asked, seen), (k, scores, q), (keys, asked, queries))
        self.add_up = Products((1, asked, seen), (0, scores, head * queries + query), (seen, asked, queries))
        self.visible = None
        if any(block.visible is not None for block in some):
            masks = [np.ones(b.keys * b.queries) if b.visible is None else b.visible.ravel() for b in some]
            self.visible = np.concatenate(masks, dtype=np.float32)

    def __call__(
        self,
        multiply: Multiply,
        q: np.ndarray,
        k: np.ndarray,
        v: np.ndarray,
        out: np.ndarray,
        totals: np.ndarray,
    ) -> None:
        """Each is [heads, size, tokens]. `out` is still to be divided by `totals`, [heads, 1, tokens]."""
        scores = np.empty((self.heads, self.ends[-1]), np.float32)
        for head in range(0, len(q), self.heads):
            multiply(self.score, k[head], q[head], scores)
            if not numerics.is_safe(scores):
                for block, end in zip(self.blocks, self.ends, strict=True):
                    own = scores[:, end - block.keys * block.queries : end]
                    numerics.make_safe(own.reshape(-1, block.keys, block.queries), block.visible)
            np.exp(scores, out=scores)
            if self.visible is not None:
                scores *= self.visible
            multiply(self.add_up, self.ones, scores, totals[head])
            multiply(self.mix, v[head], scores, out[head])
