"""Callbacks around a prediction, to audit, redact, cache or gate. A hook that fails stops the call."""

import copy
import inspect
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from .errors import InputError
from .questions import Questions, State
from .types import Result


def _new_id() -> str:
    return os.urandom(16).hex()


@dataclass(eq=False)
class PredictContext:
    """What the hooks of one call share. A start hook may rewrite the input, and an end hook the results."""

    states: list[State]
    questions: Questions
    run_id: str = field(default_factory=_new_id)
    results: list[Result] | None = None
    decision: dict[str, Any] | None = None  # a Router's choice, if every state goes to one checkpoint
    model: str | None = None
    agent: Any = None
    router: Any = None
    max_len: int | None = None
    head_max_len: int | None = None
    usage: dict[str, int] | None = None  # tokens, summed over the results
    started_at: float = field(default_factory=time.perf_counter)
    elapsed_ms: float | None = None
    error: BaseException | None = None
    options: Any = None  # the call's keywords, as an `Options`; to read only

    def skip(self, results: Sequence[Result]) -> None:
        """Answer with `results`, one for each state, and leave the model out. End hooks still run."""
        if not isinstance(results, list | tuple):
            raise InputError("skip takes a list, with one result for each state")
        self.results = copy.deepcopy(list(results))  # so that this call's marks stay out of a cache

    def stop_clock(self) -> None:
        self.elapsed_ms = 1000 * (time.perf_counter() - self.started_at)


class BaseHook:
    """Override the events that you need. Any object with one of these methods also serves."""

    def on_predict_start(self, ctx: PredictContext) -> None:
        """Before the model reads anything."""

    def on_predict_end(self, ctx: PredictContext) -> None:
        """After a call has succeeded, with its final results."""

    def on_error(self, ctx: PredictContext) -> None:
        """After a call, or one of its hooks, has failed. The error is then raised."""

    def on_route(self, ctx: PredictContext) -> None:
        """A Router has chosen for one state. Replace `ctx.decision` to overrule it."""

    def on_load(self, ctx: PredictContext) -> None:
        """A Router has built `ctx.agent`."""

    def on_evict(self, ctx: PredictContext) -> None:
        """A Router has let go of the checkpoint `ctx.model`."""


EVENTS = tuple(name for name in vars(BaseHook) if name.startswith("on_"))
Callback = Callable[[PredictContext], object]
Callbacks = Callback | Sequence[Callback] | None


def gather(hooks: Any = None, start: Callbacks = None, end: Callbacks = None) -> tuple[Any, ...]:
    """One checked tuple from the three keywords, each of which takes one item or several."""
    found = _several(hooks)
    for event, given in (("on_predict_start", start), ("on_predict_end", end)):
        found += [SimpleNamespace(**{event: callback}) for callback in _several(given)]
    for hook in found:
        methods = [getattr(hook, event) for event in EVENTS if hasattr(hook, event)]
        if isinstance(hook, type) or not methods or not all(map(callable, methods)):
            raise InputError(
                f"a hook is an instance with one of the methods {', '.join(EVENTS)}; "
                "give a plain function as on_predict_start= or on_predict_end="
            )
    return tuple(found)


def fire(hooks: Iterable[Any], event: str, ctx: PredictContext) -> None:
    for hook in hooks:
        # Nothing awaits a coroutine here, so a check written as one would silently pass.
        if hasattr(hook, event) and inspect.iscoroutine(pending := getattr(hook, event)(ctx)):
            pending.close()
            raise InputError(f"an {event} hook is async; hooks must be plain functions")


def _several(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
