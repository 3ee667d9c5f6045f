"""Make a student's scope test from its training texts, with no example of what lies outside them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...pipeline.lexicon import Evidence, Lexicon, best_tally, checksum, sentence_starts, words
from .. import boilerplate

_UNFAMILIAR, _FOREIGN = 0.03, 0.005  # the shares of a student's own texts that each limit may turn away
_ALWAYS_FAMILIAR = 0.65  # texts made from templates would otherwise set a limit that one new word fails
_NEVER_FOREIGN = 0.55
_HALF_KNOWN = 4  # a word in this many texts counts as much for as against
_MOST_SENTENCES = 4  # a student that learned from longer texts needs more than a sentence to go on
_MOST_WORDS = 20_000
_EVERYDAY = """
    a about after again all also am an and another any anyone anything are as at back be because been before
    being both but by can come could d day did didn do does doesn doing don down each even ever every few find
    for from get give go going good got had has have he her here him his how i if in into is isn it its just
    know last let like little ll long look m made make many may me might more most much must my need never new
    next no not now of off old on once one only or other our out over own people please put re really right s
    said same say see she should since so some someone something soon still such t take tell than that the
    their them then there these they thing things think this those though through time to today too two under
    until up us use used ve very want was way we well went were what when where which while who why will with
    would year yes yet you your
"""
_GENERAL = 0.15  # the weight of a word that says nothing of the subject


def new_lexicon(texts: Sequence[str], prose: bool = True) -> Lexicon:
    """The limits come from measuring each text as if it had been left out."""
    texts = list(dict.fromkeys(texts))
    counts = Counter(word for text in texts for word in sorted(set(words(text))))
    counts = Counter(dict(counts.most_common(_MOST_WORDS)))
    general = set(
        words(" ".join([_EVERYDAY, *boilerplate.PHRASES]).replace("{name}", "").replace("{number}", ""))
    )

    def evidence(word: str, left_out: int = 0) -> Evidence:
        count = max(0, counts[word] - left_out)
        # A word that is in nearly every text, such as a key of their JSON, says nothing either.
        weight = (_GENERAL if word in general else 1) * min(1, 2 - 2 * counts[word] / len(texts))
        known = count / (count + _HALF_KNOWN)
        return weight * known, weight * (1 - known)

    tallies = [best_tally(text, lambda word: evidence(word, 1)) for text in texts]
    familiar = float(np.quantile([tally.familiar for tally in tallies], _UNFAMILIAR, method="lower"))
    foreign = float(np.quantile([tally.foreign for tally in tallies], 1 - _FOREIGN, method="higher"))
    sentences = int(np.quantile([len(sentence_starts(text)) for text in texts], 0.98, method="higher"))
    return Lexicon(
        {checksum(word): evidence(word) for word in counts.keys() | general},
        round(min(_ALWAYS_FAMILIAR, familiar), 4),
        round(max(_NEVER_FOREIGN, foreign) + 1e-4, 4),
        sentences if prose and sentences <= _MOST_SENTENCES else 0,
    )
