"""From a request to its results: read it, admit or refuse it, and run it while its client listens."""

import asyncio
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from starlette.requests import ClientDisconnect, Request

from ..decisions import jev
from ..errors import BusyError, TooLongError
from ..hooks import PredictContext
from ..log import DecisionLog
from ..options import Options
from ..router import RouteDecision
from ..text import state_text
from ..types import Result
from . import body
from .metrics import Metrics
from .models import Models
from .settings import Settings
from .wire import Ask, AskRoute

_QUEUED_WORK = 4  # the queue holds this many requests of the largest size
_SMALL_WORK = 4096  # characters that take less time to tokenise than to hand to a thread
_SMALL_BODY = 16384  # bytes that take less time to parse than to hand to a thread


class Call(NamedTuple):
    ask: Ask
    questions: dict[Any, Any]
    work: int  # characters to read: every state once for each question


class Service:
    """Lives on the event loop. The engine's own queue batches whatever is admitted."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.metrics = settings, Metrics()
        self.log = DecisionLog(settings.log, states=settings.log_states) if settings.log else None
        self.models: Models | None = None
        self.requests = self.work = 0
        self.metrics.in_flight.set_function(lambda: self.requests)
        self.metrics.ready.set_function(lambda: self.models is not None)

    def ready(self) -> Models:
        if self.models is None:
            raise BusyError("the models are still warming")
        return self.models

    async def _receive(self, request: Request, shape: type[Ask], limit: int) -> tuple[Call, Options]:
        """A place is taken only once the body is here, so a stalled upload holds none."""
        models = self.ready()
        self._check_room(0)
        data = await body.receive(request, limit, self.settings.upload_seconds)
        encoding = request.headers.get("content-encoding", "identity").lower()

        def prepare() -> Call:
            return self._call(body.parse(data, encoding, limit), shape)

        small = len(data) < _SMALL_BODY and encoding == "identity"
        call = prepare() if small else await asyncio.to_thread(prepare)
        return call, Options(
            **call.ask.keywords(),
            model=models.pick(call.ask.model) or models.pick(call.ask.task),
            hooks=self.log,
            on_predict_start=_identify(request.state.id),
        )

    async def route(self, request: Request) -> RouteDecision:
        call, options = await self._receive(request, AskRoute, self.settings.max_body)
        (state,) = call.ask.all_states()
        with self._admitted(call.work):
            return await asyncio.to_thread(self.ready().route, state, call.questions, options)

    async def answer(self, request: Request, shape: type[Ask], limit: int) -> list[Result]:
        models = self.ready()
        call, options = await self._receive(request, shape, limit)
        with self._admitted(call.work):
            on_loop = call.work < _SMALL_WORK and not self.log  # the log waits for the disk
            running = models.runner.arun(call.ask.all_states(), call.questions, options, on_loop)
            results = await _while_connected(request, asyncio.create_task(running))
        for result in results:
            result["model"] = name = result.get("routing", {}).get("model") or next(iter(models.agents))
            result["answers"] = dict(zip(call.ask.questions, result["answers"].values(), strict=True))
            self.metrics.decisions.labels(name).inc()
            self.metrics.tokens.labels(name).inc(result["usage"]["input_tokens"])
        return results

    def _call(self, value: Any, shape: type[Ask]) -> Call:
        ask = shape.check(value)
        # Jev allows an id of spaces alone, and the library does not: its place stands in for it.
        questions = {
            key if key.strip() or not key else place: jev.complete(question)
            for place, (key, question) in enumerate(value.get("questions", {}).items())
        }
        wording = len(json.dumps(questions, ensure_ascii=False))
        work = sum(len(state_text(state)) * len(questions) + wording for state in ask.all_states())
        if work > self.settings.max_work:
            raise TooLongError(
                f"reading each state once for each question comes to {work:,} characters, and the limit is "
                f"{self.settings.max_work:,}; shorten the state or ask fewer questions"
            )
        return Call(ask, questions, work)

    def _check_room(self, work: int) -> None:
        if (
            self.requests >= self.settings.max_concurrent
            or self.work + work > _QUEUED_WORK * self.settings.max_work
        ):
            raise BusyError("the queue is full; try again shortly")

    @contextmanager
    def _admitted(self, work: int) -> Iterator[None]:
        self._check_room(work)
        self.requests, self.work = self.requests + 1, self.work + work
        try:
            yield
        finally:
            self.requests, self.work = self.requests - 1, self.work - work


def _identify(request_id: str) -> Callable[[PredictContext], None]:
    """So that the log holds the id that the client was given."""
    return lambda ctx: setattr(ctx, "run_id", request_id)


async def _while_connected(request: Request, task: "asyncio.Task[list[Result]]") -> list[Result]:
    """Once a body has been read, the only message left is that the client has gone."""
    gone = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((task, gone), return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        gone.cancel()
