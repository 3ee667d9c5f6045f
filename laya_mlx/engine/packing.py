"""Arithmetic on lengths: which rows share a pass, and which of those share an attention call."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    tokens: int  # in one pass on one lane
    slack: int  # padding tokens that are cheaper than one more attention call
    lanes: int = 1  # passes that run side by side


def deal(lengths: Sequence[int], lanes: int) -> list[list[int]]:
    """Indices for each lane, longest first, with near-equal tokens in each."""
    hands: list[list[int]] = [[] for _ in range(min(lanes, len(lengths)))]
    loads = [0] * len(hands)
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        lane = loads.index(min(loads))
        hands[lane].append(index)
        loads[lane] += lengths[index]
    return hands


def group(lengths: Sequence[int], slack: int) -> list[slice]:
    """Runs of falling `lengths`, each needing at most `slack` tokens of padding."""
    starts, padding = [0], 0
    for index, length in enumerate(lengths):
        padding += lengths[starts[-1]] - length
        if padding > slack:
            starts.append(index)
            padding = 0
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], len(lengths)], strict=True)]
