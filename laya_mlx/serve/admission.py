"""What requests may hold at once: uploads, places, work and memory. Past any of these the answer is 503."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..errors import BusyError, TooLongError
from ..pipeline.steps import Steps
from .settings import Settings
from .wire import Ask

MEMORY = 320 * 2**20  # for all requests together, unless the limits on one request are raised
_QUEUED_WORK, _QUEUED_BODIES = 4, 32  # so many of the largest size
# About the most bytes that Python takes for each of these, from parsing to the encoded reply.
_BODY_BYTE, _JSON_VALUE, _ANSWER, _OPTION, _LABEL_CHARACTER = 12, 200, 1500, 200, 24
_ROW, _ROW_TOKEN, _STATE_TOKEN, _EXPLAINED_TOKEN = 2000, 24, 40, 60


@dataclass(eq=False)
class Budget:
    limit: int
    spare: float = 0.25  # a further share, kept for small claims so that large ones cannot shut them out
    used: int = 0

    def check(self, held: int, wanted: int) -> None:
        limit = self.limit * (1 + self.spare) if wanted <= self.limit // 256 else self.limit
        if wanted > held and self.used - held + wanted > limit:
            raise BusyError("the queue is full; try again shortly")


class Budgets:
    def __init__(self, settings: Settings) -> None:
        self.lock, self.max_work = threading.Lock(), settings.max_work
        scale = max(1, settings.max_work / Settings.max_work, settings.max_body / Settings.max_body)
        self.uploads = Budget(_QUEUED_BODIES * settings.max_body)
        self.places = Budget(settings.max_concurrent, spare=0)
        self.work = Budget(_QUEUED_WORK * settings.max_work)
        self.memory = Budget(int(MEMORY * scale))


class Claim:
    """One request's share of each budget. Any thread may change it, until it is closed."""

    def __init__(self, budgets: Budgets) -> None:
        self.budgets, self.closed = budgets, False
        self._held: dict[Budget, int] = {}

    def raise_to(self, budget: Budget, amount: int) -> None:
        if budget is self.budgets.memory and amount > budget.limit:
            raise TooLongError(
                f"this request would take over {budget.limit >> 20} MiB; send fewer states or options at once"
            )
        with self.budgets.lock:
            self.check_open()
            budget.check(held := self._held.get(budget, 0), amount)
            self._hold(budget, max(held, amount))

    def lower_to(self, budget: Budget, amount: int) -> None:
        with self.budgets.lock:
            self._hold(budget, min(self._held.get(budget, 0), amount))

    def _hold(self, budget: Budget, amount: int) -> None:
        budget.used += amount - self._held.get(budget, 0)
        self._held[budget] = amount

    def check_open(self) -> None:
        if self.closed:
            raise BusyError("the request has ended")

    def close(self) -> None:
        with self.budgets.lock:
            self.closed = True
            for budget in self._held:
                self._hold(budget, 0)


class Meter:
    """Counts a request's rows as they are planned, before they are built: in every window and every group."""

    def __init__(self, claim: Claim, ask: Ask, size: int, values: int) -> None:
        """Claims what is known beforehand, from the body's `size` in bytes and its count of JSON `values`."""
        self.claim, self.size, self.explain = claim, size, ask.explain
        options = sum(len(one.criteria or ()) for one in ask.questions.values())
        labels = sum(
            len(key) + sum(len(str(label)) for label in one.criteria or ())
            for key, one in ask.questions.items()
        )
        reply = _ANSWER * (1 + len(ask.questions)) + _OPTION * options + _LABEL_CHARACTER * labels
        unread = _STATE_TOKEN * size * (ask.overflow == "truncate")  # tokenised, yet in no row
        self.memory = _BODY_BYTE * size + _JSON_VALUE * values + unread + reply * len(ask.all_states())
        claim.raise_to(claim.budgets.memory, self.memory)
        self.tokens = self.rows = 0

    def admit(self, tokens: int, rows: int) -> None:
        budgets = self.claim.budgets
        self.tokens, self.rows = self.tokens + tokens, self.rows + rows
        if self.tokens > budgets.max_work:
            raise TooLongError(
                f"repeated in every window, these questions take over {budgets.max_work:,} "
                "tokens; shorten the state, or ask fewer questions or options"
            )
        self.memory += (_EXPLAINED_TOKEN * tokens + _ROW * rows) * self.explain  # these stay to the end
        built = _ROW * self.rows + _ROW_TOKEN * self.tokens + _STATE_TOKEN * min(self.tokens, self.size)
        self.claim.raise_to(budgets.work, self.tokens)
        self.claim.raise_to(budgets.memory, self.memory + built)

    def watch(self, steps: Steps[Any], finish: Callable[[Any], Any]) -> Steps[Any]:
        """A batch is planned a chunk at a time, and a chunk's rows are gone before the next is run."""
        try:
            while True:
                self.claim.check_open()
                self.tokens = self.rows = 0
                yield next(steps)
        except StopIteration as end:
            return finish(end.value)
        finally:
            steps.close()
