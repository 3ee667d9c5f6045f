"""Which passages of a state a fitted model reads: all of it at once, the message in a letter, or windows.

One vector stands for a passage, so whatever else the passage holds dilutes what matters in it.
"""

import re
from collections.abc import Generator
from itertools import pairwise
from typing import NamedTuple

from ..checkpoint.tokenizer import Tokenizer
from ..errors import InputError, TooLongError
from ..options import Options
from ..types import Ids, Limits, Output, Row
from .windows import Source, token_spans

# A line's end, a sentence's, or the start of what a phone adds to a message.
_BREAK = re.compile(
    r"\n\s*|(?<=[.!?…])(?<!\b[A-Z][a-z]\.)(?<!\.[a-zA-Z]\.)\s+|(?<=[。！？])|\s(?=Sent from )"
)
_DOUBTFUL = 0.35  # of a courtesy
_FOUND = 0.5  # log-odds
_MOST_COURTESIES = 12  # sentences, at each end of a state


class Passage(NamedTuple):
    start: int  # among the state's tokens
    end: int
    ids: Ids  # as it reads when it stands alone


class Habits(NamedTuple):
    """What a fitted model's own texts are like."""

    typical: int  # tokens
    familiarity: float  # below this, a text is out of scope
    courtesy: float  # above this, a text may have a greeting or a signature around it
    nouls: list[tuple[int, int]]  # each one's outputs: its rarer answer, and its commoner


Reading = Generator[list[Passage], list[Output], list[tuple[Passage, Output]]]


def row_of(ids: Ids, tok: Tokenizer) -> Row:
    return Row((tok.cls_token_id, *ids, tok.sep_token_id), (len(ids) + 1,), 0)


def familiarity(output: Output) -> float:
    return float(output.action_logits[0])


def courtesy(output: Output) -> float:
    """Above a half for a greeting, a pleasantry or a signature."""
    return float(output.action_logits[1])


def sentences(text: str) -> list[tuple[int, int]]:
    """The ranges of characters that hold a sentence or a line each."""
    cuts = [0, *(found.end() for found in _BREAK.finditer(text)), len(text)]
    return [(start, end) for start, end in pairwise(cuts) if text[start:end].strip()]


def kept(source: Source, limits: Limits, options: Options) -> Passage:
    """All of the state, unless `overflow` says to cut or refuse one that a row cannot hold."""
    length, room = len(source.ids), _room(limits, options)
    if options.overflow == "error" and length > min(room, options.window or room):
        raise TooLongError(
            f"the state takes {length:,} tokens, and a row holds {min(room, options.window or room):,}; "
            "use overflow='read' to read all of it"
        )
    if options.overflow == "read" or length <= room:
        return Passage(0, length, source.ids)
    return _tokens(source, *((length - room, length) if isinstance(source.value, list) else (0, room)))


def read(source: Source, whole: Passage, habits: Habits, limits: Limits, options: Options) -> Reading:
    """Yield the passages to run, round after round, and return those that answer, with their outputs."""
    room = _room(limits, options)
    width = min(room, options.window or limits.window or room)
    at_once = width if options.window else min(room, width * 3 // 2)
    if (stride := options.stride or max(1, width // 2)) > width:
        raise InputError(f"stride={stride} is past the window of {width} tokens, so text would go unread")

    def in_windows(passage: Passage) -> list[Passage]:
        if len(passage.ids) <= at_once or passage.end - passage.start <= width:
            return [passage]
        return [_tokens(source, *span) for span in token_spans(passage.start, passage.end, width, stride)]

    as_it_is = []
    if len(whole.ids) <= at_once:
        [output] = yield [whole]
        as_it_is = [(whole, output)]
        if courtesy(output) <= habits.courtesy and familiarity(output) >= habits.familiarity:
            return as_it_is
    by_tokens = options.window or options.stride or len(whole.ids) < len(source.ids)
    if by_tokens or len(parts := sentences(source.text)) < 2:
        passages = in_windows(whole)
    else:
        parts = yield from _without_courtesies(source, parts, at_once, habits)
        [ids] = source.tok.encode_all(["".join(source.text[start:end] for start, end in parts).strip()])
        message = Passage(*_span(source, parts[0][0], parts[-1][1]), ids)
        if len(message.ids) <= at_once:
            passages = [message]
        else:
            size = habits.typical * len(source.text) // len(source.ids)
            passages = [one for part in _characters(source, _joined(parts, size)) for one in in_windows(part)]
    if as_it_is and passages[0].ids == whole.ids:
        return as_it_is
    outputs = yield passages
    if as_it_is and familiarity(outputs[0]) < habits.familiarity <= familiarity(as_it_is[0][1]):
        return as_it_is  # what was left out belongs to the model's own texts
    return list(zip(passages, outputs, strict=True))


def _without_courtesies(
    source: Source, parts: list[tuple[int, int]], longest: int, habits: Habits
) -> Generator[list[Passage], list[Output], list[tuple[int, int]]]:
    """Read the sentences at each end alone, and leave out those that are only courtesy."""
    ends = [at for at in range(len(parts)) if min(at, len(parts) - 1 - at) < _MOST_COURTESIES]
    alone = zip(ends, _characters(source, [parts[at] for at in ends]), strict=True)
    short = {at: passage for at, passage in alone if len(passage.ids) <= longest}
    outputs = (yield list(short.values())) if short else []
    # A sentence in which a noul finds what it looks for is never left out, however polite it is.
    scores = {
        at: courtesy(output)
        for at, output in zip(short, outputs, strict=True)
        if all(output.logits[rarer] - output.logits[commoner] < _FOUND for rarer, commoner in habits.nouls)
    }
    # Once a state is clearly a letter, a doubtful sentence is more likely part of its frame.
    for line in (_DOUBTFUL, 0.5) if sum(score > 0.5 for score in scores.values()) > 1 else (0.5,):
        if message := [part for at, part in enumerate(parts) if scores.get(at, 0) <= line]:
            return message
    return parts


def _joined(parts: list[tuple[int, int]], size: int) -> list[tuple[int, int]]:
    """Neighbours together, while they stay within `size` characters."""
    runs = parts[:1]
    for start, end in parts[1:]:
        if end - runs[-1][0] <= size:
            runs[-1] = runs[-1][0], end
        else:
            runs.append((start, end))
    return runs


def _room(limits: Limits, options: Options) -> int:
    if (max_len := options.max_len or limits.max_len) > limits.positions:
        raise InputError(f"max_len={max_len} is past this encoder's {limits.positions} positions")
    return max_len - 2


def _tokens(source: Source, start: int, end: int) -> Passage:
    return Passage(start, end, source.ids[start:end])


def _characters(source: Source, ranges: list[tuple[int, int]]) -> list[Passage]:
    encoded = source.tok.encode_all(source.text[start:end].strip() for start, end in ranges)
    return [Passage(*_span(source, *own), ids) for own, ids in zip(ranges, encoded, strict=True)]


def _span(source: Source, start: int, end: int) -> tuple[int, int]:
    """The tokens of a range of characters."""
    first = min(source.tokens_before(start), len(source.ids) - 1)
    return first, max(first + 1, source.tokens_before(end))
