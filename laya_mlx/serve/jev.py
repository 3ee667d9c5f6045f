"""Translate between Jev's protocol and the library."""

from collections.abc import Mapping
from typing import Any

from ..confidence import jev_confidence
from ..results import Answer, Result

TOKENS = ("input_tokens", "output_tokens")
_ANSWER = ("type", "choice", "score", "noul", "legend", "probabilities")
# Jev lets a question's criteria speak for themselves, but every row that Laya reads has instructions.
_INSTRUCTIONS = {
    "choice": "Which option fits best?",
    "score": "Which level fits best?",
    "noul": "Which description holds?",
}


def complete(question: dict[str, Any]) -> dict[str, Any]:
    if question.get("instructions") or not question.get("criteria"):
        return question
    return question | {"instructions": _INSTRUCTIONS[question["type"]]}


def response(result: Result, strict: bool) -> dict[str, Any]:
    """Jev's fields, with whatever else Laya reports behind `x_` unless `strict`."""
    usage: Mapping[str, Any] = result["usage"]
    return _extended(result, ("model", "answers", "usage"), strict) | {
        "answers": {key: _answer(found, strict) for key, found in result["answers"].items()},
        "usage": {name: usage[name] for name in TOKENS} if strict else usage,
    }


def _answer(answer: Answer, strict: bool) -> dict[str, Any]:
    found = _extended(answer, _ANSWER, strict)
    return found if answer["type"] == "noul" else found | {"confidence": jev_confidence(answer)}


def _extended(fields: Mapping[str, Any], jevs: tuple[str, ...], strict: bool) -> dict[str, Any]:
    return {
        key if key in jevs else f"x_{key}": value
        for key, value in fields.items()
        if key in jevs or not strict
    }
