"""A state as prose, for a model that learned from plain texts and would be misled by keys and braces."""

import json
from collections.abc import Iterator
from typing import Any

from ..text import state_text, well_formed


def prose(state: Any) -> str:
    """The strings in a dict or a list, one to a line. With none, its JSON."""
    text = state_text(state)
    return text if isinstance(state, str) else "\n".join(strings(state)) or text


def strings(value: Any) -> Iterator[str]:
    """Every value that is text and not blank, at any depth."""
    if isinstance(value, str) and value.strip():
        yield well_formed(value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def place_in_json(state: Any, place: int) -> int:
    """Where a place in `prose(state)` lies in the state's JSON."""
    text, end = state_text(state), 0
    for string in strings(state):
        quoted = json.dumps(string, ensure_ascii=False)
        start = text.index(quoted, end)
        while text.startswith(":", end := start + len(quoted)):  # a key that reads the same
            start = text.index(quoted, end)
        if place <= len(string):
            return start + len(json.dumps(string[:place], ensure_ascii=False)) - 1
        place -= len(string) + 1
    return place


def is_all_text(value: Any) -> bool:
    """Whether `prose` keeps every value in it."""
    if isinstance(value, dict | list | tuple):
        return all(map(is_all_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str)
