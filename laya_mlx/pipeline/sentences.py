"""A student that learned from a sentence or two reads a longer state sentence by sentence.

It weighs a row's words together, so a signature or filler in the same window would dilute what matters.
"""

from itertools import pairwise
from typing import NamedTuple

from ..options import Options
from ..types import Limits
from .lexicon import Lexicon, Tally, sentence_starts
from .windows import Plan, Source, token_spans

Span = tuple[int, int]
_STRANGE = 0.75  # evidence against a sentence, about one new word, from which it is read apart from the rest


class Sentences(NamedTuple):
    """Windows, with how familiar each is."""

    out_of_scope: dict[Span, bool]
    familiarity: dict[Span, float]
    foreign: bool  # whether some sentence cannot be read at all

    def applied(self, plan: Plan, limits: Limits, options: Options) -> Plan:
        """`plan` with these windows, unless it cuts the state or has no room for them."""
        spans = sorted(self.out_of_scope)
        (first, width), last = plan.windows[0], plan.windows[-1][1]
        room = max(width, (options.max_len or limits.max_len) - plan.prompt.size)
        fits = (first, last) == (0, spans[-1][1]) and all(end - start <= room for start, end in spans)
        return plan._replace(windows=spans) if fits else plan


def split(source: Source, lexicon: Lexicon, limits: Limits, options: Options) -> Sentences | None:
    """None for a state that is like the training texts as it is, and where the caller sets the windows."""
    if (
        not (lexicon.sentences and limits.window)
        or options.window
        or options.stride
        or options.reference_windows
    ):
        return None
    if len(starts := sentence_starts(source.text)) < 2:
        return None
    tallies = [lexicon.tally(source.text[start:end]) for start, end in pairwise([*starts, None])]
    unlike = list(map(lexicon.turns_away, tallies))
    longest = limits.window * 3 // 2
    if len(starts) <= lexicon.sentences and len(source.ids) <= longest:
        strange = any(no and tally.against >= _STRANGE for no, tally in zip(unlike, tallies, strict=True))
        if all(unlike) or not strange:
            return None

    cuts = [*map(source.tokens_before, starts), len(source.ids)]
    found = Sentences({}, {}, any(tally.foreign > lexicon.most_foreign for tally in tallies))
    for (start, end), tally, no in zip(pairwise(cuts), tallies, unlike, strict=True):
        if end - start > longest:
            for span in token_spans(start, end, limits.window, limits.window // 2):
                part = lexicon.tally(source.passage(*span))
                found.out_of_scope[span], found.familiarity[span] = lexicon.turns_away(part), part.familiar
        elif end > start:
            found.out_of_scope[start, end], found.familiarity[start, end] = no, tally.familiar

    # A message may take several sentences, so the most familiar run of them is one more window.
    runs = [
        (Tally.joined(tallies[first:last]).familiar, (cuts[first], cuts[last]))
        for first in range(len(starts))
        for last in range(first + 2, min(first + lexicon.sentences, len(starts)) + 1)
        if not any(unlike[first:last]) and 0 < cuts[last] - cuts[first] <= longest
    ]
    if runs:
        familiar, span = max(runs)
        found.out_of_scope[span], found.familiarity[span] = False, familiar
    return found if found.out_of_scope else None
