"""Fit a calibrated head for each question, from texts' vectors and their hard or soft labels. NumPy only."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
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
_ROUGH_LANDMARKS = 1024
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
    """Each label in words, which serve as one more example of it. A noul's wording stands for its yes."""
    if question.type == "noul":
        return [question.prompt.partition(": ")[2].replace("_", " ")]
    return [name.replace("_", " ") for name in question.legend or question.options]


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
    named = {key: own for key, own in (names or {}).items() if _few(targets[key].sum(0)[-len(own) :])}
    chosen = _choose_rows(vectors, questions, targets, landmarks)
    kept = np.concatenate([vectors[chosen], *named.values()])
    ends = len(chosen) + np.cumsum([len(own) for own in named.values()], dtype=int)
    places = {key: np.arange(end - len(named[key]), end) for key, end in zip(named, ends, strict=True)}

    heads = {}
    for group in _sharing_examples(questions, targets, named):
        rows = np.flatnonzero(targets[group[0].id].any(1))
        # Its landmarks, as places among all that are kept and among its own examples.
        _, own, among = np.intersect1d(chosen, rows, return_indices=True)
        examples = vectors[rows]
        y = np.hstack([targets[question.id][rows] for question in group])
        if group[0].id in named:
            extra = np.concatenate([places[question.id] for question in group])
            own, examples = np.concatenate([own, extra]), np.concatenate([examples, kept[extra]])
            among = np.concatenate([among, np.arange(len(rows), len(examples))])
            y = np.concatenate([y, _targets_of_names(group)])
        weights = np.zeros((len(kept), y.shape[1]))
        weights[own], scores = _solve(examples, space, among, y - y.mean(0))
        cuts = np.cumsum([len(question.labels) for question in group])[:-1]
        parts = np.split(weights, cuts, 1), np.split(scores[: len(rows)], cuts, 1)
        for question, weight, left_out in zip(group, *parts, strict=True):
            heads[question.id] = _calibrated(question, weight, rows, left_out, targets[question.id][rows])
    return Heads(space, kept, chosen, {question.id: heads[question.id] for question in questions})


def _few(counts: np.ndarray) -> bool:
    return bool(np.median(counts) < _NAMES_HELP_UNDER)


def _sharing_examples(
    questions: Sequence[Question], targets: Mapping[Any, np.ndarray], named: Container[Any]
) -> list[list[Question]]:
    """Questions with labels on the same rows share one solution. Nouls share their names too."""
    groups = defaultdict(list)
    for question in questions:
        names = question.id in named and (question.type == "noul" or (question.id,))
        groups[targets[question.id].any(1).tobytes(), names].append(question)
    return list(groups.values())


def _targets_of_names(group: list[Question]) -> np.ndarray:
    """A noul's wording is a yes for it, and a no for the others, so that what all wordings share cancels."""
    if group[0].type != "noul":
        return np.eye(len(group[0].labels))
    yes = np.eye(len(group))
    return np.stack([1 - yes, yes], -1).reshape(len(group), -1)


def _solve(
    vectors: np.ndarray, space: Space, landmarks: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`landmarks` are places among `vectors`."""
    some, placed = space(vectors[sample := ridge.sample(len(y))]), space(vectors[landmarks])
    amount = ridge.best_ridge(kernel(some, some), y[sample])
    if len(landmarks) == len(vectors):
        return ridge.exact(kernel(placed, placed), y, amount)
    return ridge.on_landmarks(lambda rows: kernel(space(vectors[rows]), placed), landmarks, y, amount)


def _calibrated(
    question: Question, weights: np.ndarray, rows: np.ndarray, scores: np.ndarray, targets: np.ndarray
) -> Head:
    matrix, bias = calibrate_scores(scores, targets, question.type == "score")
    counts = targets.sum(0) + 0.5
    weight, left_out = (weights @ matrix).T, softmax(scores @ matrix + bias)
    return Head(weight.astype(np.float32), bias.astype(np.float32), rows, left_out, counts / counts.sum())


def _choose_rows(
    vectors: np.ndarray, questions: Sequence[Question], targets: Mapping[Any, np.ndarray], most: int
) -> np.ndarray:
    """The labelled rows, or `most` of them: by preference those that a rougher fit finds hard."""
    rarity = np.max([targets[one.id] @ (1 / (targets[one.id].sum(0) + 1)) for one in questions], 0)
    rows, need = np.flatnonzero(rarity), rarity
    if len(rows) <= most:
        return rows
    if most > _ROUGH_LANDMARKS:
        need = np.full(len(vectors), 0.03)
        for key, head in fit_heads(vectors, questions, targets, None, _ROUGH_LANDMARKS).by_id.items():
            miss = np.abs(head.left_out - targets[key][head.rows]).max(1)
            need[head.rows] = np.maximum(need[head.rows], 0.03 + np.sqrt(miss))
    order = np.random.default_rng(0).exponential(size=len(rows)) / need[rows]
    # A question with few labels keeps some of its own rows, whatever the others need.
    for question in questions:
        own = np.flatnonzero(targets[question.id][rows].any(1))
        order[own[np.argsort(order[own])[: max(1, most // len(questions) // 2)]]] = 0
    return np.sort(rows[np.argsort(order)[: max(most, len(questions))]])
