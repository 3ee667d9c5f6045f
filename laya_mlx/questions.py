"""Check a caller's questions once, and word their options for the model."""

import difflib
import pickle
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cachetools import LRUCache, cached

from .errors import InputError, TooLongError
from .files import read_json
from .text import MAX_CHARACTERS, as_text, well_formed

QTYPES = {"choice": 0, "score": 1, "noul": 2}
MAX_QUESTIONS = 4096
MAX_OPTIONS = 4096
_REMEMBERED_BYTES = 65_536

State = Any
Questions = Mapping[Any, Mapping[str, Any]]

_KEYS = ("type", "instructions", "criteria", "labels", "option_order", "aggregate")
_TYPES = "'choice', 'score' or 'noul' (yes or no)"
_EXAMPLE = '{"type": "noul", "instructions": "Is it late?"}'
_NOUL_DEFAULTS = {"false": "no, the statement does not hold", "true": "yes, the statement holds"}


@dataclass(frozen=True)
class Question:
    id: Any
    type: str
    prompt: str
    labels: tuple[Any, ...]  # choice: the caller's own; score: "0", "1", ...; noul: "false", "true"
    options: tuple[str, ...]  # what the model reads for each label
    order: tuple[int, ...]  # the option shown in each slot
    legend: tuple[str, ...] = ()
    aggregate: str = "auto"

    @property
    def instructions(self) -> str:
        return self.prompt.partition(": ")[2]

    @property
    def names(self) -> tuple[Any, ...]:
        """Its labels as a person knows them: a score's levels in words, and not by position."""
        return self.legend or self.labels


def parse_questions(questions: Questions) -> list[Question]:
    """A program asks the same questions again and again, so the recent ones are remembered."""
    try:  # unlike `==`, a pickle tells 1 from True, and one order of keys from another
        key = pickle.dumps(questions)
    except Exception:
        return _parse_all(questions)
    return list(_remembered(key, questions)) if len(key) <= _REMEMBERED_BYTES else _parse_all(questions)


@cached(LRUCache(64), key=lambda key, _: key, lock=threading.Lock())
def _remembered(key: bytes, questions: Questions) -> list[Question]:
    return _parse_all(questions)


def _parse_all(questions: Questions) -> list[Question]:
    if not isinstance(questions, Mapping):
        raise InputError(
            f"questions must map each id to a question, not be a {type(questions).__name__}; "
            f'write {{"late": {_EXAMPLE}}}'
        )
    if len(questions) > MAX_QUESTIONS:
        raise TooLongError(f"{len(questions):,} questions is over the limit of {MAX_QUESTIONS:,}")
    parsed, size = [], 0
    for key, spec in questions.items():
        try:
            question = _parse(key, spec)
        except InputError as error:
            kind = TooLongError if isinstance(error, TooLongError) else InputError
            raise kind(f"question {key!r}: {error}") from None
        parsed.append(question)
        size += len(question.prompt) + sum(map(len, question.options))
        if size > MAX_CHARACTERS:
            raise TooLongError(f"the questions are over the limit of {MAX_CHARACTERS:,} characters")
    return parsed


def read_questions(source: Questions | str | Path) -> dict[Any, Any]:
    """Questions as given, or from the JSON file at a path, checked before any model loads."""
    if not isinstance(source, str | Path):
        parse_questions(source)
        return dict(source)
    questions = read_json(source)
    try:
        parse_questions(questions)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return questions


def unread_keys(spec: Mapping[str, Any]) -> list[str]:
    """Keys that the model never sees, and that hold something it may have been meant to."""
    return [
        name
        for name, value in spec.items()
        if name not in _KEYS and isinstance(value, str | Mapping | list | tuple) and value
    ]


def _misplaced(spec: Mapping[str, Any], what: str, key: str) -> str:
    """Where `key` is missing, the advice that names the keys which may hold its value."""
    if unread := unread_keys(spec):
        return f"nothing reads {' or '.join(map(repr, unread[:4]))}, so put {what} under {key!r}"
    return ""


