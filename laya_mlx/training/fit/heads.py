"""Fit a calibrated head to texts' vectors and their hard or soft labels, for several questions at once."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ...checkpoint.temperatures import softmax
from ...model.fitted_heads import Head, Space, Views, kernel
from ...questions import Question
from . import ridge, zero_shot
from .calibration import calibrate_scores
from .wording import Prior

LANDMARKS = 4096  # the most rows whose vectors a model keeps; up to this many, the fit is exact
_ROUGH_LANDMARKS = 1024
_NAMES_HELP_UNDER = 30  # rows for each label
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class TrainingSet:
    """No text may come twice, or its copy would leak its label into its leave-one-out answer."""

    vectors: np.ndarray
    views: Views
    questions: Sequence[Question]
    # For each question, [rows, labels]: a distribution, or zeros where a row has no label.
    targets: Mapping[Any, np.ndarray]
    groups: np.ndarray  # rows with the same number are left out together
    names: Mapping[Any, np.ndarray] = field(default_factory=dict)  # as in `Wording`
    priors: Mapping[Any, Prior] = field(default_factory=dict)

    def prior_scores(self, key: Any) -> np.ndarray:
        prior = self.priors.get(key)
        return prior(self.views.embeddings(self.vectors)) if prior else np.zeros(self.targets[key].shape)


class Heads(NamedTuple):
    head: Head  # for all the questions, with their labels end to end
    questions: Sequence[Question]
    rows: np.ndarray  # those that are its first landmarks; labels' names come after them
    landmarks: np.ndarray  # their vectors
    leave_one_out: dict[Any, np.ndarray]  # each row's probabilities, from a fit that never saw its label

    def probabilities(self, vectors: np.ndarray) -> dict[Any, np.ndarray]:
        """[vectors, labels] for each question."""
        return by_question(self.questions, np.concatenate([self.head(part)[0] for part in chunks(vectors)]))

    def rescale(self, key: Any, slope: float, bias: np.ndarray) -> None:
        """Multiply one question's logits by `slope`, and add `bias`."""
        [columns] = _split(self.questions, np.arange(len(self.head.bias))[None])[key]
        for tensor in (self.head.weight, self.head.bias, self.head.prior):
            if tensor is not None:
                tensor[columns] *= slope
        self.head.bias[columns] += bias


def chunks(rows: np.ndarray) -> list[np.ndarray]:
    """Parts that are small enough to compare with every landmark at once."""
    return np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1)


def by_question(questions: Sequence[Question], logits: np.ndarray) -> dict[Any, np.ndarray]:
    return {key: softmax(own) for key, own in _split(questions, logits).items()}


def _split(questions: Sequence[Question], columns: np.ndarray) -> dict[Any, np.ndarray]:
    parts = np.split(columns, np.cumsum([len(question.labels) for question in questions])[:-1], 1)
    return {question.id: part for question, part in zip(questions, parts, strict=True)}


