"""Judge a replay by a person's labels: which is right more often, the logged answer or the new one."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..agent import Agent
from ..data.records import Record
from ..data.table import Table
from ..data.targets import Targets, label_key
from ..errors import InputError
from ..frames import fold, some
from ..pipeline.passages import familiarity, row_of
from ..pipeline.prose import prose
from ..questions import Question, parse_questions
from ..text import state_text
from .replay import ABSTAINED, NOT_ASKED, OUT_OF_SCOPE, Outcome
from .store import Decision

_NO_ANSWER = (ABSTAINED, NOT_ASKED, OUT_OF_SCOPE)
_SAME_TEXT = 0.998  # the cosine of a text with itself, less what half precision loses


class Labels:
    """A table of decisions' ids, with a column for each question. A blank cell is no label."""

    def __init__(self, path: Path) -> None:
        try:
            self.table = table = Table(path, "id")
        except InputError as error:
            raise InputError(str(error).partition(". Name one with")[0]) from None
        self.rows: dict[int, Record] = {}
        self.text_column = table.find("text")
        for record in table:
            if record.problem:
                raise InputError(f"{self._where(record)}: {record.problem}")
            if not fold((cell := record.cells.get(table.state_columns[0])) or ""):
                continue  # an example that is not from the log
            if not isinstance(number := label_key(cell), float) or not number.is_integer():
                raise InputError(f"{self._where(record)}: {some([cell])} is not a decision's id")
            if (first := self.rows.setdefault(int(number), record)).cells != record.cells:
                raise InputError(f"{self._where(record)}: the id {cell} is also in row {first.number}")

    def _where(self, record: Record) -> str:
        return f"{self.table}, row {record.number}"

    def decisions(self, logged: Iterable[Decision], whole_log: bool) -> list[Decision]:
        """Those that have a row. Every log counts from 1, so a row's text must be its decision's."""
        found = [one for one in logged if one.id in self.rows]
        if whole_log and (missing := self.rows.keys() - {one.id for one in found}):
            raise InputError(f"{self._where(self.rows[min(missing)])}: the log has no id {min(missing)}")
        for one in found if self.text_column else ():
            text = (record := self.rows[one.id]).cells.get(str(self.text_column))
            if one.state is not None and _letters(text or "") not in ("", _letters(one.state)):
                raise InputError(
                    f"{self._where(record)}: its text is not that of decision {one.id}, "
                    f"{some([prose(one.state)])}. Is the table from another log, or was a column sorted "
                    "alone? If you edited the text, empty that cell"
                )
        return found

    def truth(self, one: Outcome, asked: Mapping[str, Any]) -> tuple[str, bool, bool] | None:
        """The label, and whether each answer was that. It may be one that only one of the models knows."""
        key, record = one.question, self.rows[one.decision.id]
        cell = record.cells.get(self.table.find(key) or "")
        new, old = (
            parse_questions({key: specs.get(key) or asked[key]})[0]
            for specs in (asked, one.decision.questions)
        )
        problems = []
        for question in new, old:
            try:
                target = Targets(question).read(cell)
            except InputError as error:
                problems.append(error)
                continue
            if target is None:
                return None
            label = _in_words(question, str(question.labels[target.argmax()]))
            before, after = _in_words(old, one.before), _in_words(new, one.after)
            return label, label_key(before) == label_key(label), label_key(after) == label_key(label)
        raise InputError(f"{self._where(record)}, column {key!r}: {problems[0]}")


def _letters(state: Any) -> str:
    """What is left of a text whatever a spreadsheet does to its numbers, dates and quotes."""
    text = "".join(letter for letter in fold(prose(state)) if letter.isalpha())
    return text if len(text) > 8 else ""


def _in_words(question: Question, label: str) -> str:
    return question.legend[int(label)] if question.type == "score" and label not in _NO_ANSWER else label


def fitted_on(agent: Agent, decisions: Sequence[Decision]) -> Iterator[bool]:
    """Whether a fitted model was given each state as an example. It keeps their vectors, but no text."""
    as_text, room = prose if agent.cfg.get("prose") else state_text, agent.checkpoint.limits.max_len - 2
    encoded = agent.tok.encode_all(as_text(one.state).strip() for one in decisions)
    outputs = agent.forward([row_of(ids[:room], agent.tok) for ids in encoded])
    return (familiarity(output) >= _SAME_TEXT for output in outputs)


@dataclass
class Tally:
    """One question's labelled rows."""

    rows: int = 0
    before: int = 0  # right
    after: int = 0
    silent_before: int = 0  # gave no answer
    silent_after: int = 0
    mended: int = 0  # right only now
    broken: int = 0  # right only before

    def add(self, one: Outcome, before: bool, after: bool) -> None:
        self.rows += 1
        self.before += before
        self.after += after
        self.silent_before += one.before in _NO_ANSWER
        self.silent_after += one.after in _NO_ANSWER
        self.mended += after and not before
        self.broken += before and not after

    @property
    def chance(self) -> float:
        """How often two equally good models would differ by this much: McNemar's exact test."""
        differ, fewer = self.mended + self.broken, min(self.mended, self.broken)
        return min(1.0, 2 * sum(math.comb(differ, count) for count in range(fewer + 1)) / 2**differ)