def _parse(key: Any, spec: Any) -> Question:
    if not isinstance(key, str | int) or not str(key).strip():
        raise InputError("its id must be a non-blank string")
    if not isinstance(spec, Mapping):
        raise InputError(f"it must be a dict with 'type' and 'instructions', such as {_EXAMPLE}")
    for name in spec:
        if name not in _KEYS and (meant := difflib.get_close_matches(str(name).lower(), _KEYS, 1, 0.8)):
            raise InputError(f"unknown key {name!r}; did you mean {meant[0]!r}?")
    kind, instructions, criteria = spec.get("type"), spec.get("instructions"), spec.get("criteria")
    if kind is None:
        raise InputError(f"it has no 'type'; add one of {_TYPES}")
    if not isinstance(kind, str) or kind not in QTYPES:
        raise InputError(f"unknown type {kind!r}; use {_TYPES}")
    wording = "" if instructions in (None, [], {}) else as_text(instructions, "'instructions'")
    if not wording.strip():
        advice = _misplaced(spec, "the wording", "instructions") or "say what the model should answer"
        raise InputError(f"it has no 'instructions'; {advice}")
    if kind != "noul" and criteria is None and (advice := _misplaced(spec, "the options", "criteria")):
        raise InputError(f"a {kind} needs 'criteria'; {advice}")
    if kind != "noul" and "labels" in spec:
        raise InputError("only a noul takes 'labels'; put options under 'criteria'")
    if isinstance(criteria, Mapping | list | tuple) and len(criteria) > MAX_OPTIONS:
        raise TooLongError(f"{len(criteria):,} options is over the limit of {MAX_OPTIONS:,}")

    legend = _levels(criteria) if kind == "score" else ()
    if kind == "score":
        options: dict[Any, str] = {str(i): f"level {i}: {level}" for i, level in enumerate(legend)}
    else:
        options = (
            _choice_options(criteria) if kind == "choice" else _noul_options(criteria, spec.get("labels"))
        )
    return Question(
        key,
        kind,
        f"{kind} question: {wording}",
        tuple(options),
        tuple(options.values()),
        _order(spec.get("option_order"), len(options)),
        legend,
        _aggregate(spec.get("aggregate", "auto"), kind),
    )


def _describe(value: Any) -> str:
    return "" if value is None else as_text(value, "a description", stringify=True)


def _choice_options(criteria: Any) -> dict[Any, str]:
    if not isinstance(criteria, Mapping | list | tuple) or not criteria:
        raise InputError("a choice needs 'criteria': a list of labels, or a dict of label to description")
    options: dict[Any, str] = {}
    names = set()
    for label in criteria:
        if not isinstance(label, str | int | float):
            raise InputError(f"a label must be a string, number or boolean, not {type(label).__name__}")
        name = well_formed(str(label))
        if label in options or name in names:
            raise InputError(f"the label {label!r} repeats an earlier one")
        names.add(name)
        description = _describe(criteria[label]) if isinstance(criteria, Mapping) else ""
        options[label] = f"{name}: {description}" if description else name
    return options


def _levels(criteria: Any) -> tuple[str, ...]:
    if not isinstance(criteria, list | tuple) or not criteria:
        raise InputError("a score needs 'criteria': a list of levels, from low to high")
    if any(level is None for level in criteria):
        raise InputError("a level is None; describe every level")
    return tuple(map(_describe, criteria))


def _sides(given: Any, name: str) -> dict[str, Any]:
    """A noul's optional dict, under the keys "false" and "true"."""
    if given is None:
        return {}
    sides = {str(key).lower(): value for key, value in given.items()} if isinstance(given, Mapping) else None
    if sides is None or len(sides) != len(given) or not sides.keys() <= _NOUL_DEFAULTS.keys():
        wrong = "".join([f", not {key!r}" for key in sides or () if key not in _NOUL_DEFAULTS][:1])
        raise InputError(f"a noul's {name!r} must be a dict keyed 'true' and 'false'{wrong}")
    return sides


def _noul_options(criteria: Any, labels: Any) -> dict[Any, str]:
    described = _sides(criteria, "criteria")
    words = {side: side for side in _NOUL_DEFAULTS} if labels is None else _sides(labels, "labels")
    if len({word.strip() for word in words.values() if isinstance(word, str)} - {""}) != 2:
        raise InputError("'labels' must give 'true' and 'false' two different, non-blank words")
    return {
        side: f"{well_formed(words[side].strip())}: {_describe(described.get(side)) or default}"
        for side, default in _NOUL_DEFAULTS.items()
    }


def _order(order: Any, count: int) -> tuple[int, ...]:
    if order is None:
        return tuple(range(count))
    whole = isinstance(order, list | tuple) and all(type(slot) is int for slot in order)
    if not whole or sorted(order) != list(range(count)):
        raise InputError(f"'option_order' must hold each of 0 to {count - 1} once")
    return tuple(order)


def _aggregate(rule: Any, kind: str) -> str:
    allowed = ("auto", "mean") if kind == "choice" else ("auto", "mean", "any", "all")
    if rule not in allowed:
        raise InputError(f"a {kind}'s 'aggregate' must be one of {', '.join(allowed)}")
    return rule
