"""From a JSON Schema or a pydantic class to questions, and from their answers back to values."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import InputError, naming
from ..pipeline.answers import answer_value
from ..questions import MAX_QUESTIONS
from ..types import Answer

MAX_LEVELS = 10
MAX_NESTING = 16


class SchemaError(InputError):
    """A schema asks for something that a choice, a score or a noul cannot give."""


Answers = Mapping[Any, Answer]


@dataclass(frozen=True)
class Field:
    """A field that one question answers."""

    key: str  # the question's id: the field's path, joined by dots
    question: dict[str, Any]
    values: dict[str, Any]  # by label; a noul has none

    def leaves(self) -> Iterator["Field"]:
        yield self

    def value(self, answers: Answers) -> Any:
        answer = answers[self.key]
        return None if answer.get("low_confidence") or answer.get("out_of_scope") else self._value(answer)

    def _value(self, answer: Answer) -> Any:
        return self.values[str(answer_value(answer))] if self.values else answer_value(answer)


@dataclass(frozen=True)
class Probability(Field):
    """A number from 0 to 1: a noul's probability, kept off a bound that the schema excludes."""

    low: float
    high: float

    def _value(self, answer: Answer) -> float:
        return min(max(answer["noul"], self.low), self.high)


@dataclass(frozen=True)
class EnumList:
    """A list of enum values, with a noul for each."""

    items: list[tuple[Field, Any]]
    fewest: int
    most: int

    def leaves(self) -> Iterator[Field]:
        return (field for field, _ in self.items)

    def value(self, answers: Answers) -> list[Any] | None:
        votes = [field.value(answers) for field in self.leaves()]
        if None in votes:  # to leave an unsure value out would say that it does not apply
            return None
        likeliest = sorted(self.leaves(), key=lambda field: -answers[field.key]["noul"])
        kept = {field.key for field in likeliest[: min(max(sum(votes), self.fewest), self.most)]}
        return [value for field, value in self.items if field.key in kept]


class Object(dict[str, Any]):
    """The schema itself, or an object nested in it: its fields by name."""

    def leaves(self) -> Iterator[Field]:
        for field in self.values():
            yield from field.leaves()

    def value(self, answers: Answers) -> dict[str, Any]:
        return {name: field.value(answers) for name, field in self.items()}


def fields_of(schema: Any) -> Object:
    if hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema()
    if not _has_properties(schema):
        raise SchemaError("a schema is a pydantic class, or a JSON Schema object with 'properties'")
    return _object(schema, schema, (), set())


def _has_properties(spec: Any) -> bool:
    return isinstance(spec, Mapping) and isinstance(found := spec.get("properties"), Mapping) and bool(found)


def _object(
    spec: Mapping[str, Any], root: Mapping[str, Any], path: tuple[str, ...], keys: set[str]
) -> Object:
    """`keys` gathers the question ids of the whole schema."""
    if len(path) > MAX_NESTING:
        raise SchemaError(f"field {path[0]!r}: it contains itself, or nests over {MAX_NESTING} objects deep")
    # Two fields of one class, such as a buyer and a seller, would otherwise ask the same questions.
    about = f"About `{'.'.join(path)}`" + (f" ({spec['description']})" if spec.get("description") else "")
    fields = Object()
    for name, given in spec["properties"].items():
        key = ".".join([*path, str(name)])
        with naming(f"field {key!r}", SchemaError):
            own = _unwrap(given, root)
        if _has_properties(own):
            fields[name] = _object(own, root, (*path, str(name)), keys)
            continue
        with naming(f"field {key!r}", SchemaError):
            fields[name] = _field(key, name, own, root)
            for leaf in fields[name].leaves():
                if leaf.key in keys:
                    raise SchemaError(f"another field also has the path {leaf.key!r}; rename one")
                keys.add(leaf.key)
                if "aggregate" in own:
                    leaf.question["aggregate"] = own["aggregate"]
                if path:
                    leaf.question["instructions"] = f"{about}: {leaf.question['instructions']}"
            if len(keys) > MAX_QUESTIONS:
                raise SchemaError(f"the schema needs over {MAX_QUESTIONS:,} questions")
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


def _field(key: str, name: str, spec: Mapping[str, Any], root: Mapping[str, Any]) -> Field | EnumList:
    kind, described = spec.get("type"), spec.get("description")
    if isinstance(kind, list) and len(real := [one for one in kind if one != "null"]) == 1:
        kind = real[0]
    if values := _enum(spec):
        wording = described or f"Which {name} fits best?"
        return Field(key, {"type": "choice", "instructions": wording, "criteria": list(values)}, values)
    noul = {"type": "noul", "instructions": described or f"Does `{name}` apply?"}
    if kind == "boolean":
        return Field(key, noul, {})
    if kind == "number":
        return Probability(key, noul, {}, *_unit_range(spec))
    if kind == "integer":
        levels = _levels(spec)
        wording = described or f"Rate {name}, from {levels[0]} to {levels[-1]}."
        question = {"type": "score", "instructions": wording, "criteria": list(map(str, levels))}
        return Field(key, question, {str(index): level for index, level in enumerate(levels)})
    if kind == "array":
        return _enum_list(key, described or f"Which {name} apply?", spec, root)
    raise SchemaError(
        f"the model cannot give type {kind!r}; use an enum, a list of enum values, a boolean, a bounded "
        "integer, a number from 0 to 1, or an object whose 'properties' are these"
    )


def _enum(spec: Mapping[str, Any]) -> dict[str, Any]:
    return (
        _by_label(spec["enum"]) if "enum" in spec else _by_label([spec["const"]]) if "const" in spec else {}
    )


def _enum_list(key: str, wording: str, spec: Mapping[str, Any], root: Mapping[str, Any]) -> EnumList:
    if not (values := _enum(_unwrap(spec.get("items", {}), root))):
        raise SchemaError("a list's 'items' must be an enum")
    fewest, most = spec.get("minItems", 0), spec.get("maxItems", len(values))
    if type(fewest) is not int or type(most) is not int or not 0 <= fewest <= min(most, len(values)):
        raise SchemaError(
            f"'minItems' and 'maxItems' must allow a list of up to {len(values)} distinct values"
        )
    items = [
        (
            Field(f"{key}.{label}", {"type": "noul", "instructions": f"{wording} Does `{label}` apply?"}, {}),
            value,
        )
        for label, value in values.items()
    ]
    return EnumList(items, fewest, most)


def _unit_range(spec: Mapping[str, Any]) -> tuple[float, float]:
    low, high = (
        spec.get("exclusiveMinimum", spec.get("minimum")),
        spec.get("exclusiveMaximum", spec.get("maximum")),
    )
    if (low, high) != (0, 1) or "multipleOf" in spec:
        raise SchemaError("a number is a probability: give it 'minimum' 0, 'maximum' 1 and no 'multipleOf'")
    return 0.0001 if "exclusiveMinimum" in spec else 0.0, 0.9999 if "exclusiveMaximum" in spec else 1.0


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
