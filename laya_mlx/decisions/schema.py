"""From a JSON Schema or a pydantic class to questions, and from their answers back to values."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from ..pipeline.answers import answer_value
from ..types import Answer

MAX_LEVELS = 10


class SchemaError(InputError):
    """A schema asks for something that a choice, a score or a noul cannot give."""


@dataclass(frozen=True)
class Field:
    question: dict[str, Any]
    values: dict[str, Any]  # by label; a noul has none

    def value(self, answer: Answer) -> Any:
        if answer.get("low_confidence"):
            return None
        value = answer_value(answer)
        return self.values[str(value)] if self.values else value


def fields_of(schema: Any) -> dict[str, Field]:
    if hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema()
    properties = schema.get("properties") if isinstance(schema, Mapping) else None
    if not isinstance(properties, Mapping) or not properties:
        raise SchemaError("a schema is a pydantic class, or a JSON Schema object with 'properties'")
    fields = {}
    for name, spec in properties.items():
        try:
            fields[name] = _field(name, _unwrap(spec, schema))
        except SchemaError as error:
            raise SchemaError(f"field {name!r}: {error}") from None
    return fields


def _unwrap(spec: Any, root: Mapping[str, Any]) -> Mapping[str, Any]:
    """Follow references, and see through "or null". The outermost description wins."""
    for _ in range(16):
        if not isinstance(spec, Mapping):
            raise SchemaError("it must be a schema object")
        wrapper = next((key for key in ("$ref", "allOf", "anyOf", "oneOf") if key in spec), None)
        if wrapper is None:
            return spec
        inner = _follow(spec[wrapper], root) if wrapper == "$ref" else _only_branch(spec[wrapper])
        outer = {key: value for key, value in spec.items() if key != wrapper}
        spec = {**inner, **outer} if isinstance(inner, Mapping) else inner
    raise SchemaError("its references go round in a circle")


def _follow(reference: Any, root: Mapping[str, Any]) -> Any:
    start, *path = str(reference).split("/")
    found: Any = root if start == "#" else None
    for step in path:
        found = found.get(step) if isinstance(found, Mapping) else None
    if found is None:
        raise SchemaError(f"{reference!r} is not defined in this schema")
    return found


def _only_branch(branches: Any) -> Any:
    real = [one for one in branches if one != {"type": "null"}] if isinstance(branches, list) else []
    if len(real) != 1:
        raise SchemaError("it must have one type; list alternatives in one 'enum'")
    return real[0]


def _field(name: str, spec: Mapping[str, Any]) -> Field:
    kind, described = spec.get("type"), spec.get("description")
    if isinstance(kind, list) and len(real := [one for one in kind if one != "null"]) == 1:
        kind = real[0]
    if "enum" in spec or "const" in spec:
        values = _by_label(spec["enum"] if "enum" in spec else [spec["const"]])
        wording = described or f"Which {name} fits best?"
        return Field({"type": "choice", "instructions": wording, "criteria": list(values)}, values)
    if kind == "boolean":
        return Field({"type": "noul", "instructions": described or f"Does `{name}` apply?"}, {})
    if kind == "integer":
        levels = _levels(spec)
        wording = described or f"Rate {name}, from {levels[0]} to {levels[-1]}."
        question = {"type": "score", "instructions": wording, "criteria": list(map(str, levels))}
        return Field(question, {str(index): level for index, level in enumerate(levels)})
    raise SchemaError(f"the model cannot give type {kind!r}; use an enum, a boolean or a bounded integer")


def _by_label(values: Any) -> dict[str, Any]:
    plain = isinstance(values, list | tuple) and all(isinstance(v, str | int | float | None) for v in values)
    if not plain or not values:
        raise SchemaError("'enum' must be a list of strings, numbers, booleans or null")
    found = {value if isinstance(value, str) else json.dumps(value): value for value in values}
    if len(found) < len(values):
        raise SchemaError("two of its values read the same")
    return found


def _levels(spec: Mapping[str, Any]) -> range:
    def bound(key: str, absent: float) -> float:
        value = spec.get(key, absent)
        if key in spec and not (type(value) in (int, float) and abs(value) < 2**53):
            raise SchemaError(f"{key!r} must be a number, not {value!r}")
        return value

    # For a whole number, "over 2.5" and "over 2" both mean "at least 3".
    above, below = bound("exclusiveMinimum", -(2**53)), bound("exclusiveMaximum", 2**53)
    low = max(math.ceil(bound("minimum", above)), math.floor(above) + 1)
    high = min(math.floor(bound("maximum", below)), math.ceil(below) - 1)
    if (step := bound("multipleOf", 1)) < 1 or step % 1:
        raise SchemaError("'multipleOf' must be a whole number")
    levels = range(low + -low % int(step), high + 1, int(step))
    if not 1 <= len(levels) <= MAX_LEVELS:
        raise SchemaError(f"an integer needs a 'minimum' and a 'maximum' that allow 1 to {MAX_LEVELS} values")
    return levels
