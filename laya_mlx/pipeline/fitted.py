"""What is particular to a fitted model: the row that a part becomes, and what its outputs mean.

Its rows hold no question. One pass over a text gives the logits of every label that it knows.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..checkpoint import Checkpoint
from ..checkpoint.temperatures import softmax
from ..checkpoint.tokenizer import Tokenizer
from ..questions import Question, parse_questions
from ..types import Answer, Ids, Output, Row, Scope
from .aggregate import leans
from .source import Part, Source
from .steps import Steps

Submit = Callable[[Sequence[Row]], Steps[list[Output]]]  # runs rows on the engine
_SAME_TEXT = 0.998  # the cosine of a text with itself, less what half precision loses


class Query(NamedTuple):
    source: Source
    part: Part
    early: bool  # whether it may be answered from its words, without the encoder


class Scores(NamedTuple):
    logits: np.ndarray  # for every label of every question
    scope: Scope
    ids: Ids  # all that was read
    early: bool = False


class Head(NamedTuple):
    question: Question  # as it was learned
    columns: np.ndarray  # of each label, among the logits


def row_of(ids: Ids, tok: Tokenizer) -> Row:
    return Row((tok.cls_token_id, *ids, tok.sep_token_id), (len(ids) + 1,), 0)


class FittedHeads:
    extra_tokens = 2  # in a row, besides the part

    def __init__(self, cfg: Mapping[str, Any], checkpoint: Checkpoint | None = None) -> None:
        fitted = cfg["fitted"]
        self.neutral = np.array(fitted["neutral"], np.float32)  # the logits of a text that says nothing
        self.typical = int(fitted["typical"])  # tokens in a training text
        # Whether it keeps the vector of every example, so that `seen_in_training` misses none.
        self.keeps_all_examples = fitted["landmarks"] >= cfg.get("training", {}).get("texts", np.inf)
        # By question id, "any" or "all": the nouls that were learned from pages, and are judged by sentence.
        self.page_nouls: Mapping[str, str] = cfg.get("page_nouls", {})
        self._least_similarity, self._usual_boilerplate = (
            float(fitted["familiarity"]),
            float(fitted["courtesy"]),
        )
        self._heads: dict[str, list[Head]] = defaultdict(list)  # by wording
        count = 0
        for question in parse_questions(cfg["questions"]):
            self._heads[question.prompt].append(Head(question, np.arange(len(question.labels)) + count))
            count += len(question.labels)
        if not count == len(self.neutral) == fitted["outputs"]:
            raise ValueError("its questions are not those that it was fitted to")
        nouls = [columns for alike in self._heads.values() for one, columns in alike if one.type == "noul"]
        self._nouls = np.array(nouls, int).reshape(-1, 2)

    def columns(self, known: Question) -> np.ndarray:
        """Where the labels of one of its own questions lie among the logits."""
        return next(columns for question, columns in self._heads[known.prompt] if question.id == known.id)

    def marks(self, known: Question) -> Answer:
        """What every answer to one of its own questions carries."""
        return {}

    def own_parts(self, source: Source, room: int) -> list[Part] | None:
        """The parts to judge, for a state that must not be cut by the reader. A row has `room` for one."""
        return None

    def read(self, queries: Sequence[Query], submit: Submit) -> Steps[list[Scores]]:
        """Judge one round's parts, of all the states that are in hand."""
        rows = [row_of(query.part.ids, query.source.tok) for query in queries]
        outputs = yield from submit(rows)
        return [
            Scores(output.logits, self._scope(query.part, output), row.ids)
            for query, row, output in zip(queries, rows, outputs, strict=True)
        ]

    def seen_in_training(self, sources: Sequence[Source], room: int, submit: Submit) -> Steps[list[bool]]:
        outputs = yield from submit([row_of(source.ids[:room], source.tok) for source in sources])
        return [bool(output.action_logits[0] >= _SAME_TEXT) for output in outputs]

    def _scope(self, part: Part, output: Output) -> Scope:
        """By the similarity to the nearest example, and by one more head that knows boilerplate."""
        similarity, boilerplate = output.action_logits.tolist()
        mixed = boilerplate > self._usual_boilerplate
        if boilerplate > 0.3 and self._finds_something(output.logits):
            boilerplate = 0.0
        return Scope(not part.ids or similarity < self._least_similarity, boilerplate, mixed)

    def _finds_something(self, logits: np.ndarray) -> bool:
        """A sentence in which a noul finds its rarer answer is no boilerplate, however polite it is."""
        p, neutral = softmax(logits[self._nouls]), softmax(self.neutral[self._nouls])
        return bool((leans(p, neutral) & (neutral <= 0.5)).any())
