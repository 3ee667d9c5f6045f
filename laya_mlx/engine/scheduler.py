"""The one thread that runs predictions. Callers queue rows; whatever is waiting forms the next batch."""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

import mlx.core as mx

from ..errors import LayaError
from ..types import Output, Row
from .linux_cpu import thread_pool
from .packing import Policy

T = TypeVar("T")


class Runs(Protocol):
    policy: Policy

    def __call__(self, rows: Sequence[Row]) -> list[Output]: ...


class _Job:
    """One caller's rows. Its future stays pending to the end, so it can be cancelled between batches."""

    def __init__(self, model_runner: Runs, rows: Sequence[Row], most: int | None) -> None:
        self.model_runner, self.rows, self.most = model_runner, rows, most
        self.waiting = sorted(dict.fromkeys(rows), key=lambda row: len(row.ids))  # identical rows run once
        self.tokens = sum(len(row.ids) for row in self.waiting)
        self.outputs: dict[Row, Output] = {}
        self.future: Future[list[Output]] = Future()


def _settle(future: Future, value: Any = None, error: BaseException | None = None) -> None:
    if future.set_running_or_notify_cancel():
        future.set_exception(error) if error else future.set_result(value)


class Scheduler:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.calls: deque[tuple[Callable[[], Any], Future]] = deque()
        self.jobs: deque[_Job] = deque()
        self.thread: threading.Thread | None = None
        self.pid = 0
        self.stopping = False

    def put(self, queue: deque, item: Any) -> None:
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
            self.changed.notify()

    def _stop(self) -> None:
        if self.thread and self.pid == os.getpid():
            with self.changed:
                self.stopping = True
                self.changed.notify()
            self.thread.join()

    def _serve(self) -> None:
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.calls or self.jobs or self.stopping)
                if self.stopping:
                    break
            self._call() if self.calls else self._step()
        thread_pool.shutdown()
        mx.clear_streams()

    def _call(self) -> None:
        function, future = self.calls.popleft()
        try:
            _settle(future, function())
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
    future: Future[T] = Future()
    _scheduler.put(_scheduler.calls, (function, future))
    return future


def submit(model_runner: Runs, rows: Sequence[Row], most: int | None = None) -> "Future[list[Output]]":
    """Queue `rows`, to run at most `most` at a time."""
    job = _Job(model_runner, rows, most)
    _scheduler.put(_scheduler.jobs, job) if rows else _settle(job.future, [])
    return job.future
