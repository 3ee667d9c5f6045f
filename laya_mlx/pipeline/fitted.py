"""One state under a fitted model, whose rows hold no question: one output answers them all."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ..checkpoint.temperatures import Temperatures, softmax
from ..options import Options
from ..questions import Question, parse_questions
from ..types import Answer, Limits, Output, ReadRow, Result, Row, Usage
from . import passages
from .aggregate import combine
from .answers import answer, mark_abstentions
from .passages import Habits, Passage
from .request import MODEL_NAME
from .windows import Source

_ACT = 1.0  # it has no action head


class Head(NamedTuple):
    question: Question
    columns: list[int]  # of each label, among the model's outputs


class FittedHeads:
    """Where each of a fitted checkpoint's questions lies in its output."""

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        fitted, questions = cfg["fitted"], parse_questions(cfg["questions"])
        self.neutral = np.array(fitted["neutral"], np.float32)  # logits for a text that says nothing
        self._by_prompt: dict[str, list[Head]] = defaultdict(list)
        self.thresholds: list[float | None] = []  # for each output
        for question in questions:
            first, count = len(self.thresholds), len(question.labels)
            self._by_prompt[question.prompt].append(Head(question, list(range(first, first + count))))
            saved = cfg.get("thresholds", {}).get(str(question.id))
            self.thresholds += [None] * count if saved is None else map(float, saved)
        if not len(self.thresholds) == len(self.neutral) == fitted["outputs"]:
            raise ValueError("its questions and thresholds are not those that it was fitted to")
        nouls = [own for alike in self._by_prompt.values() for one, own in alike if one.type == "noul"]
        self.habits = Habits(
            int(fitted["typical"]),
            float(fitted["familiarity"]),
            float(fitted["courtesy"]),
            [(yes, no) if self.neutral[yes] <= self.neutral[no] else (no, yes) for no, yes in nouls],
        )

    def asked(self, questions: list[Question]) -> "Asked":
        """`questions` are among those that it learned."""
        heads = [Head(question, self._columns(question)) for question in questions]
        starts = list(accumulate((len(head.columns) for head in heads), initial=0))
        return Asked(self, heads, np.array([column for head in heads for column in head.columns]), starts)

    def _columns(self, asked: Question) -> list[int]:
        """Of questions that are worded alike, the one with the same id is meant."""
        alike = sorted(self._by_prompt[asked.prompt], key=lambda head: head.question.id != asked.id)
        for known, columns in alike:
            if known.options == asked.options:
                return columns
        places = (dict(zip(known.options, columns, strict=True)) for known, columns in alike)
        place = next(place for place in places if place.keys() >= set(asked.options))
        return [place[option] for option in asked.options]


@dataclass
class Asked:
    """The questions of one call, laid end to end so that fifty cost little more than one."""

    model: FittedHeads
    heads: list[Head]
    columns: np.ndarray
    starts: list[int]
    temperatures: np.ndarray | None = None  # for each column, once they are known

    def probabilities(self, logits: np.ndarray, temperature: Temperatures) -> np.ndarray:
        """[rows, columns], from [rows, outputs]."""
        starts, sizes = self.starts[:-1], np.diff(self.starts)
        if self.temperatures is None:
            each = [temperature(question.type, len(columns)) for question, columns in self.heads]
            self.temperatures = np.repeat(each, sizes)
        logits = logits[:, self.columns] / self.temperatures
        weights = np.exp(logits - np.maximum.reduceat(logits, starts, 1).repeat(sizes, 1))
        return weights / np.add.reduceat(weights, starts, 1).repeat(sizes, 1)


class FittedRequest:
    """Driven as a `Request` is."""

    def __init__(self, source: Source, asked: Asked, limits: Limits, options: Options) -> None:
        self.source, self.asked, self.options = source, asked, options
        self.kept = passages.kept(source, limits, options)
        self.rounds = passages.read(source, self.kept, asked.model.habits, limits, options)
        self.waiting = next(self.rounds)
        self.read: list[list[Passage]] = []  # in each round

    def rows(self) -> list[Row]:
        return [passages.row_of(passage.ids, self.source.tok) for passage in self.waiting]

    def take(self, outputs: Iterator[Output], temperature: Temperatures) -> None:
        if not self.waiting:
            return
        self.read.append(self.waiting)
        try:
            self.waiting = self.rounds.send([next(outputs) for _ in self.waiting])
        except StopIteration as decided:
            self.waiting, least = [], self.asked.model.habits.familiarity
            self.spans = [(passage.start, passage.end) for passage, _ in decided.value]
            self.out_of_scope = [
                not passage.ids or passages.familiarity(output) < least for passage, output in decided.value
            ]
            logits = np.array([output.logits for _, output in decided.value])
            self.p = self.asked.probabilities(logits, temperature)

    def result(self) -> Result:
        result: Result = {"model": MODEL_NAME, "answers": {}, "usage": self._usage()}
        shares, thresholds = self.p[0].tolist(), self.asked.model.thresholds
        for (question, columns), start in zip(self.asked.heads, self.asked.starts, strict=False):
            if len(self.spans) > 1:
                found, combined = self._combined(question, columns, start)
                p = combined.tolist()
            else:
                found = answer(question, p := shares[start : start + len(columns)], _ACT)
                if self.out_of_scope[0]:
                    found["out_of_scope"] = True
            if thresholds[columns[0]] is not None:
                mark_abstentions([found], thresholds[columns[p.index(max(p))]] or 0)
            result["answers"][question.id] = found
        if self.options.explain:
            result["explain"] = list(self._explained())
        return result

    def unrounded(self) -> tuple[np.ndarray, bool]:
        """The probabilities behind the only question's answer, which never takes rounds."""
        return self._combined(*self.asked.heads[0], 0)[1] if len(self.spans) > 1 else self.p[0], False

    def _combined(self, question: Question, columns: list[int], start: int) -> tuple[Answer, np.ndarray]:
        weighed = question.aggregate == "auto" and not self.options.reference_windows
        temperature = 1.0 if self.asked.temperatures is None else float(self.asked.temperatures[start])
        found, p = combine(
            question,
            self.p[:, start : start + len(columns)],
            [_ACT] * len(self.spans),
            self.spans,
            softmax(self.asked.model.neutral[columns] / temperature) if weighed else None,
            self.out_of_scope,
            temperature,
        )
        if self.options.explain:
            window = found["window"]
            window["text_start"], window["text_end"] = self.source.characters(*self.spans[window["index"]])
        return found, p

    def _usage(self) -> Usage:
        dropped = len(self.source.ids) - len(self.kept.ids)
        usage: Usage = {
            "input_tokens": sum(len(passage.ids) + 2 for read in self.read for passage in read),
            "output_tokens": 0,
            "state_tokens": len(self.source.ids),
            "state_tokens_dropped": dropped,
            "truncated": bool(dropped),
            "truncated_questions": [head.question.id for head in self.asked.heads] if dropped else [],
        }
        if len(self.spans) > 1 or self.options.reference_windows:
            usage["windows"] = len(self.spans)
        return usage

    def _explained(self) -> Iterator[ReadRow]:
        """Each row serves every question, and is listed under the first."""
        for number, read in enumerate(self.read):
            for index, (start, end, ids) in enumerate(read):
                yield {
                    "question": self.asked.heads[0].question.id,
                    "window": index,
                    "round": number,
                    "token_start": start,
                    "token_end": end,
                    "tokens": len(ids) + 2,
                    "text": self.source.tok.decode(passages.row_of(ids, self.source.tok).ids),
                }
