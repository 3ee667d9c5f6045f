"""From a request to its results: read it, admit or refuse it, and run it while its client listens."""

import asyncio
import io
import json
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ..decisions import jev
from ..errors import BusyError, CheckpointError, TooLongError
from ..hooks import PredictContext
from ..log import DecisionLog
from ..options import Options
from ..pipeline.steps import arun
from ..router import RouteDecision
from ..text import state_text
from ..types import Result
from . import body
from .admission import Budgets, Claim, Meter
from .metrics import Metrics
from .models import Models
from .replies import reply
from .settings import Settings
from .turns import Turns
from .wire import Ask, AskRoute

T = TypeVar("T")
_SMALL_WORK = 4096  # characters that take less time to tokenise than to hand to a thread
_SMALL_BODY = 16384  # bytes that take less time to parse than to hand to a thread
_HEAVY = 2**16  # characters of work, or bytes of body
_PAUSE = 0.01  # seconds


class Call(NamedTuple):
    ask: Ask
    questions: dict[Any, Any]
    work: int  # characters to read: every state once for each question
    meter: Meter


class Service:
    """Lives on the event loop. The engine's own queue batches whatever is admitted."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.metrics = settings, Metrics()
        self.log = DecisionLog(settings.log, states=settings.log_states) if settings.log else None
        self.models: Models | None = None
        self.budgets, self.turns = Budgets(settings), Turns()
        # Each thread that runs Python slows the loop, so there are few. Heavy requests take turns on one,
        # which also bounds the tokenizer's memory.
        self._light, self._heavy = ThreadPoolExecutor(2, "laya-light"), ThreadPoolExecutor(1, "laya-heavy")
        self._parsing, self._leaving = asyncio.Lock(), asyncio.Lock()
        self._heavy_at = 0.0  # a heavy body that comes before this time follows on the last
        self._retry: asyncio.Future | None = None
        self.metrics.in_flight.set_function(lambda: self.budgets.places.used)
        self.metrics.ready.set_function(lambda: self.models is not None and not self.fault())

    def ready(self) -> Models:
        if self.models is None:
            raise BusyError("the models are still warming")
        return self.models

    def fault(self) -> str | None:
        """Why requests would fail, if they would."""
        try:
            for agent in self.ready().agents.values():
                agent.model_runner.embeddings.check()
        except CheckpointError as error:
            return str(error)
        if not (self.log and self.log.failing):
            return None
        if not self._retry or self._retry.done():  # a server marked as failing may get no request to try with
            self._retry = asyncio.get_running_loop().run_in_executor(None, self.log.retry)
        return "the decision log cannot be written; its disk may be full"

    async def _receive(self, request: Request, shape: type[Ask], limit: int) -> tuple[Call, Options]:
        """A place is taken only once the body is here, so a stalled upload holds just the bytes it sent."""
        models, budgets, claim = self.ready(), self.budgets, request.state.claim
        budgets.places.check(0, 1)
        data = await body.receive(
            request, limit, self.settings.upload_seconds, lambda size: claim.raise_to(budgets.uploads, size)
        )
        claim.raise_to(budgets.places, 1)
        encoding = request.headers.get("content-encoding", "identity").lower()

        def prepare() -> Call:
            return self._call(body.inflate(data, encoding, limit + 1), shape, limit, claim)

        await self.turns.wait()
        size = len(data) if len(data) >= _HEAVY else len(body.inflate(data, encoding, _HEAVY))
        if size < _SMALL_BODY:
            call = prepare()
        else:
            call = await self._while_connected(request, self._in_turn(prepare, size >= _HEAVY))
        claim.lower_to(budgets.uploads, 0)
        return call, Options(
            **call.ask.keywords(),
            model=models.pick(call.ask.model) or models.pick(call.ask.task),
            hooks=self.log,
            on_predict_start=_identify(request.state.id),
            admit=call.meter.admit,
        )

    async def _in_turn(self, prepare: Callable[[], Call], heavy: bool) -> Call:
        """Large bodies wait unparsed, so that each is counted and admitted or refused before the next."""
        if not heavy:
            return await asyncio.wrap_future(self._light.submit(prepare))
        async with self._parsing:
            if self._heavy_at > time.monotonic():  # JSON's C code stops the loop, which catches up here
                self._heavy.submit(time.sleep, _PAUSE)
            try:
                return await asyncio.wrap_future(self._heavy.submit(prepare))
            finally:
                self._heavy_at = time.monotonic() + _PAUSE

    async def route(self, request: Request) -> RouteDecision:
        call, options = await self._receive(request, AskRoute, self.settings.max_body)
        (state,) = call.ask.all_states()
        return await asyncio.wrap_future(
            self._light.submit(self.ready().route, state, call.questions, options)
        )

    async def answer(
        self, request: Request, shape: type[Ask], limit: int, format: Callable[[list[Result]], Any]
    ) -> Response:
        """The reply is what `format` makes of the results."""
        models, claim = self.ready(), request.state.claim
        call, options = await self._receive(request, shape, limit)
        # Rows of a chosen size can multiply a short request's work many times over.
        resized = options.max_len or options.head_max_len
        heavy = call.work >= (_HEAVY // 64 if resized else _HEAVY)
        on_loop = call.work < _SMALL_WORK and not resized and not self.log  # the log waits for the disk

        def finish(results: list[Result]) -> Response:
            for result in results:
                result["model"] = name = result.get("routing", {}).get("model") or next(iter(models.agents))
                result["answers"] = dict(zip(call.ask.questions, result["answers"].values(), strict=True))
                self.metrics.count(name, result)
            return (_large_reply if heavy else reply)(format(results))

        steps = call.meter.watch(models.runner.steps(call.ask.all_states(), call.questions, options), finish)
        running = arun(steps, on_loop, self._heavy if heavy else self._light)
        response = await self._while_connected(request, running)
        claim.lower_to(self.budgets.places, 0)
        claim.lower_to(self.budgets.work, 0)
        return response

    async def _while_connected(self, request: Request, work: Coroutine[Any, Any, T]) -> T:
        """Once a body has been read, the only message left is that the client has gone."""
        task, gone = asyncio.create_task(work), asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait((task, gone), return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
            async with self._leaving:  # freeing a request's rows holds the loop, so they go one at a time
                if not task.cancel():
                    return task.result()
                await asyncio.wait([task])
            raise ClientDisconnect
        finally:
            task.cancel()
            gone.cancel()

    def _call(self, data: bytes, shape: type[Ask], limit: int, claim: Claim) -> Call:
        value, count = body.parse(data, limit)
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
        claim.raise_to(self.budgets.work, work)
        return Call(ask, questions, work, Meter(claim, ask, len(data), count))


def _large_reply(value: Any) -> Response:
    """As `reply`, but through the encoder that is written in Python, which lets the loop run meanwhile."""
    text = io.BytesIO()
    for part in json.JSONEncoder(separators=(",", ":")).iterencode(value):
        text.write(part.encode())
    return Response(text.getvalue(), media_type="application/json")


def _identify(request_id: str) -> Callable[[PredictContext], None]:
    """So that the log holds the id that the client was given."""
    return lambda ctx: setattr(ctx, "run_id", request_id)
