"""Rows as the model takes them: tokens end to end, and groups of rows for attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice, pairwise

import mlx.core as mx
import numpy as np

from ..types import Row
from .config import Config


class Sizes:
    """The sizes of a batch's arrays: just what its rows need, unless a device prefers fewer shapes."""

    def items(self, count: int) -> int:
        return count

    def group(self, rows: int, longest: int) -> tuple[int, int]:
        return rows, longest


EXACT = Sizes()


@dataclass
class Group:
    """Rows that share one attention call, padded to the longest by repeating a real item."""

    lengths: Sequence[int]
    shape: tuple[int, int]  # rows, longest
    take: slice | mx.array  # its items among the packed ones: a slice where there is no padding
    real: mx.array | None  # [rows, 1, 1, longest], where there is padding
    # Under the parallel option layout only:
    positions: mx.array | None = None  # [rows * longest]
    masks: dict[int | None, mx.array] | None = None  # [rows, 1, longest, longest], by a layer's reach

    def sight(self, reach: int | None) -> tuple[mx.array | None, int | None]:
        """The keys that an encoder layer may see, and the reach that is still to be applied to them."""
        return (self.masks[reach], None) if self.masks else (self.real, reach)


class Layout:
    """Where a batch's packed items stand in its groups of rows."""

    def __init__(self, groups: Sequence[Sequence[int]], sizes: Sizes = EXACT) -> None:
        """`groups` holds the lengths of each group's rows."""
        self.groups: list[Group] = []
        self.size = sizes.items(sum(map(sum, groups)))
        real, start = [], 0
        for lengths in groups:
            shape = rows, longest = sizes.group(len(lengths), max(lengths))
            counts, places = np.array(lengths)[:, None], np.arange(longest)
            seen: np.ndarray = places < counts
            if rows == len(lengths) and seen.all():
                self.groups.append(Group(lengths, shape, slice(start, start + seen.size), None))
            else:
                take = start + counts.cumsum()[:, None] - counts + np.minimum(places, counts - 1)
                visible = mx.array(_repeated(seen, rows)[:, None, None])
                self.groups.append(Group(lengths, shape, _indices(_repeated(take, rows).ravel()), visible))
            real += [seen.ravel(), np.zeros(rows * longest - seen.size, bool)]
            start += sum(lengths)
        kept = np.concatenate(real)
        whole = kept.all() and len(kept) == self.size
        lone_row = sum(map(len, groups)) == rows == 1
        if lone_row and len(kept) == self.size:  # it is padded where it lies
            self.groups[0].take, whole = slice(0, self.size), True
        self.real = None if whole else _indices(_repeated(np.flatnonzero(kept), self.size))


@dataclass
class Batch:
    ids: np.ndarray  # [tokens]
    qtypes: mx.array  # [tokens]
    tokens: Layout
    picks: mx.array  # the tokens that the heads read: each row's first, then its markers
    picked: Layout
    firsts: mx.array  # [rows]: each row's first token, among the picks
    slots: mx.array  # [rows, options]: each option's marker, among the picks
    used: mx.array  # [rows, options]
    even_log_p: mx.array  # [rows, 1]: an option's log-probability if all were equally likely
    option_share: mx.array  # [rows, 1]: the number of options, over 255

    @classmethod
    def of(cls, groups: Sequence[Sequence[Row]], config: Config, sizes: Sizes = EXACT) -> "Batch":
        rows = list(chain.from_iterable(groups))
        lengths = np.array([len(row.ids) for row in rows])
        options = np.array([len(row.markers) for row in rows])
        picks = np.fromiter(chain.from_iterable((0, *row.markers) for row in rows), np.int64)
        picks += np.repeat(lengths.cumsum() - lengths, options + 1)
        firsts = (options + 1).cumsum() - options - 1
        places = np.arange(max(2, options.max()))
        used: np.ndarray = places < options[:, None]
        counted = np.maximum(options, 2).astype(np.float32)[:, None]
        tokens = Layout([[len(row.ids) for row in group] for group in groups], sizes)
        picked = Layout([[len(row.markers) + 1 for row in group] for group in groups], sizes)
        ids = np.fromiter(chain.from_iterable(row.ids for row in rows), np.int32, lengths.sum())
        if config.parallel_options:
            for group, members in zip(tokens.groups, groups, strict=True):
                _lay_options_in_parallel(group, members, config.reach)
        return cls(
            ids=_repeated(ids, tokens.size),
            qtypes=_indices(_repeated(np.repeat([row.qtype for row in rows], lengths), tokens.size)),
            tokens=tokens,
            picks=_indices(_repeated(picks, picked.size)),
            picked=picked,
            firsts=_indices(firsts),
            slots=_indices(firsts[:, None] + used * (places + 1)),
            used=mx.array(used),
            even_log_p=mx.array(-np.log(counted)),
            option_share=mx.array(counted / 255),
        )


def _repeated(values: np.ndarray, size: int) -> np.ndarray:
    """Filled up to `size` by starting again. Nothing reads what comes of the repeats."""
    return values if len(values) == size else np.resize(values, (size, *values.shape[1:]))


def _indices(values: np.ndarray) -> mx.array:
    return mx.array(values.astype(np.uint32))


def _lay_options_in_parallel(group: Group, rows: Sequence[Row], reach: int) -> None:
    """Every option starts at one position and sees no other, so their order cannot matter."""
    rows = list(islice(cycle(rows), group.shape[0]))
    positions, owners = np.zeros(group.shape, np.int16), np.zeros(group.shape, np.int16)  # owner 0: all
    for (ids, markers, *_), position, owner in zip(rows, positions, owners, strict=True):
        first = markers[0]
        # The separator that opens the options also closes them, unless the row was cut there.
        end = (*ids, ids[first - 1]).index(ids[first - 1], markers[-1])
        position[:first] = np.arange(first)
        for number, (start, stop) in enumerate(pairwise((*markers, end)), 1):
            position[start:stop], owner[start:stop] = np.arange(first, first + stop - start), number
        position[end : len(ids)] = position.max() + 1 + np.arange(len(ids) - end)
    asking, seen = owners[:, None, :, None], owners[:, None, None, :]
    real = np.arange(group.shape[1]) < np.array([len(row.ids) for row in rows])[:, None, None, None]
    visible = ((asking == seen) | (asking == 0) | (seen == 0)) & real
    near = np.abs(positions[:, None, :, None] - positions[:, None, None, :]) <= reach
    group.positions = mx.array(positions.ravel().astype(np.int32))
    group.masks = {None: mx.array(visible), reach: mx.array(visible & near)}
