"""The one thread that runs predictions. Callers queue rows; whatever is waiting forms the next batch."""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

import mlx.core as mx

from ..errors import LayaError
from ..types import Output, Row
from .device import exact_float32
from .packing import Policy

T = TypeVar("T")


class Runs(Protocol):
    policy: Policy

    def __call__(self, rows: Sequence[Row]) -> list[Output]: ...


class _Job:
    """One caller's rows. Its future stays pending to the end, so it can be cancelled between batches."""

    def __init__(self, model_runner: Runs, rows: Sequence[Row], most: int | None) -> None:
        self.model_runner, self.rows, self.most = model_runner, rows, most
        # Identical rows run once. Unlike `dict.fromkeys`, a comprehension lets other threads run meanwhile.
        self.waiting = sorted({row: None for row in rows}, key=lambda row: len(row.ids))  # noqa: C420
        self.tokens = sum(len(row.ids) for row in self.waiting)
        self.outputs: dict[Row, Output] = {}
        self.future: Future[list[Output]] = Future()


def _settle(future: Future, value: Any = None, error: BaseException | None = None) -> None:
    if future.set_running_or_notify_cancel():
        future.set_exception(error) if error else future.set_result(value)


class Scheduler:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.calls: deque[tuple[Generator[None, None, Any], Future]] = deque()
        self.jobs: deque[_Job] = deque()
        self.futures: WeakSet[Future] = WeakSet()  # of all that is queued or running
        self.thread: threading.Thread | None = None
        self.pid = 0
        self.stopping = False

    def put(self, queue: deque, item: Any, future: Future) -> None:
        if self.thread and self.pid != os.getpid():
            raise LayaError(
                "MLX does not survive a fork. Start workers with multiprocessing's 'spawn' method, "
                "or load models only after forking"
            )
        with self.changed:
            if self.stopping:
                raise LayaError("the interpreter is exiting")
            if not self.thread:
                self.pid = os.getpid()
                self.thread = threading.Thread(target=self._serve, name="laya-mlx", daemon=True)
                self.thread.start()
                atexit.register(self._stop)
            queue.append(item)
            self.futures.add(future)
            self.changed.notify()

    def _stop(self) -> None:
        if self.thread and self.pid == os.getpid():
            with self.changed:
                self.stopping = True
                self.changed.notify()
            self.thread.join()

    def _serve(self) -> None:
        # Two kinds of work wait here: batches of rows, and calls such as loading a model. While both wait,
        # the kind that has run for less time goes next, so that neither can hold the other up.
        batches_ahead = 0.0  # seconds
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.calls or self.jobs or self.stopping)
                if self.stopping:
                    break
            calling, started = bool(self.calls) and (batches_ahead >= 0 or not self.jobs), time.perf_counter()
            try:
                with exact_float32():
                    self._call() if calling else self._step()
            except BaseException as error:  # nothing may end this thread, since every caller waits on it
                self._fail_all(error)
            seconds = time.perf_counter() - started
            if self.calls and self.jobs:
                batches_ahead += -seconds if calling else seconds
            else:
                batches_ahead = 0.0
        mx.clear_streams()

    def _fail_all(self, cause: BaseException) -> None:
        """After a fault that no one job answers for, the queues cannot be trusted, so they start afresh."""
        with self.changed:
            futures = list(self.futures)
            self.calls.clear()
            self.jobs.clear()
        for future in futures:
            if not future.done():
                error = LayaError(f"the engine failed with {type(cause).__name__}; try the call again")
                error.__cause__ = cause
                with suppress(BaseException):  # a caller's callback runs here
                    _settle(future, error=error)

    def _call(self) -> None:
        slices, future = self.calls.popleft()
        try:
            next(slices)
            self.calls.append((slices, future))
        except StopIteration as end:
            _settle(future, end.value)
        except Exception as error:
            _settle(future, error=error)

    def _step(self) -> None:
        with self.changed:
            taken = self._take()
        jobs = list(dict.fromkeys(job for job, _ in taken))
        if not self._run(taken, alone=len(jobs) == 1):
            for job in jobs:  # whoever caused the failure must not take the others along
                self._run([pair for pair in taken if pair[0] is job], alone=True)
        for job in jobs:
            if not job.waiting and not job.future.done():
                _settle(job.future, [job.outputs[row] for row in job.rows])

    def _run(self, taken: list[tuple[_Job, Row]], alone: bool) -> bool:
        if not taken:
            return True
        first = taken[0][0]
        try:
            outputs = first.model_runner([row for _, row in taken])
        except Exception as error:
            if alone:
                _settle(first.future, error=error)
            return alone
        for (job, row), output in zip(taken, outputs, strict=True):
            job.outputs[row] = output
        return True

    def _take(self) -> list[tuple[_Job, Row]]:
        """One row from each waiting job in turn, so that a long job cannot starve a short one."""
        live = [job for job in self.jobs if not job.future.done()]
        self.jobs.clear()
        if not live:
            return []
        model_runner = live[0].model_runner
        turn = deque(job for job in live if job.model_runner is model_runner)
        budget, pending = model_runner.policy.tokens, sum(job.tokens for job in turn)
        budget = pending // max(1, round(pending / budget))  # equal batches, rather than a small last one
        most = min((job.most for job in turn if job.most), default=pending)
        taken: list[tuple[_Job, Row]] = []
        while turn and len(taken) < most and budget > 0:
            job = turn.popleft()
            row = job.waiting.pop()
            taken.append((job, row))
            job.tokens -= len(row.ids)
            budget -= len(row.ids)
            if job.waiting:
                turn.append(job)
        self.jobs.extend([*(job for job in live if job.model_runner is not model_runner), *turn])
        return taken


_scheduler = Scheduler()


def call(function: Callable[[], T]) -> "Future[T]":
    """Run `function` on the engine's thread, between batches."""

    def whole() -> Generator[None, None, T]:
        yield from ()
        return function()

    return call_in_slices(whole())


def call_in_slices(slices: Generator[None, None, T]) -> "Future[T]":
    """Run a generator on the engine's thread. Wherever it yields, waiting batches get their turn."""
    future: Future[T] = Future()
    _scheduler.put(_scheduler.calls, (slices, future), future)
    return future


def submit(model_runner: Runs, rows: Sequence[Row], most: int | None = None) -> "Future[list[Output]]":
    """Queue `rows`, to run at most `most` at a time."""
    job = _Job(model_runner, rows, most)
    _scheduler.put(_scheduler.jobs, job, job.future) if rows else _settle(job.future, [])
    return job.future