def fit_space(vectors: np.ndarray, views: Views) -> Space:
    count = len(views.shares)
    some = vectors[:: len(vectors) // 8192 + 1, : vectors.shape[1] // count * count].astype(np.float32)
    variance = some.var(0).reshape(count, -1)
    return Space(
        views, some.mean(0), (variance + 0.1 * variance.mean(1, keepdims=True) + 1e-9).ravel() ** -0.5
    )


def fit_heads(data: TrainingSet, landmarks: int | np.ndarray = LANDMARKS) -> Heads:
    """`landmarks` is the most rows to keep, or which. Time is cubic in those, and linear in the other rows.

    A question that has no label on any row is answered from its prior.
    """
    vectors, unlabelled = data.vectors, [key for key, own in data.targets.items() if not own.any()]
    names = {key: own for key, own in data.names.items() if _few(data.targets[key].sum(0)[-len(own) :])}
    fillers = [*names.values(), np.zeros((1, vectors.shape[1]), vectors.dtype)] if len(vectors) < 4 else []
    space = fit_space(np.concatenate([vectors, *fillers]) if fillers else vectors, data.views)
    data = replace(data, targets={**data.targets, **{key: _guessed(data, key, space) for key in unlabelled}})
    chosen = _choose_rows(data, landmarks) if isinstance(landmarks, int) else landmarks
    kept = np.concatenate([vectors[chosen], *names.values()])
    ends = len(chosen) + np.cumsum([len(own) for own in names.values()], dtype=int)
    places = {key: np.arange(end - len(names[key]), end) for key, end in zip(names, ends, strict=True)}

    weights: dict[Any, np.ndarray] = {}
    scores: dict[Any, np.ndarray] = {}
    for group in _sharing_examples(data, names, unlabelled):
        extra = np.concatenate([places.get(question.id, ends[:0]) for question in group])
        amount = zero_shot.RIDGE if group[0].id in unlabelled else None
        own_weights, own_scores = _regress(data, group, space, chosen, kept, extra, amount)
        weights |= _split(group, own_weights)
        scores |= _split(group, own_scores)

    parts, leave_one_out = [], {}
    for question in data.questions:
        key, prior_scores = question.id, data.prior_scores(question.id)
        prior, rows = data.priors.get(key) or _no_prior(data, question), data.targets[key].any(1)
        if key in unlabelled:
            mixture = zero_shot.modest_mixture(scores[key], prior_scores, data.targets[key])
        else:
            own = scores[key][rows], prior_scores[rows], prior.trust, data.targets[key][rows]
            mixture = calibrate_scores(*own, ordered=question.type == "score")
        share = mixture.prior_weight
        leave_one_out[key] = softmax(mixture.of_scores(scores[key]) + share * prior_scores + mixture.bias)
        parts.append(
            (mixture.of_scores(weights[key]).T, mixture.bias + share * prior.bias, share * prior.weight)
        )
    weight, bias, linear = (np.concatenate(own).astype(np.float32) for own in zip(*parts, strict=True))
    head = Head(space, space(kept), weight, bias, linear if data.priors else None)
    return Heads(head, data.questions, chosen, kept, leave_one_out)


def _no_prior(data: TrainingSet, question: Question) -> Prior:
    labels, width = len(question.labels), data.views.embeddings(data.vectors[:0]).shape[1]
    return Prior(np.zeros((labels, width)), np.zeros(labels), 0.0)


def _few(counts: np.ndarray) -> bool:
    return bool(np.median(counts) < _NAMES_HELP_UNDER)


def _guessed(data: TrainingSet, key: Any, space: Space) -> np.ndarray:
    targets, rows = np.zeros_like(data.targets[key]), slice(zero_shot.MOST_TEXTS)
    if zero_shot.enough_texts(*targets.shape):
        targets[rows] = zero_shot.guess_labels(space(data.vectors[rows]), data.prior_scores(key)[rows])
    return targets


def _sharing_examples(
    data: TrainingSet, named: Container[Any], unlabelled: Container[Any]
) -> list[list[Question]]:
    """Questions with labels on the same rows share one solution. Nouls share their names too."""
    groups = defaultdict(list)
    for question in data.questions:
        names = question.id in named and (question.type == "noul" or (question.id,))
        groups[data.targets[question.id].any(1).tobytes(), names, question.id in unlabelled].append(question)
    return list(groups.values())


def _regress(
    data: TrainingSet,
    group: list[Question],
    space: Space,
    chosen: np.ndarray,
    kept: np.ndarray,
    names: np.ndarray,
    amount: float | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights of the landmarks, and every row's leave-one-out scores, for one group of questions.

    `kept` has the landmarks' vectors: the `chosen` rows, and then labels' names. `names` are the group's.
    """
    labelled = data.targets[group[0].id].sum(1) > 0
    rows, y = np.flatnonzero(labelled), np.hstack([data.targets[one.id][labelled] for one in group])
    weights, scores = np.zeros((len(kept), y.shape[1])), np.zeros((len(labelled), y.shape[1]))
    if not len(rows):
        return weights, scores
    _, in_kept, in_examples = np.intersect1d(chosen, rows, return_indices=True)
    in_kept = np.concatenate([in_kept, names])
    in_examples = np.concatenate([in_examples, len(rows) + np.arange(len(names))])
    examples = np.concatenate([data.vectors[rows], kept[names]])
    groups = np.concatenate([data.groups[rows], -1 - np.arange(len(names))])
    y = np.concatenate([y, _targets_of_names(group)]) if len(names) else y
    y = y - y.mean(0)

    points, sharpness = space(kept[in_kept]), data.views.sharpness

    def against_landmarks(vectors: np.ndarray) -> np.ndarray:
        return kernel(space(vectors) @ points.T, sharpness)

    if amount is None:
        some = space(examples[sample := ridge.sample(len(y))])
        amount = ridge.best_ridge(kernel(some @ some.T, sharpness), y[sample], groups[sample])
    if len(points) == len(examples):
        weights[in_kept], own = ridge.exact(kernel(points @ points.T, sharpness), y, amount, groups)
    else:
        weights[in_kept], own = ridge.on_landmarks(
            lambda some: against_landmarks(examples[some]), in_examples, y, amount, groups
        )
    scores[rows] = own[: len(rows)]
    for others in chunks(np.flatnonzero(~labelled)):
        scores[others] = against_landmarks(data.vectors[others]) @ weights[in_kept]
    return weights, scores


def _targets_of_names(group: list[Question]) -> np.ndarray:
    """A noul's wording is a yes for it, and a no for the others, so that what all wordings share cancels."""
    if group[0].type != "noul":
        return np.eye(len(group[0].labels))
    yes = np.eye(len(group))
    return np.stack([1 - yes, yes], -1).reshape(len(group), -1)


def _choose_rows(data: TrainingSet, most: int) -> np.ndarray:
    """The labelled rows, or `most` of them: by preference those that a rougher fit finds hard."""
    targets = data.targets
    rarity = np.max([own @ (1 / (own.sum(0) + 1)) for own in targets.values()], 0)
    rows, need = np.flatnonzero(rarity), rarity
    if len(rows) <= most:
        return rows
    if most > _ROUGH_LANDMARKS:
        rough = fit_heads(replace(data, names={}), _ROUGH_LANDMARKS).leave_one_out
        misses = [np.abs(rough[key] - own).max(1) * own.any(1) for key, own in targets.items()]
        need = 0.03 + np.sqrt(np.max(misses, 0))
    order = np.random.default_rng(0).exponential(size=len(rows)) / need[rows]
    # A question with few labels keeps some of its own rows, whatever the others need.
    for own in (np.flatnonzero(own[rows].any(1)) for own in targets.values()):
        order[own[np.argsort(order[own])[: max(1, most // len(targets) // 2)]]] = 0
    return np.sort(rows[np.argsort(order)[: max(most, len(targets))]])
