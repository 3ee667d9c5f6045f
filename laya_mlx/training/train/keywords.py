"""Which words of the training texts tell a question's answer, and what the answer is without them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

_COMMON = 0.05  # a telling word is in at least this share of its label's texts
_TIMES = 4  # and is this many times rarer in the others
_TOLD = 0.02  # the weight that a text with a telling word keeps


def neutral_answer(texts: Sequence[Iterable[Hashable]], targets: np.ndarray) -> np.ndarray:
    """The mean target of the texts that have no telling word. It need not be the commonest label."""
    sizes, telling = targets.sum(0), set()
    for word, (count, sums) in _tally(texts, targets).items():
        inside, outside = sums / (sizes + 1), (count - sums + 1) / (len(targets) - sizes + 1)
        if count > 2 and ((inside >= _COMMON) & (inside >= _TIMES * outside)).any():
            telling.add(word)
    return np.average(targets, 0, [1 if telling.isdisjoint(text) else _TOLD for text in texts])


def deciding_words(texts: Sequence[Iterable[Hashable]], targets: np.ndarray, label: int) -> set[Hashable]:
    """The words that nearly always come with `label`, as "thanks" does with a yes to "Do they thank us?"."""
    least = max(0.7, (1 + targets[:, label].mean()) / 2)
    return {
        word for word, (count, sums) in _tally(texts, targets).items() if sums[label] > least * (count + 1)
    }


def _tally(
    texts: Sequence[Iterable[Hashable]], targets: np.ndarray
) -> dict[Hashable, tuple[int, np.ndarray]]:
    """For each word, how many texts have it, and the sum of their targets."""
    places = defaultdict(list)
    for index, text in enumerate(texts):
        for word in set(text):
            places[word].append(index)
    return {word: (len(found), targets[found].sum(0)) for word, found in places.items()}
