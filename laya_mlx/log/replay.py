"""Ask logged traffic again, with other questions, another threshold or another model."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

from ..errors import InputError
from ..options import Options, check_probability
from ..pipeline.answers import answer_value, mark_abstentions
from ..questions import Questions
from ..runner import Runner
from ..types import Answer
from .store import Decision

ABSTAINED, NOT_ASKED, OUT_OF_SCOPE = "(abstained)", "(not asked)", "(out of scope)"
_AT_ONCE = 256


@dataclass(frozen=True)
class Outcome:
    """What one question came to when it was logged, and what it comes to now."""

    decision: Decision
    question: str
    before: str
    after: str


def outcome(answer: Answer | None) -> str:
    """An answer's value as text, in which the label 1 and its stored form "1" are the same."""
    if answer is None:
        return NOT_ASKED
    if answer.get("out_of_scope"):
        return OUT_OF_SCOPE
    if answer.get("low_confidence"):
        return ABSTAINED
    return found if isinstance(found := answer_value(answer), str) else json.dumps(found)


def replay(
    decisions: Iterable[Decision],
    runner_for: Callable[[Decision], Runner] | None = None,
    questions: Questions | Callable[[Decision], Questions] | None = None,
    min_confidence: float | None = None,
) -> Iterator[Outcome]:
    """`runner_for` gives the runner to ask about a decision; without it, only the threshold changes.

    `questions` may be a function of the decision. Whatever is not given stays as it was logged. Asking again
    passes over decisions that have no state.
    """
    if min_confidence is not None:
        check_probability(min_confidence, "min_confidence")
    if questions is not None and runner_for is None:
        raise InputError("new questions need a model to answer them")
    asked = questions if callable(questions) else lambda one: questions or one.questions
    answered = (
        _ask_again(decisions, runner_for, asked)
        if runner_for
        else ((one, {key: found.copy() for key, found in one.answers.items()}) for one in decisions)
    )
    for decision, answers in answered:
        # A call's threshold is on every answer. Where they differ, they are the model's own.
        thresholds = {found.get("abstention_threshold") for found in decision.answers.values()}
        logged = thresholds.pop() if len(thresholds) == 1 else None
        if (threshold := logged if min_confidence is None else min_confidence) is not None:
            mark_abstentions(answers.values(), threshold)
        for key, found in answers.items():
            yield Outcome(decision, str(key), outcome(decision.answers.get(str(key))), outcome(found))


def _ask_again(
    decisions: Iterable[Decision],
    runner_for: Callable[[Decision], Runner],
    asked: Callable[[Decision], Questions],
) -> Iterator[tuple[Decision, dict[Any, Answer]]]:
    def call(one: Decision) -> tuple[str, str, dict[str, Any]]:
        # As text, because dicts that differ in the order of their options are equal.
        return one.model, repr(asked(one)), one.options

    for _, alike in groupby((one for one in decisions if one.state is not None), call):
        while chunk := list(islice(alike, _AT_ONCE)):
            first, states = chunk[0], [one.state for one in chunk]
            options = Options(**{key: value for key, value in first.options.items() if key != "load"})
            results = runner_for(first).run(states, asked(first), options)
            for one, result in zip(chunk, results, strict=True):
                yield one, result["answers"]
