"""`ModelSpec`: all that the package knows about a model's kind. It is made once, when the model loads."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from ..checkpoint.temperatures import Temperatures
from ..errors import InputError
from ..questions import Question, parse_questions
from .fitted import FittedHeads
from .lexicon import Lexicon
from .state_format import StateFormat


class ModelSpec:
    """A general checkpoint, a student and a fitted model differ only in these attributes."""

    def __init__(self, name: str, cfg: Mapping[str, Any]) -> None:
        """`cfg` is a checkpoint's config in today's layout."""
        self.name = name
        # The only questions that it can answer, or None if it takes any.
        self.questions: dict[str, Any] | None = cfg.get("questions")
        self._known = None if self.questions is None else parse_questions(self.questions)
        self.state_format = StateFormat.of(cfg)
        self.lexicon = Lexicon.of(cfg["lexicon"]) if "lexicon" in cfg else None
        # Set for a fitted model, which reads a text once and has a small head for each question.
        self.heads = FittedHeads(cfg) if "fitted" in cfg else None
        # By question id: for each label, the least confidence at which the model does not abstain.
        self.thresholds: Mapping[str, Sequence[float]] = cfg.get("thresholds", {})
        # The checkpoint's own calibration, under which its thresholds were found.
        self.temperatures = Temperatures.of(cfg)

    @property
    def has_scope_test(self) -> bool:
        """Whether it marks a state that is unlike its training texts as `out_of_scope`."""
        return bool(self.lexicon or self.heads)

    def text(self, state: Any) -> str:
        """The text that it reads for a state."""
        return self.state_format.text(state)

    def knows(self, asked: Question) -> bool:
        """Ids and option order are free, and a choice may offer fewer labels. Wording is not."""
        return self._known is None or any(
            asked.prompt == known.prompt
            and (
                asked.options == known.options
                or (asked.type == "choice" and set(asked.options) <= set(known.options))
            )
            for known in self._known
        )

    def check(self, questions: Sequence[Question]) -> None:
        """Refuse the questions that it did not learn."""
        if unknown := [question for question in questions if not self.knows(question)]:
            more = f" (nor {', '.join(repr(one.id) for one in unknown[1:])})" if unknown[1:] else ""
            raise InputError(
                f"{self.name} did not learn question {unknown[0].id!r} as it is worded here{more}. "
                f"{self._nearest(unknown[0])}. Ask it as in `agent.questions`, or give it a fallback"
            )

    def _nearest(self, asked: Question) -> str:
        """The wording of the question that was probably meant; failing that, of all."""
        questions = self._known or []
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
    return f"{question.id!r} as the {question.type} {question.prompt.partition(': ')[2]!r}"


def _some(items: list[str], between: str = ", ", most: int = 8) -> str:
    return between.join(items[:most]) + (f" and {len(items) - most} more" if items[most:] else "")
