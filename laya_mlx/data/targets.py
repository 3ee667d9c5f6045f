"""From a cell to a question's right answer, as a distribution over its labels."""

import ast
import difflib
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..files import parse_json
from ..frames import fold, plain, some
from ..questions import Question
from .header import is_blank

NOUL_WORDS = (("false", "no", "n", "f", "0"), ("true", "yes", "y", "t", "1"))


def _number(cell: Any) -> float:
    """NaN for anything else. A comma is a decimal mark, since labels have no thousands."""
    text = fold(cell).replace(",", ".")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return math.nan


def label_key(cell: Any) -> str | float:
    """What stays the same when a spreadsheet rewrites a label: `true` as `TRUE`, or `2` as `2.0`."""
    return fold(cell) if math.isnan(number := _number(cell)) else number


def structured(cell: Any) -> Any:
    """A list or a dict that was saved as text: JSON, or Python's own form, which pandas writes."""
    if isinstance(cell, str) and (text := cell.strip())[:1] + text[-1:] in ("[]", "{}"):
        try:
            cell = parse_json(text, "the cell")
        except InputError as error:
            try:  # NumPy leaves out the commas
                cell = ast.literal_eval(re.sub(r"'\s+'", "', '", text))
            except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
                raise error from None
    if isinstance(cell, dict) and isinstance(cell.get("choices"), list):  # from Label Studio
        return cell["choices"]
    return list(cell) if isinstance(cell, tuple | set) else cell


def listed(cell: Any) -> list[Any]:
    """The labels that a cell names: as a list, or as text such as `billing; refund`."""
    if isinstance(cell := structured(cell), str):
        return [part.strip() for part in re.split(r"[;,|\n]", cell) if part.strip()]
    return cell if isinstance(cell, list) else [cell]


class Targets:
    """The ways that a cell can give one question's answer.

    `first_level` is the number that stands for a score's lowest level. In a column that is not the question's
    `own`, a list may name the nouls that are true. `tags` are the ids of all the nouls that share the column.
    """

    def __init__(
        self, question: Question, first_level: int | None = None, own: bool = True, tags: Sequence[Any] = ()
    ) -> None:
        self.tags = set(map(label_key, tags if len(tags) > 1 else ()))
        self.question, self.own = question, own
        self.lists = self.listed = 0  # how many lists of true nouls were read, and how many named this one
        self.doubtful: dict[str | float, str] = {}
        names = [(str(label), index) for index, label in enumerate(question.labels)]
        if question.type == "noul":
            names = [(option.partition(": ")[0], index) for index, option in enumerate(question.options)]
            taken = {label_key(name) for name, _ in names}
            usual = [(word, index) for index, words in enumerate(NOUL_WORDS) for word in words]
            names += [(word, index) for word, index in usual if label_key(word) not in taken]
        elif question.type == "score":
            names = self._levels(first_level)
        self.names = [name for name, _ in names]
        self.exact: dict[str, set[int]] = {}
        self.loose: dict[str | float, set[int]] = {}
        for name, index in names:
            self.exact.setdefault(name, set()).add(index)
            self.loose.setdefault(label_key(name), set()).add(index)

    def _levels(self, first: int | None) -> list[tuple[str, int]]:
        levels = [(level, index) for index, level in enumerate(self.question.legend)]
        if first is None:
            if any(isinstance(label_key(level), float) for level, _ in levels):
                return levels  # with levels such as 1 to 5, a number is never also a position
            for level, index in levels:
                if (number := re.search(r"\d+", level)) and index != float(number[0]) <= len(levels):
                    self.doubtful.setdefault(float(number[0]), level)
        else:
            levels = [(level, index) for level, index in levels if isinstance(label_key(level), str)]
        return [(str(index + (first or 0)), index) for index in range(len(self.question.legend))] + levels

    def read(self, cell: Any) -> np.ndarray | None:
        """None where the cell gives no label."""
        if is_blank(plain(cell)):
            return None
        if self.tags and (keys := set(map(label_key, listed(cell)))) & self.tags:
            true = label_key(self.question.id) in keys
            self.listed += true
            return np.array([not true, true], np.float32)
        if not (isinstance(cell, str) and label_key(cell) in self.loose):
            cell = structured(cell)
        if isinstance(cell, list):
            return self._from_list(cell)
        return self._from_probabilities(cell) if isinstance(cell, dict) else self._from_value(cell)

    def _from_list(self, items: list[Any]) -> np.ndarray | None:
        """Each item is a vote, unless the list names the nouls that are true."""
        keys = [label_key(item) for item in items]
        votes = bool(keys) and all(key in self.loose for key in keys)
        if self.question.type == "noul" and (self.tags or not self.own) and not votes:
            true = label_key(self.question.id) in keys or any(self.loose.get(key) == {1} for key in keys)
            self.lists, self.listed = self.lists + bool(keys), self.listed + true
            return np.array([not true, true], np.float32)
        return np.mean([self._from_value(item) for item in items], axis=0) if items else None

    def _from_probabilities(self, shares: dict[Any, Any]) -> np.ndarray:
        target = np.zeros(len(self.question.labels), np.float32)
        as_answered = shares.keys() == set(self.question.labels)  # an answer's own `probabilities`
        for label, share in shares.items():
            if share is not None:
                index = self.question.labels.index(label) if as_answered else self._index(label)
                target[index] += _probability(share)
        if abs(target.sum() - 1) > 0.05:
            raise InputError(f"the probabilities add up to {target.sum():.3g}, not 1")
        return target / target.sum()

    def _from_value(self, cell: Any) -> np.ndarray:
        target = np.zeros(len(self.question.labels), np.float32)
        key = label_key(cell)
        number = key if isinstance(key, float) and key not in self.loose else None
        if number is not None and self.question.type == "noul":
            share = _probability(cell)
            target[:] = 1 - share, share
        elif number and self.question.type == "score" and {number // 1, number // 1 + 1} <= self.loose.keys():
            target[[self._index(int(number // 1) + step) for step in (0, 1)]] = 1 - number % 1, number % 1
        else:
            target[self._index(cell)] = 1
        return target

    def _index(self, cell: Any) -> int:
        if self.doubtful and (level := self.doubtful.get(label_key(cell))):
            raise InputError(
                f"{some([cell])} could be the level {level!r}, or a position counted from 0; "
                "give the lowest level's number with --first-level 1 or --first-level 0"
            )
        found = self.exact.get(str(cell).strip()) or self.loose.get(label_key(cell), set())
        if len(found) == 1:
            return next(iter(found))
        if found:
            raise InputError(f"{some([cell])} could be any of {some(self.question.labels[i] for i in found)}")
        if self.question.type == "noul":
            advice = "use yes or no, true or false, or a probability"
        elif meant := difflib.get_close_matches(str(cell)[:200], self.names, 1, 0.7):
            advice = f"did you mean {meant[0]!r}?"
        else:
            advice = f"use one of {some(self.names)}"
        if self.question.type == "score" and label_key(cell) == len(self.question.labels):
            advice += ", or give --first-level 1 if the levels are counted from 1"
        raise InputError(f"unknown label {some([cell])}; {advice}")


def _probability(cell: Any) -> float:
    if not 0 <= (number := _number(cell)) <= 1:
        raise InputError(f"{some([cell])} is not a probability from 0 to 1")
    return number
