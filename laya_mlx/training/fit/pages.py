"""Learn a noul from labelled pages, where one sentence of a page decides its label.

This is multiple-instance learning. Every sentence of a "no" page is a no, and some sentence of each "yes"
page is a yes; or, for a question such as "Is it safe?", the other way round. The search finds those deciding
sentences, and the model is then fitted to sentences, and judges a page by its likeliest one.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...checkpoint.temperatures import softmax
from ...model.fitted_heads import kernel
from ...pipeline.reader import sentences
from .calibration import most_probable
from .heads import chunks, fit_space
from .model import FittedModel

_FEWEST_SENTENCES = 3  # in the median text, for the texts to count as pages
_FEWEST_PAGES = 8  # of each label
_MOST_SENTENCES = 2400  # to search among, since time is cubic in these
_FOLDS, _ROUNDS, _RIDGE = 4, 8, 0.3
_SHARPNESS = (
    3.0  # how strongly a page's label goes to its likeliest sentence, per standard deviation of score
)
_CLEARLY_FEWER = 0.6  # of the mistakes that reading pages whole makes, or guessing


class PageNoul(NamedTuple):
    side: int  # the label that one sentence settles: 1 for yes
    examples: dict[int, np.ndarray]  # for each page, its deciding sentence, or else all its sentences
    p: np.ndarray  # [texts, 2], from a search that never saw the page


class Pages:
    """The distinct sentences of some texts. Each is embedded when it is first needed."""

    def __init__(self, model: FittedModel) -> None:
        numbers: dict[str, int] = {}
        self.of_page = [
            np.unique([numbers.setdefault(text[slice(*span)], len(numbers)) for span in sentences(text)])
            for text in model.texts
        ]
        self.texts, self.embedder = list(numbers), model.embedder
        self._vectors: dict[int, np.ndarray] = {}

    def vectors(self, numbers: Sequence[int] | np.ndarray) -> np.ndarray:
        if missing := [number for number in numbers if number not in self._vectors]:
            self._vectors |= zip(
                missing, self.embedder([self.texts[number] for number in missing]), strict=True
            )
        return np.array([self._vectors[number] for number in numbers])


def learn_from_pages(model: FittedModel) -> tuple[FittedModel, dict[str, Any]]:
    """Fit `model` again if a noul does clearly better by sentence. Also return what its config then needs.

    The rows of `leave_one_out` stay those of the model's own texts.
    """
    nouls = [question.id for question in model.questions if question.type == "noul"]
    if not nouls or not model.texts or model.embedder.config.pair:
        return model, {}
    pages = Pages(model)
    if np.median(list(map(len, pages.of_page))) < _FEWEST_SENTENCES:
        return model, {}
    searched = {key: _search(pages, model.data.targets[key], model.leave_one_out[key]) for key in nouls}
    if not (found := {key: noul for key, noul in searched.items() if noul}):
        return model, {}
    rules = {str(key): "any" if noul.side else "all" for key, noul in found.items()}
    return _refit(model, pages, found), {"page_nouls": rules, "usual_parts": 0}


def _search(pages: Pages, targets: np.ndarray, read_whole: np.ndarray) -> PageNoul | None:
    """Cross-validate the search on a sample of the pages, and go on to the rest only if it suits them."""
    labels = targets.argmax(1)
    rows = np.array([row for row in np.flatnonzero(targets.any(1)) if len(pages.of_page[row])], int)
    if np.bincount(labels[rows], minlength=2).min() < _FEWEST_PAGES:
        return None
    sample = _sample(pages, rows, labels)
    to_beat = min(
        (read_whole[sample].argmax(1) != labels[sample]).sum(), *np.bincount(labels[sample], minlength=2)
    )
    if to_beat < 3:
        return None

    numbers = np.unique(np.concatenate([pages.of_page[row] for row in sample]))
    space = fit_space(pages.vectors(numbers), pages.embedder.views)
    points = space(pages.vectors(numbers))
    similarity, own = (
        kernel(points @ points.T),
        [np.searchsorted(numbers, pages.of_page[row]) for row in sample],
    )
    page_scores = np.zeros((2, len(labels)))  # by side
    for fold in range(_FOLDS):
        held = np.arange(len(sample)) // 2 % _FOLDS == fold
        weights = _weights(similarity, [own[at] for at in np.flatnonzero(~held)], labels[sample[~held]])[0]
        for at in np.flatnonzero(held):
            page_scores[:, sample[at]] = (similarity[own[at]] @ weights).max(0)
    lines = [_line(page_scores[side, sample], labels[sample] == side) for side in (0, 1)]
    mistakes = [
        ((np.polyval(lines[side], page_scores[side, sample]) > 0) != (labels[sample] == side)).sum()
        for side in (0, 1)
    ]
    side = int(mistakes[1] <= mistakes[0])
    if mistakes[side] > _CLEARLY_FEWER * to_beat:
        return None

    weights, leave_one_out = (one[:, side] for one in _weights(similarity, own, labels[sample]))
    scores = np.full(len(pages.texts), np.nan)
    scores[numbers] = leave_one_out
    for some in filter(
        len, chunks(np.setdiff1d(np.concatenate([pages.of_page[row] for row in rows]), numbers))
    ):
        scores[some] = kernel(space(pages.vectors(some)) @ points.T) @ weights
    for row in np.setdiff1d(rows, sample):
        page_scores[side, row] = scores[pages.of_page[row]].max()
    logits = np.outer(
        np.polyval(_line(page_scores[side, rows], labels[rows] == side), page_scores[side]), np.eye(2)[side]
    )
    examples = {row: pages.of_page[row] for row in rows if labels[row] != side}
    scores[np.concatenate(list(examples.values()))] = -np.inf
    for row in rows[labels[rows] == side]:
        if scores[best := pages.of_page[row][[scores[pages.of_page[row]].argmax()]]] > -np.inf:
            examples[row] = best
    return PageNoul(side, examples, softmax(logits))


def _sample(pages: Pages, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """As many pages as can be searched, of each label in turn."""
    rows = np.random.default_rng(0).permutation(rows)
    turns = np.where(labels[rows], labels[rows].cumsum(), (1 - labels[rows]).cumsum())
    rows = rows[np.argsort(turns, kind="stable")]
    return rows[np.cumsum([len(pages.of_page[row]) for row in rows]) <= _MOST_SENTENCES]


def _weights(
    similarity: np.ndarray, pages: list[np.ndarray], labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each sentence's weight and its leave-one-out score, both [sentences, side], by kernel ridge regression.

    A page's label starts spread evenly over its sentences, and in each round moves to those that the other
    sentences speak for.
    """
    used = np.unique(np.concatenate(pages))
    inverse = np.linalg.inv(similarity[np.ix_(used, used)] + _RIDGE * np.eye(len(used), dtype=np.float32))
    weights, scores = np.zeros((2, len(similarity), 2), np.float32)
    for side in (0, 1):
        ruled_out = np.concatenate([page for page, label in zip(pages, labels, strict=True) if label != side])
        candidates = [
            np.setdiff1d(page, ruled_out) for page, label in zip(pages, labels, strict=True) if label == side
        ]
        for _ in range(_ROUNDS):
            sharpened = _SHARPNESS * scores[:, side] / (scores[used, side].std() + 1e-9)
            shares = np.zeros(len(similarity), np.float32)
            for page in filter(len, candidates):
                shares[page] = np.maximum(shares[page], softmax(sharpened[page]))
            y = shares[used] - shares[used].mean()
            weights[used, side] = inverse @ y
            scores[used, side] = y - weights[used, side] / inverse.diagonal()
    return weights, scores


