"""The shapes of requests and responses, which also make the OpenAPI description."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator
from pydantic_core import ErrorDetails, PydanticCustomError

from ..errors import InputError
from ..options import Overflow
from ..questions import MAX_QUESTIONS, parse_questions
from .replies import Refusal

MAX_STATES = 1024
_CONTENTS = {
    "state": "the text or JSON to ask about",
    "states": "a list of one or more texts or JSON values to ask about",
    "questions": 'questions by id, as in {"late": {"type": "noul", "instructions": "Is it late?"}}',
}


def _or_say(message: str) -> WrapValidator:
    """One plain message for a union, in place of one for each of its branches."""

    def validate(value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise PydanticCustomError("wrong_type", f"Input should be {message}") from None

    return WrapValidator(validate)


Text = Annotated[str | dict[str, Any] | list[Any], _or_say("a string, an object or an array")]


class _Question(BaseModel):
    model_config = ConfigDict(extra="allow")  # the library checks its own further keys
    instructions: Text | None = None


class Choice(_Question):
    type: Literal["choice"]
    criteria: Annotated[
        dict[str, Text | None] | list[str], _or_say("a map of labels to descriptions, or a list of labels")
    ]


class Score(_Question):
    type: Literal["score"]
    criteria: list[Text] = Field(fail_fast=True)  # or each of 100,000 wrong items gets its own error


class Noul(_Question):
    type: Literal["noul"]
    criteria: dict[Literal["true", "false"], Text | None] | None = None


Questions = dict[str, Annotated[Choice | Score | Noul, Field(discriminator="type")]]


class Ask(BaseModel):
    """What the POST routes share. Other fields are ignored, `batch_size` too: requests share batches."""

    model_config = ConfigDict(strict=True)
    questions: Questions = Field(min_length=1, max_length=MAX_QUESTIONS)
    model: str | None = None
    task: str | None = None
    lang: str | None = None
    lang_guess: str | None = None
    max_len: int | None = Field(None, ge=16)
    head_max_len: int | None = Field(None, ge=1)
    min_confidence: float | None = Field(None, ge=0, le=1)
    overflow: Overflow = "read"
    explain: bool = False

    @classmethod
    def check(cls, value: Any) -> Self:
        if not isinstance(value, dict):
            raise InputError("the body must be a JSON object")
        if value.get("assets"):
            raise InputError("Laya reads text only, so it takes no 'assets'")
        try:
            return cls.model_validate(value)
        except ValidationError as error:  # pydantic's own report quotes the input
            found = error.errors(include_input=False, include_url=False)[:12]
            problems = [_problem(one, value) for one in found]
            raise Refusal.invalid(list({(*one["loc"],): one for one in problems}.values())) from None

    def all_states(self) -> list[Text]:
        raise NotImplementedError

    def keywords(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in Ask.model_fields.keys() - {"questions", "model", "task"}
        }


def _problem(error: ErrorDetails, body: dict[str, Any]) -> dict[str, Any]:
    """One of pydantic's errors, in words that say what to change."""
    place, message = error["loc"], error["msg"]
    match place:
        case [str(field)] if field in _CONTENTS and error["type"] not in ("too_long", "wrong_type"):
            message = f"{field!r} must hold {_CONTENTS[field]}"
        case ["questions", key, *inner] if key in body["questions"]:
            question = body["questions"][key]
            if isinstance(question, dict) and not question.get("instructions"):
                question = question | {"instructions": "?"}  # Jev lets them be left out
            place = ("questions", key, *inner[1:])  # without the type, which pydantic counts as a level
            try:
                parse_questions({key: question})
            except InputError as refused:
                place, message = place[:2], str(refused)
    return {"loc": ["body", *place], "msg": message, "type": error["type"]}


class AskOne(Ask):
    state: Text

    def all_states(self) -> list[Text]:
        return [self.state]


class AskRoute(AskOne):
    questions: Questions = Field({}, max_length=MAX_QUESTIONS)


class AskMany(Ask):
    states: list[Text] = Field(min_length=1, max_length=MAX_STATES)

    def all_states(self) -> list[Text]:
        return self.states


class Tokens(BaseModel):
    input_tokens: int
    output_tokens: int


class Answer(BaseModel):
    type: Literal["choice", "score", "noul"]
    choice: str | None = None
    score: float | None = None
    noul: float | None = Field(None, ge=0, le=1)
    legend: dict[str, str] | None = None
    probabilities: dict[str, float] | None = None
    confidence: float | None = Field(None, ge=0, le=1)


class Answered(BaseModel):
    model: str
    answers: dict[str, Answer]
    usage: Tokens


class AnsweredMany(BaseModel):
    results: list[Answered]
    total_usage: Tokens


class Routed(BaseModel):
    model: str
    repo: str
    reason: str
    workflow: str | None
    detection: dict[str, Any] | None


class Problem(BaseModel):
    loc: list[str | int]
    msg: str
    type: str


class Reason(BaseModel):
    error_type: str
    message: str


class Failed(BaseModel):
    detail: Reason | list[Problem]


class SidecarFailed(BaseModel):
    error: str
