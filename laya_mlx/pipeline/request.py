"""One state under its questions: the rows to run next, and the result once none are left."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..checkpoint.temperatures import Temperatures, softmax
from ..errors import TooLongError
from ..options import Options
from ..types import Answer, Limits, Output, ReadRow, Result, Row, ScopeTest, Usage
from . import answers, sentences, tournament
from .aggregate import combine
from .lexicon import Lexicon
from .prompt import Prompt
from .windows import Plan, Source, plan

MODEL_NAME = "laya-rl-agent"
MAX_TOKENS = 20_000_000  # over all the rows of one state


@dataclass
class WindowState:
    """One question on one window, through its rounds."""

    plan: Plan
    index: int  # among the plan's windows
    rounds: Generator[list[tournament.Group], list[np.ndarray], np.ndarray]
    groups: list[tournament.Group] = field(default_factory=list)  # this round's; empty once decided
    neutral: bool = False  # an empty state, in place of a window
    finalists: tournament.Group = ()
    round: int = 0
    temperature: float = 1.0
    p: np.ndarray = field(init=False)
    act: float = field(init=False)


class Request:
    def __init__(
        self,
        source: Source,
        prompts: Sequence[Prompt],
        limits: Limits,
        options: Options,
        scope: ScopeTest | None = None,
    ) -> None:
        self.source, self.prompts, self.options = source, prompts, options
        self.max_len = (options.max_len or limits.max_len) if options.overflow == "truncate" else None
        self.scope = scope
        self.out_of_scope: dict[tuple[int, int], bool] = {}  # by window, for all questions
        self.tokens = 0
        self.read: list[ReadRow] = []
        self.sentences = (
            sentences.split(source, scope, limits, options) if isinstance(scope, Lexicon) else None
        )
        if self.sentences:
            self.out_of_scope |= self.sentences.out_of_scope
        plans, planned = [], 0
        for prompt in prompts:
            found = plan(prompt, source, limits, options)
            plans.append(found := self.sentences.applied(found, limits, options) if self.sentences else found)
            width = sum(end - start for start, end in found.windows) // len(found.windows)
            groups = prompt.size // found.option_room + 1 if found.option_room else 1
            frames = (groups - 1) * (len(prompt.words) + 4)
            tokens = len(found.windows) * (prompt.size + frames + groups * (width + len(found.pinned)))
            planned += tokens
            if options.admit:
                options.admit(tokens, len(found.windows) * groups)
            if planned > MAX_TOKENS:
                raise TooLongError(
                    f"this state and its questions need over {MAX_TOKENS:,} tokens; ask fewer at once"
                )
        # For each question, its state in each window.
        self.windows = [[self._start(found, index) for index in range(len(found.windows))] for found in plans]
        # Windows are weighed against the question's answer on an empty state, which `usage` does not count.
        self.neutral = {
            found.prompt.question.id: self._start(found._replace(windows=[(0, 0)], pinned=()), 0, True)
            for found in plans
            if len(found.windows) > 1
            and found.prompt.question.aggregate == "auto"
            and not options.reference_windows
        }

    def _start(self, found: Plan, index: int, neutral: bool = False) -> WindowState:
        question = found.prompt.question
        most = self.options.group_size if question.type == "choice" else None
        rounds = tournament.rounds(
            question.order, list(map(len, found.prompt.spans)), found.option_room, most
        )
        return WindowState(found, index, rounds, next(rounds), neutral)

    def _open(self) -> list[WindowState]:
        return [
            window
            for windows in (*self.windows, self.neutral.values())
            for window in windows
            if window.groups
        ]

    def rows(self) -> list[Row]:
        """The next round's rows; none once every question is decided."""
        rows = []
        for window in self._open():
            prompt, (start, end) = window.plan.prompt, window.plan.windows[window.index]
            state = self.source.ids[start:end] + window.plan.pinned
            for group in window.groups:
                row = prompt.row(state, group)
                if self.max_len:
                    row = row._replace(ids=row.ids[: self.max_len])
                rows.append(row)
                if window.neutral:
                    continue
                self.tokens += len(row.ids)
                if self.options.explain:
                    self.read.append(
                        {
                            "question": prompt.question.id,
                            "window": window.index,
                            "round": window.round,
                            "token_start": start,
                            "token_end": end,
                            "tokens": len(row.ids),
                            "text": prompt.tok.decode(row.ids),
                        }
                    )
        return rows

    def take(self, outputs: Iterator[Output], temperature: Temperatures) -> None:
        """Consume one output for each row that `rows` last gave."""
        for window in self._open():
            kind, probabilities = window.plan.prompt.question.type, []
            for group in window.groups:
                output = next(outputs)
                window.temperature = temperature(kind, len(group))
                probabilities.append(softmax(output.logits / window.temperature))
                if self.scope and not window.neutral:
                    span = window.plan.windows[window.index]
                    if span not in self.out_of_scope:
                        self.out_of_scope[span] = self.scope(self.source.passage(*span), output)
            window.round, window.finalists, window.act = window.round + 1, window.groups[0], output.act
            try:
                window.groups = window.rounds.send(probabilities)
            except StopIteration as decided:
                window.groups, window.p = [], decided.value

    def result(self) -> Result:
        result: Result = {"model": MODEL_NAME, "answers": {}, "usage": self._usage()}
        for windows in self.windows:
            found, _, window = self._decide(windows)
            question = window.plan.prompt.question
            result["answers"][question.id] = found
            if window.round > 1:
                result.setdefault("tournament", {})[question.id] = {
                    "labels": [question.labels[option] for option in window.finalists],
                    "n": len(question.labels),
                    "rounds": window.round - 1,
                }
        if self.options.explain:
            result["explain"] = self.read
        return result

    def unrounded(self) -> tuple[np.ndarray, bool]:
        """The probabilities behind the first question's answer, and whether it took rounds."""
        _, p, window = self._decide(self.windows[0])
        return p, window.round > 1

    def _decide(self, windows: list[WindowState]) -> tuple[Answer, np.ndarray, WindowState]:
        """A question's answer, its unrounded probabilities, and the window that decided."""
        first = windows[0]
        question, spans = first.plan.prompt.question, first.plan.windows
        if len(windows) == 1:
            found = answers.answer(question, first.p.tolist(), first.act)
            if self.out_of_scope.get(spans[0]):
                found["out_of_scope"] = True
            return found, first.p, first
        neutral = self.neutral.get(question.id)
        found, p = combine(
            question,
            np.stack([one.p for one in windows]),
            [one.act for one in windows],
            spans,
            neutral.p if neutral else None,
            [self.out_of_scope.get(span, False) for span in spans],
            first.temperature,
            [self.sentences.familiarity.get(span, 1) for span in spans] if self.sentences else None,
            bool(self.sentences and self.sentences.foreign),
        )
        deciding = found["window"]
        if self.options.explain:
            deciding["text_start"], deciding["text_end"] = self.source.characters(*spans[deciding["index"]])
        return found, p, windows[deciding["index"]]

    def _usage(self) -> Usage:
        usage: Usage = {"input_tokens": self.tokens, "output_tokens": 0}
        if not self.windows:
            return usage
        length, plans = len(self.source.ids), [windows[0].plan for windows in self.windows]
        dropped = {p.prompt.question.id: length - p.windows[-1][1] + p.windows[0][0] for p in plans}
        usage["state_tokens"], usage["state_tokens_dropped"] = length, max(dropped.values())
        usage["truncated"] = any(dropped.values())
        usage["truncated_questions"] = [key for key, count in dropped.items() if count]
        for asked, (used, *_) in zip(self.prompts, plans, strict=True):
            key = asked.question.id
            if used.size < asked.size:
                usage.setdefault("cut_questions", []).append(key)
            if (distinct := len(set(used.spans))) < len(used.spans):
                counts = {"total": len(used.spans), "distinct": distinct, "tokens_per_option": used.cap}
                usage.setdefault("options", {})[key] = counts
        if (most := max(map(len, self.windows))) > 1 or self.options.reference_windows:
            usage["windows"] = most
        return usage