def _line(scores: np.ndarray, found: np.ndarray) -> np.ndarray:
    """The slope and the intercept that turn a page's best score into log-odds: Platt scaling."""
    targets = np.where(found, (found.sum() + 1) / (found.sum() + 2), 1 / ((~found).sum() + 2))
    centre, spread = scores.mean(), scores.std() + 1e-9
    features = np.zeros((len(scores), 2, 2))
    features[:, 1] = np.stack([(scores - centre) / spread, np.ones(len(scores))], 1)
    slope, intercept = most_probable(
        features, np.stack([1 - targets, targets], 1), np.zeros(2), np.full(2, 0.01)
    )
    slope = max(slope, 0.1)  # so that a likelier sentence always makes a likelier page
    return np.array([slope / spread, intercept - slope * centre / spread])


def _refit(model: FittedModel, pages: Pages, found: dict[Any, PageNoul]) -> FittedModel:
    """Fit to the texts and their sentences together. A page noul has labels only on sentences."""
    count = len(model.texts)
    first_page = {
        int(number): row for noul in found.values() for row, own in noul.examples.items() for number in own
    }
    numbers = np.array(sorted(first_page))
    targets = {key: np.pad(own, ((0, len(numbers)), (0, 0))) for key, own in model.data.targets.items()}
    for key, noul in found.items():
        for row, own in noul.examples.items():
            targets[key][count + np.searchsorted(numbers, own)] = np.eye(2)[targets[key][row].argmax()]
        targets[key][:count] = 0
    refitted = FittedModel(
        model.embedder,
        [*model.texts, *(pages.texts[number] for number in numbers)],
        np.concatenate([model.data.vectors, pages.vectors(numbers)]),
        model.questions,
        targets,
        changed=0,
        queries=list(map(str, [*range(count), *(first_page[number] for number in numbers)])),
    )
    head, column = refitted.heads.head, 0
    for question in model.questions:
        if noul := found.get(question.id):
            # The likeliest of many sentences is likelier than one, so the head is calibrated again, on pages.
            log_p = np.log(refitted.leave_one_out[question.id][count:] + 1e-30)
            odds = log_p[:, noul.side] - log_p[:, 1 - noul.side]
            best = np.array([odds[np.searchsorted(numbers, own)].max() for own in noul.examples.values()])
            slope, intercept = _line(
                best, model.data.targets[question.id][list(noul.examples)].argmax(1) == noul.side
            )
            for tensor in (head.weight, head.bias, head.prior):
                if tensor is not None:
                    tensor[column : column + 2] *= slope
            head.bias[column + noul.side] += intercept
        column += len(question.labels)
    refitted.leave_one_out = {
        key: found[key].p if key in found else own[:count] for key, own in refitted.leave_one_out.items()
    }
    return refitted
