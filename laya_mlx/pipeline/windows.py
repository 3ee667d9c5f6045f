"""Plan how a question meets a state that one row may not hold: in windows, cut, or not at all."""

from typing import NamedTuple

from ..errors import InputError, TooLongError
from ..options import Options
from ..types import Ids, Limits, Span
from .prompt import Prompt
from .source import Source


class Plan(NamedTuple):
    prompt: Prompt
    windows: list[Span]  # ranges of the state's tokens
    pinned: Ids = ()
    option_room: int | None = None  # tokens for options in a row, when not all of them fit


def plan(prompt: Prompt, source: Source, limits: Limits, options: Options) -> Plan:
    """The windows for a model that reads the question and the state in one row."""
    max_len, length = row_length(limits, options), len(source.ids)
    if options.overflow == "truncate":
        prompt = prompt.cut(options.head_max_len or limits.head_max_len)
        if prompt.size - 2 - len(prompt.spans[prompt.question.order[-1]]) >= max_len:
            raise TooLongError(
                f"question {prompt.question.id!r} has more options than a row of {max_len} tokens holds; "
                "use overflow='read' to decide in rounds"
            )
        start, end = _kept(source, max(0, max_len - prompt.size))
        width = _own_window(limits, end - start)
        return Plan(prompt, token_spans(start, end, width) if width else [(start, end)])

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
    stride = options.stride or (None if options.reference_windows or limits.window else width * 3 // 4)
    return Plan(prompt, token_spans(0, length, width, stride), source.pinned, option_room)


def plain_windows(source: Source, room: int, limits: Limits, options: Options) -> list[Span]:
    """The windows for a fitted model, whose rows hold no question and have `room` for the state."""
    length, most = len(source.ids), min(room, options.window or room)
    if options.overflow == "error" and length > most:
        raise TooLongError(
            f"the state takes {length:,} tokens, and a row holds {most:,}; "
            "use overflow='read' to read all of it"
        )
    start, end = _kept(source, room) if options.overflow == "truncate" else (0, length)
    width = min(room, options.window or _own_window(limits, end - start) or room)
    return token_spans(start, end, width, options.stride) if end - start > width else [(start, end)]


def row_length(limits: Limits, options: Options) -> int:
    if (max_len := options.max_len or limits.max_len) > limits.positions:
        raise InputError(f"max_len={max_len} is past this encoder's {limits.positions} positions")
    return max_len


def longest_part(window: int) -> int:
    """A model overlooks things in a text much longer than those it learned from, though a row may hold it."""
    return window * 3 // 2


def _own_window(limits: Limits, length: int) -> int | None:
    return limits.window if limits.window and length > longest_part(limits.window) else None


def token_spans(start: int, end: int, width: int, stride: int | None = None) -> list[Span]:
    """Windows that cover a range of tokens. By default they overlap by half."""
    if (stride := stride or max(1, width // 2)) > width:
        raise InputError(f"stride={stride} is past the window of {width} tokens, so text would go unread")
    return [(first, first + width) for first in (*range(start, end - width, stride), end - width)]


def _fit_options(prompt: Prompt, budget: int, asked: int | None) -> tuple[int, int | None]:
    """The most that a row takes besides the state, and the room for options if they need rounds."""
    if prompt.size <= budget or prompt.question.type != "choice":
        return prompt.size, None
    fixed = len(prompt.words) + 4
    any_pair = sum(sorted(map(len, prompt.spans))[-2:])
    option_room = max(min(budget, asked or budget) - fixed, any_pair)
    return min(fixed + option_room, prompt.size), option_room


def _kept(source: Source, room: int) -> Span:
    """The range of tokens that the reference's cutting leaves: a list's end, and anything else's start."""
    length = len(source.ids)
    return (max(0, length - room), length) if isinstance(source.value, list) else (0, min(length, room))
