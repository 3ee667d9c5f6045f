"""Rows as the model takes them: tokens end to end, and groups of rows for attention."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import mlx.core as mx
import numpy as np

from ..types import Row


class Layout:
    """Moves between packed items, [items, width], and groups of rows, [rows, longest, width] each.

    A group whose rows are of one length is a reshape. Any other is padded by repeating a real item.
    """

    def __init__(self, groups: Sequence[Sequence[int]]) -> None:
        self.shapes = [(len(lengths), max(lengths)) for lengths in groups]
        self.takes: list[slice | mx.array] = []
        self.visible: list[mx.array | None] = []  # [rows, 1, 1, longest], where there is padding
        real, start = [], 0
        for lengths in groups:
            counts = np.array(lengths)[:, None]
            places = np.arange(counts.max())
            seen: np.ndarray = places < counts
            if seen.all():
                self.takes.append(slice(start, start + seen.size))
                self.visible.append(None)
            else:
                firsts = start + counts.cumsum()[:, None] - counts
                self.takes.append(
                    mx.array((firsts + np.minimum(places, counts - 1)).ravel().astype(np.uint32))
                )
                self.visible.append(mx.array(seen[:, None, None]))
            real.append(seen.ravel())
            start += sum(lengths)
        kept = np.concatenate(real)
        self.real = None if kept.all() else mx.array(np.flatnonzero(kept).astype(np.uint32))

    def split(self, x: mx.array, heads: int, parts: int = 1) -> list[mx.array]:
        """[items, parts * width] to, for each group, [rows, parts * heads, longest, width / heads]."""
        return [
            x[take].reshape(*shape, parts * heads, -1).transpose(0, 2, 1, 3)
            for take, shape in zip(self.takes, self.shapes, strict=True)
        ]

    def join(self, groups: Iterable[mx.array]) -> mx.array:
        flat = [x.transpose(0, 2, 1, 3).reshape(-1, x.shape[1] * x.shape[3]) for x in groups]
        x = mx.concatenate(flat) if len(flat) > 1 else flat[0]
        return x if self.real is None else x[self.real]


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

    @classmethod
    def of(cls, groups: Sequence[Sequence[Row]]) -> "Batch":
        rows = list(chain.from_iterable(groups))
        lengths = np.array([len(row.ids) for row in rows])
        options = np.array([len(row.markers) for row in rows])
        picks = np.fromiter(chain.from_iterable((0, *row.markers) for row in rows), np.int64)
        picks += np.repeat(lengths.cumsum() - lengths, options + 1)
        firsts = (options + 1).cumsum() - options - 1
        places = np.arange(max(2, options.max()))
        used: np.ndarray = places < options[:, None]
        return cls(
            ids=np.fromiter(chain.from_iterable(row.ids for row in rows), np.int32, lengths.sum()),
            qtypes=mx.array(np.repeat(np.array([row.qtype for row in rows], np.uint32), lengths)),
            tokens=Layout([[len(row.ids) for row in group] for group in groups]),
            picks=mx.array(picks.astype(np.uint32)),
            picked=Layout([[len(row.markers) + 1 for row in group] for group in groups]),
            firsts=mx.array(firsts.astype(np.uint32)),
            slots=mx.array((firsts[:, None] + used * (places + 1)).astype(np.uint32)),
            used=mx.array(used),
        )
