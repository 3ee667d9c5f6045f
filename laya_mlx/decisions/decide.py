"""`decide`: fill in a schema, and get plain values back."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..errors import InputError
from ..frames import as_states
from ..options import Options
from ..pipeline.answers import answer_probabilities
from ..questions import Questions, State
from ..types import Answer, Result, Usage
from .predictor import Predictor
from .schema import Object, fields_of
from .schema import SchemaError as SchemaError


@dataclass
class DecisionResult:
    """The values of `decide`, with the evidence under each question's id, such as "buyer.angry"."""

    values: dict[Any, Any]
    confidence: dict[Any, float]
    probabilities: dict[Any, dict[Any, float]]
    answers: dict[Any, Answer]
    usage: Usage
    routing: dict[str, Any] | None
    answer_confidence: dict[Any, float]
    out_of_scope: list[Any] = field(default_factory=list)  # the ids of the answers so marked

    @classmethod
    def of(cls, values: dict[Any, Any], result: Result) -> "DecisionResult":
        answers = result["answers"]
        return cls(
            values,
            {key: answer["confidence"] for key, answer in answers.items()},
            {key: answer_probabilities(answer) for key, answer in answers.items()},
            answers,
            result["usage"],
            result.get("routing"),
            {key: answer["answer_confidence"] for key, answer in answers.items()},
            [key for key, answer in answers.items() if answer.get("out_of_scope")],
        )


def decide(
    runner: Predictor,
    state: State,
    schema: Any = None,
    *,
    questions: Questions | None = None,
    return_details: bool = False,
    **keywords: Any,
) -> Any:
    """A value for each field of a JSON Schema or a pydantic class; None where it abstains or is out of scope.

    With `questions` in place of a schema, the values are the whole answers.
    """
    return decide_batch(
        runner, [state], schema, questions=questions, return_details=return_details, **keywords
    )[0]


def decide_batch(
    runner: Predictor,
    states: Iterable[State],
    schema: Any = None,
    *,
    questions: Questions | None = None,
    return_details: bool = False,
    **keywords: Any,
) -> list[Any]:
    """`decide` for many states, in their order."""
    if (schema is None) == (questions is None):
        raise InputError("give either a schema or questions=, and not both")
    if isinstance(states, str | bytes | dict):
        raise InputError("decide_batch takes a list of states; use decide for one")
    fields = fields_of(schema) if questions is None else Object()
    asked = questions or {leaf.key: leaf.question for leaf in fields.leaves()}
    decisions: list[Any] = []
    for result in runner.run(as_states(states), asked, Options.of(keywords)):
        answers = result["answers"]
        values = fields.value(answers) or answers
        decisions.append(DecisionResult.of(values, result) if return_details else values)
    return decisions
