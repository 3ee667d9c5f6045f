"""`ModelSpec`: all that the package knows about a model's kind. It is made once, when the model loads."""

import difflib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..checkpoint import Checkpoint
from ..checkpoint.temperatures import Temperatures
from ..errors import UnknownQuestionError
from ..questions import Question, parse_questions
from ..types import ScopeTest
from .fitted import FittedHeads
from .lexicon import Lexicon
from .state_format import StateFormat

_SENTENCE_TOKENS = 10


class Known(NamedTuple):
    """The question that a model learned, for one that it is asked."""

    question: Question
    places: np.ndarray  # of each label that is asked, among its labels


class ModelSpec:
    """A general checkpoint, a student and a fitted model differ only in these attributes."""

    def __init__(self, name: str, cfg: Mapping[str, Any], checkpoint: Checkpoint | None = None) -> None:
        """`cfg` is a checkpoint's config in today's layout."""
        self.name = name
        # The only questions that it can answer, or None if it takes any.
        self.questions: dict[str, Any] | None = cfg.get("questions")
        self._known: dict[str, list[Question]] = defaultdict(list)  # by wording
        for question in parse_questions(self.questions or {}):
            self._known[question.prompt].append(question)
        self.state_format = StateFormat.of(cfg)
        self.lexicon = Lexicon.of(cfg["lexicon"]) if "lexicon" in cfg else None
        # Set for a fitted model, which reads a text once and has a small head for each question.
        self.heads = FittedHeads(cfg, checkpoint) if "fitted" in cfg else None
        # A student's test of its words. A fitted model's `heads` have their own.
        self.scope_test: ScopeTest | None = self.lexicon.scope if self.lexicon else None
        # The most sentences in its training texts, if it can judge a sentence alone; otherwise 0.
        self.usual_parts = int(cfg.get("usual_parts", self._older_usual_parts()))
        # By question id: for each label, the least confidence at which the model does not abstain.
        self.thresholds: Mapping[str, Sequence[float]] = cfg.get("thresholds", {})
        for question in (question for alike in self._known.values() for question in alike):
            if len(self.thresholds.get(str(question.id), question.labels)) != len(question.labels):
                raise ValueError("its questions and thresholds are not those that it was fitted to")
        # The checkpoint's own calibration, under which its thresholds were found.
        self.temperatures = Temperatures.of(cfg)

    @property
    def has_scope_test(self) -> bool:
        """Whether it marks a state that is unlike its training texts as `out_of_scope`."""
        return bool(self.scope_test or self.heads)

    @property
    def recognises_all_examples(self) -> bool:
        """Whether `Agent.seen_in_training` misses none of the texts that it learned from."""
        return bool(self.heads and self.heads.keeps_all_examples)

    @property
    def pair(self) -> Sequence[str] | None:
        """The two fields that a state must have, if it compares two texts."""
        return self.heads.pair if self.heads else None

    def example_state(self, text: str) -> Any:
        """A state that it can be asked about, made from any text."""
        return dict.fromkeys(self.pair, text) if self.pair else text

    def text(self, state: Any) -> str:
        """The text that it reads for a state."""
        return self.state_format.text(state)

    def knows(self, asked: Question) -> bool:
        return self.questions is None or self.known(asked) is not None

    def known(self, asked: Question) -> Known | None:
        """Ids and option order are free, and a choice may offer fewer labels. Wording is not free.

        Of questions that are worded alike, the one with the same id is meant.
        """
        alike = sorted(self._known.get(asked.prompt, ()), key=lambda known: known.id != asked.id)
        for known in alike:
            if known.options == asked.options:
                return Known(known, np.arange(len(known.options)))
        for known in alike if asked.type == "choice" else ():
            places = {option: place for place, option in enumerate(known.options)}
            if places.keys() >= set(asked.options):
                return Known(known, np.array([places[option] for option in asked.options]))
        return None

    def thresholds_of(self, asked: Question) -> list[float] | None:
        """Its saved threshold for each label that is asked."""
        if not (known := self.known(asked)) or not (saved := self.thresholds.get(str(known.question.id))):
            return None
        return np.array(saved, float)[known.places].tolist()

    def check(self, questions: Sequence[Question]) -> None:
        """Refuse the questions that it did not learn."""
        if unknown := [question for question in questions if not self.knows(question)]:
            more = f" (nor {', '.join(repr(one.id) for one in unknown[1:])})" if unknown[1:] else ""
            raise UnknownQuestionError(
                f"{self.name} did not learn question {unknown[0].id!r} as it is worded here{more}. "
                f"{self._nearest(unknown[0])}. Ask its own questions, or give it a fallback"
            )

    def _older_usual_parts(self) -> int:
        """An older student has this in its lexicon, and an older fitted model only its texts' length."""
        if self.lexicon:
            return self.lexicon.sentences
        count = 1 + self.heads.typical // _SENTENCE_TOKENS if self.heads else 0
        return count if count <= 3 and self.state_format is StateFormat.TEXT else 0

    def _nearest(self, asked: Question) -> str:
        """The wording of the question that was probably meant; failing that, of all."""
        questions = [question for alike in self._known.values() for question in alike]
        by_prompt = {known.prompt: known for known in questions}
        close = [by_prompt[one] for one in difflib.get_close_matches(asked.prompt[:500], by_prompt, 1, 0.8)]
        if not (meant := close + [known for known in questions if known.id == asked.id]):
            return "It knows " + _some([_wording(known) for known in questions], "; ")
        known = meant[0]
        if known.prompt != asked.prompt:
            return f"It knows {_wording(known)}"
        new = [repr(option) for option in asked.options if option not in known.options]
        options = _some(list(map(repr, known.options)))
        return f"It knows {_wording(known)} with the options {options}" + (
            f", and not {_some(new)}" if new else ""
        )


def _wording(question: Question) -> str:
    return f"{question.id!r} as the {question.type} {question.instructions!r}"


def _some(items: list[str], between: str = ", ", most: int = 8) -> str:
    return between.join(items[:most]) + (f" and {len(items) - most} more" if items[most:] else "")
