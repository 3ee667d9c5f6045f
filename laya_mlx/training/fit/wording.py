"""What a question's wording says before any example does. It is worth more than a few of them."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...checkpoint.temperatures import softmax
from ...model.fitted_heads import Views, unit
from ...questions import Question, parse_questions

_UNDESCRIBED = parse_questions({"noul": {"type": "noul", "instructions": "?"}})[0].options
_WORD = re.compile(r"[^\W\d_]{2}|[^\W\d_a-zA-Z]")
_MATCH_SPREAD = 4.0  # of a cross-encoder's logits
_SHARPNESS = 5.0  # of a guessed label
_IMAGINED_ROWS = 4  # how many rows it takes to count as much as what is assumed without any


class Wording(NamedTuple):
    names: np.ndarray  # each label's vector, which is one more example of it. A noul has one, for its yes
    directions: np.ndarray  # [labels, width]: a text whose embedding points this way has that label
    trust: float  # the weight of those directions, until examples say otherwise


class Prior(NamedTuple):
    """Scores for each label that are linear in an embedding, and have a spread of about 1."""

    weight: np.ndarray  # [labels, embedding]
    bias: np.ndarray
    trust: float

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        return embeddings @ self.weight.T + self.bias


def instructions(question: Question) -> str:
    return question.instructions.replace("_", " ")


def label_names(question: Question) -> list[str]:
    """Each label in words. A noul's are the descriptions of its two sides, if both are given."""
    if question.type != "noul":
        return [name.replace("_", " ") for name in question.legend or question.options]
    sides = [option.partition(": ")[2] for option in question.options]
    return [] if any(default.endswith(f": {side}") for default in _UNDESCRIBED for side in sides) else sides


def has_words(question: Question) -> bool:
    """Whether its labels say what they mean, which `A`, `B` and `C`, or numbers, do not."""
    names = label_names(question)
    return sum(bool(_WORD.search(name)) for name in names) > len(names) / 2


def read_wording(
    questions: Sequence[Question], embed: Callable[[list[str]], np.ndarray], views: Views
) -> dict[Any, Wording]:
    """Each label is embedded by its name, and again behind its question's instructions."""
    texts = {
        question.id: [*names, *(f"{instructions(question)} {name}" for name in names), instructions(question)]
        for question in questions
        for names in [label_names(question) if has_words(question) else []]
    }
    vectors = embed([text for own in texts.values() for text in own])
    parts = np.split(vectors, np.cumsum([len(own) for own in texts.values()])[:-1])
    found = {}
    for question, own in zip(questions, parts, strict=True):
        embeddings, labels = views.embeddings(own), len(question.labels)
        if len(own) > 1:
            both = embeddings[:labels] + embeddings[labels:-1]
            names = own[-1:] if question.type == "noul" else own[:labels]
            found[question.id] = Wording(names, unit(both - both.mean(0)), 1.0)
        elif question.type == "noul":  # a text like its instructions is a yes, but not reliably so
            found[question.id] = Wording(own, np.concatenate([-embeddings, embeddings]), 0.0)
    return found


def wording_prior(wording: Wording, embeddings: np.ndarray, unrelated: np.ndarray) -> Prior:
    """A text's cosine with each label, less that label's usual cosine, since some are near to every text.

    `embeddings` are those of the user's texts. Where they are few or none, `unrelated` ones stand in.
    """
    weight = wording.directions - wording.directions.mean(0)
    own, others = embeddings @ weight.T, unrelated @ weight.T
    own_share = len(own) / (len(own) + _IMAGINED_ROWS)
    # Unrelated sentences have a lean of their own, and the user's texts tell the labels further apart.
    usual = assumed = 0.3 * others.mean(0)
    variance = 2 * others.var(0).mean()
    if len(own):
        variance += own_share * (own.var(0).mean() - variance)
        # Between two labels, a lean of the texts is as likely to be real as to come from the wording.
        own_share /= 2 if len(weight) == 2 else 1
        for _ in range(3):
            usual = assumed + own_share * (balanced_weights(guess(own - usual)) @ own - assumed)
    spread = np.sqrt(variance) + 1e-6
    return Prior(weight / spread, -usual / spread, wording.trust)


def guess(scores: np.ndarray) -> np.ndarray:
    """Soft labels, most of them nearly hard."""
    return softmax(_SHARPNESS * scores / (scores.std() + 1e-9))


def balanced_weights(labels: np.ndarray) -> np.ndarray:
    """A weight for each row, under which every label is equally common."""
    weights = labels @ (1 / (labels.sum(0) + 0.01 * len(labels) / labels.shape[1]))
    return weights / weights.sum()


def match_prior(question: Question, match: np.ndarray, targets: np.ndarray) -> Prior:
    """For pairs, whose `match` score is [rows, 1]: each label leans as its own examples' scores do.

    Until examples say otherwise, a better match is a yes, or a higher level.
    """
    mean, spread = (match.mean(), match.std() + 1e-6) if len(match) > 1 else (0.0, _MATCH_SPREAD)
    standard, counts = (match[:, 0] - mean) / spread, targets.sum(0)
    assumed = np.zeros(len(counts)) if question.type == "choice" else np.linspace(-0.5, 0.5, len(counts))
    means = (standard @ targets + _IMAGINED_ROWS * assumed) / (counts + _IMAGINED_ROWS)
    within = max(0.25, 1 - counts @ means**2 / max(counts.sum(), 1))  # the variance that labels leave
    slopes = means / within  # as in linear discriminant analysis
    return Prior((slopes / spread)[:, None], -slopes * (mean / spread + means / 2), 1.0)
