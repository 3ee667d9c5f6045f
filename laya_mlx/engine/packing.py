"""Arithmetic on lengths: which rows share a pass, and which of those share an attention call."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    tokens: int  # in one pass
    max_padding: int  # padding tokens that are cheaper than one more attention call


def balance(lengths: Sequence[int], lanes: int) -> list[list[int]]:
    """The indices of falling `lengths` for each lane, or all in one hand if they share out unevenly."""
    shards: list[list[int]] = [[] for _ in range(lanes)]
    loads = [0] * lanes
    for index, length in enumerate(lengths):
        lane = loads.index(min(loads))
        shards[lane].append(index)
        loads[lane] += length
    return shards if sum(loads) >= 0.8 * max(loads) * lanes and min(loads) else [list(range(len(lengths)))]


def shares(size: int, count: int) -> list[slice]:
    return [slice(size * lane // count, size * (lane + 1) // count) for lane in range(count)]


def group(lengths: Sequence[int], max_padding: int) -> list[slice]:
    """Runs of falling `lengths`, each needing at most `slack` tokens of padding."""
    starts, padding = [0], 0
    for index, length in enumerate(lengths):
        padding += lengths[starts[-1]] - length
        if padding > max_padding:
            starts.append(index)
            padding = 0
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], len(lengths)], strict=True)]
