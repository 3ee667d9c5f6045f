"""Fit a calibrated head for each question, from texts' vectors and their hard or soft labels. NumPy only."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...checkpoint.temperatures import softmax
from ...model.config import VIEWS
from ...model.fitted import SHARES, SHARPNESS
from ...questions import Question
from . import ridge
from .calibration import calibrate_scores

LANDMARKS = 4096  # the most rows whose vectors a model keeps; up to this many, the fit is exact
_NAMES_HELP_UNDER = 30  # rows for each label
_ROWS_AT_ONCE = 2048


def unit(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float32, copy=False)
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-9)


class Space(NamedTuple):
    """Puts vectors where their dot product is their similarity, as `model/fitted.py` does."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray) -> "Space":
        some = vectors[:: -(-len(vectors) // 8192)].astype(np.float32)
        variance = some.var(0).reshape(VIEWS, -1)
        return cls(some.mean(0), (variance + 0.1 * variance.mean(1, keepdims=True) + 1e-12).ravel() ** -0.5)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        views = unit(((vectors - self.centre) * self.scale).reshape(len(vectors), VIEWS, -1))
        return (views * np.sqrt(np.array(SHARES, np.float32))[:, None]).reshape(len(vectors), -1)


def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    similarity = a @ b.T
    similarity -= 1
    similarity *= SHARPNESS
    return np.exp(similarity, out=similarity)


class Head(NamedTuple):
    weight: np.ndarray  # [labels, landmarks]
    bias: np.ndarray  # [labels]
    rows: np.ndarray  # those that had a label
    left_out: np.ndarray  # [rows, labels]: each one's probabilities, from a fit to all the others
    prior: np.ndarray  # [labels]: how common each is


@dataclass
class Heads:
    space: Space
    landmarks: np.ndarray  # their vectors: some rows', and then some labels' names'
    rows: np.ndarray  # which rows those are
    by_id: dict[Any, Head]

    def probabilities(self, vectors: np.ndarray) -> dict[Any, np.ndarray]:
        """[vectors, labels] for each question."""
        landmarks, found = self.space(self.landmarks), defaultdict(list)
        for start in range(0, len(vectors), _ROWS_AT_ONCE):
            block = kernel(self.space(vectors[start : start + _ROWS_AT_ONCE]), landmarks)
            for key, head in self.by_id.items():
                found[key].append(softmax(block @ head.weight.T + head.bias))
        return {key: np.concatenate(parts) for key, parts in found.items()}


def label_names(question: Question) -> list[str]:
    """Each label in words, which serve as one more example of it. A noul's say nothing."""
    names = () if question.type == "noul" else question.legend or question.options
    return [name.replace("_", " ") for name in names]


def fit_heads(
    vectors: np.ndarray,
    questions: Sequence[Question],
    targets: Mapping[Any, np.ndarray],
    names: Mapping[Any, np.ndarray] | None = None,
    landmarks: int = LANDMARKS,
) -> Heads:
    """`targets` has [vectors, labels] for each question: a distribution, or zeros where a row has no label.

    `names` has the vectors of `label_names`. No text should come twice, or its copy vouches for it in
    `left_out`. Time is cubic in the rows up to `landmarks`, and linear from there.
    """
    space = Space.of(vectors)
    labelled = {question.id: targets[question.id].any(1) for question in questions}
    named = {
        key: own
        for key, own in (names or {}).items()
        if len(own) and np.median(targets[key].sum(0)) < _NAMES_HELP_UNDER
    }
    chosen = _choose_rows(vectors, space, [targets[question.id] for question in questions], landmarks)
    heads = Heads(space, np.concatenate([vectors[chosen], *named.values()]), chosen, {})
    places = dict(zip(named, np.cumsum([len(chosen), *map(len, named.values())]), strict=False))
    placed = space(heads.landmarks)

    alike = defaultdict(list)  # questions with the same examples share one solution
    for question in questions:
        alike[labelled[question.id].tobytes(), places.get(question.id)].append(question)
    for (_, place), group in alike.items():
        rows = np.flatnonzero(labelled[group[0].id])
        y = np.hstack([targets[question.id][rows] for question in group])
        extra = np.arange(place, place + y.shape[1]) if place else np.arange(0)
        examples = np.concatenate([vectors[rows], heads.landmarks[extra]]) if place else _rows(vectors, rows)
        own = np.concatenate([np.flatnonzero(np.isin(chosen, rows)), extra])
        y = np.concatenate([y, np.eye(len(extra), y.shape[1], dtype=y.dtype)])
        weights = np.zeros((len(placed), y.shape[1]))
        weights[own], scores = _solve(examples, space, placed[own], y - y.mean(0))
        ends = np.cumsum([len(question.labels) for question in group])[:-1]
        parts = np.split(weights, ends, 1), np.split(scores[: len(rows)], ends, 1)
        for question, weight, left_out in zip(group, *parts, strict=True):
            heads.by_id[question.id] = _calibrated(
                question, weight, rows, left_out, targets[question.id][rows]
            )
    heads.by_id = {question.id: heads.by_id[question.id] for question in questions}
    return heads


def _rows(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return vectors if len(rows) == len(vectors) else vectors[rows]


def _solve(
    vectors: np.ndarray, space: Space, landmarks: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    some = space(vectors[sample := ridge.sample(len(y))])
    amount, among = ridge.best_ridge(kernel(some, some), y[sample]), kernel(landmarks, landmarks)
    if len(landmarks) == len(vectors):
        return ridge.exact(among, y, amount)
    return ridge.on_landmarks(lambda rows: kernel(space(vectors[rows]), landmarks), among, y, amount)


def _calibrated(
    question: Question, weights: np.ndarray, rows: np.ndarray, scores: np.ndarray, targets: np.ndarray
) -> Head:
    matrix, bias = calibrate_scores(scores, targets, question.type == "score")
    counts = targets.sum(0) + 0.5
    weight, left_out = (weights @ matrix).T, softmax(scores @ matrix + bias)
    return Head(weight.astype(np.float32), bias.astype(np.float32), rows, left_out, counts / counts.sum())


def _choose_rows(vectors: np.ndarray, space: Space, targets: list[np.ndarray], most: int) -> np.ndarray:
    """The labelled rows, or `most` of them: the rarer a row's label, the likelier that it is chosen."""
    rarity = np.max([own @ (1 / (own.sum(0) + 1)) for own in targets], 0)
    rows = np.flatnonzero(rarity)
    if len(rows) <= most:
        return rows
    luck = np.random.default_rng(0).exponential(size=len(rows))
    return np.sort(rows[np.argsort(luck / rarity[rows])[:most]])
