"""Plan how a question meets a state that one row may not hold: in windows, cut, or not at all."""

import json
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from ..checkpoint.tokenizer import Tokenizer
from ..errors import InputError, TooLongError
from ..options import Options
from ..text import state_text, well_formed
from ..types import Ids, Limits
from .prompt import Prompt
from .prose import place_in_json, prose


@dataclass
class Source:
    """A state, tokenised once for all its questions."""

    value: Any
    ids: Ids
    tok: Tokenizer
    pin_budget: int
    as_prose: bool = False  # whether `ids` hold only the strings of a dict or a list

    @cached_property
    def text(self) -> str:
        return prose(self.value) if self.as_prose else state_text(self.value)

    def passage(self, start: int, end: int) -> str:
        """The text of a range of tokens."""
        if start == end or end - start == len(self.ids):
            return self.text if end > start else ""
        return self.text[slice(*self._in_text(start, end))]

    def characters(self, start: int, end: int) -> tuple[int, int]:
        """Where a range of tokens lies in the state, or in a dict's or a list's JSON."""
        first, last = self._in_text(start, end)
        if self.as_prose and not isinstance(self.value, str):
            return place_in_json(self.value, first), place_in_json(self.value, last)
        return first, last

    def tokens_before(self, place: int) -> int:
        """How many tokens end at or before a place in the text."""
        return bisect_left(range(len(self.ids)), True, key=lambda at: self._in_text(at, at + 1)[1] > place)

    def _in_text(self, start: int, end: int) -> list[int]:
        masks, encoded = self._offsets
        scrubbed = len(self.tok.mask_token) - 1
        return [
            place + scrubbed * bisect_left(masks, place)
            for place in (encoded.token_to_chars(start)[0], encoded.token_to_chars(end - 1)[1])
        ]

    @cached_property
    def _offsets(self) -> tuple[list[int], Any]:
        """In the text as the tokenizer reads it: each space that stands for a mask string, and each token."""
        parts = self.text.split(self.tok.mask_token)
        masks = [end - 1 for end in accumulate(len(part) + 1 for part in parts[:-1])]
        # Unlike `encode`, this lets other threads run meanwhile.
        return masks, self.tok.backend.encode_batch([" ".join(parts)], add_special_tokens=False)[0]

    @cached_property
    def pinned(self) -> Ids:
        """What every window repeats: a dict's short fields, and a list's last item."""
        if self.as_prose:
            return ()
        kept: dict[Any, Any] = {}
        ids: Ids = ()
        for tries, (path, leaf) in enumerate(_short_parts(self.value, 8 * self.pin_budget)):
            if tries == 64:
                break
            trial = {**kept, ".".join(path) or "last": leaf}
            encoded = tuple(self.tok.encode("\n" + well_formed(json.dumps(trial, ensure_ascii=False))))
            if len(encoded) <= self.pin_budget:
                kept, ids = trial, encoded
        return ids


def _short_parts(value: Any, characters: int, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple, Any]]:
    """Parts worth repeating, likeliest first: a proposed action comes last, and a goal first."""
    if isinstance(value, dict):
        fields = [((*path, str(key)), item) for key, item in value.items()]
        parts = fields[-1:] + fields[:-1][:1] + fields[-2:0:-1]
    else:
        parts = [(path, item) for item in value[-1:]] if isinstance(value, list | tuple) else []
    long = []
    for name, item in parts:
        if len(json.dumps(item, ensure_ascii=False)) <= characters:
            yield name, item
        else:
            long.append((name, item))
    for name, item in long:
        yield from _short_parts(item, characters, name)


class Plan(NamedTuple):
    prompt: Prompt
    windows: list[tuple[int, int]]  # ranges of the state's tokens
    pinned: Ids = ()
    option_room: int | None = None  # tokens for options in a row, when not all of them fit


def plan(prompt: Prompt, source: Source, limits: Limits, options: Options) -> Plan:
    max_len, length = options.max_len or limits.max_len, len(source.ids)
    if max_len > limits.positions:
        raise InputError(f"max_len={max_len} is past this encoder's {limits.positions} positions")
    if options.overflow == "truncate":
        prompt = prompt.cut(options.head_max_len or limits.head_max_len)
        start, end = _kept(prompt, source, max_len)
        width = _own_window(limits, end - start)
        return Plan(prompt, token_spans(start, end, width, max(1, width // 2)) if width else [(start, end)])

    window = options.window or _own_window(limits, length)
    if options.reference_windows and not window:
        window = max(64, max_len - (options.head_max_len or limits.head_max_len) - 8)
    if prompt.size + length <= max_len and length <= (window or length):
        return Plan(prompt, [(0, length)])
    if options.overflow == "error" and (
        prompt.size + length > max_len or options.window or not limits.window
    ):
        raise TooLongError(
            f"question {prompt.question.id!r} and the state take {prompt.size + length:,} tokens, and a row "
            f"holds {max_len:,}; use overflow='read' to read all of it"
        )

    head, option_room = _fit_options(prompt, max_len - min(length, max_len // 2), options.head_max_len)
    longest = options.max_len or limits.positions  # long wording stretches a row of no set size
    room = min(max(max_len - head, max_len // 2), longest - head)
    if room < length and room < len(source.pinned) + 8:
        raise TooLongError(
            f"question {prompt.question.id!r} takes {head:,} tokens, too many for a row of "
            f"{longest:,}; shorten its instructions or options"
        )
    if length <= min(room, window or room):
        return Plan(prompt, [(0, length)], (), option_room)
    width = min(room - len(source.pinned), window or room)
    stride = options.stride or max(
        1, width // 2 if options.reference_windows or limits.window else width * 3 // 4
    )
    if stride > width:
        raise InputError(f"stride={stride} is past the window of {width} tokens, so text would go unread")
    return Plan(prompt, token_spans(0, length, width, stride), source.pinned, option_room)


def _own_window(limits: Limits, length: int) -> int | None:
    """A model overlooks things in a text much longer than those it learned from, though a row may hold it."""
    return limits.window if limits.window and length > 1.5 * limits.window else None


def token_spans(start: int, end: int, width: int, stride: int) -> list[tuple[int, int]]:
    return [(first, first + width) for first in (*range(start, end - width, stride), end - width)]


def _fit_options(prompt: Prompt, budget: int, asked: int | None) -> tuple[int, int | None]:
    """The most that a row takes besides the state, and the room for options if they need rounds."""
    if prompt.size <= budget or prompt.question.type != "choice":
        return prompt.size, None
    frame = len(prompt.words) + 4
    any_pair = sum(sorted(map(len, prompt.spans))[-2:])
    option_room = max(min(budget, asked or budget) - frame, any_pair)
    return min(frame + option_room, prompt.size), option_room


def _kept(prompt: Prompt, source: Source, max_len: int) -> tuple[int, int]:
    """The range of tokens that the reference's cutting leaves."""
    length = len(source.ids)
    if prompt.size - 2 - len(prompt.spans[prompt.question.order[-1]]) >= max_len:
        raise TooLongError(
            f"question {prompt.question.id!r} has more options than a row of {max_len} tokens holds; "
            "use overflow='read' to decide in rounds"
        )
    kept = min(length, max(0, max_len - prompt.size))
    return (length - kept, length) if isinstance(source.value, list) else (0, kept)
