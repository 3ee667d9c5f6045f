"""Work that waits on the engine, written once and driven either by a thread or by asyncio.

A `Steps` generator yields each future that it needs, and is resumed when that future is done.
"""

from collections.abc import Generator
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")
Steps = Generator[Future, None, T]


def wait(future: "Future[T]") -> Steps[T]:
    yield future
    return future.result()


def _advance(steps: Steps[Any]) -> tuple[Future | None, Any]:
    try:
        return next(steps), None
    except StopIteration as end:
        return None, end.value


def run(steps: Steps[T]) -> T:
    """Block until `steps` ends. Ctrl-C drops the rows that have not run."""
    future = None
    try:
        while True:
            future, value = _advance(steps)
            if future is None:
                return value
            while not future.done():  # a signal that comes just before a wait is only seen after it
                with suppress(TimeoutError):
                    future.exception(0.1)
    finally:
        if future:
            future.cancel()
        steps.close()


async def arun(steps: Steps[T], on_loop: bool = False, pool: Executor | None = None) -> T:
    """Await `steps`. Cancelling drops the rows not yet run.

    The Python between the waits runs on a thread, or `on_loop` where it is too quick to repay the handover.
    """
    import asyncio

    def abandon(step: asyncio.Future) -> None:
        if not step.cancelled() and not step.exception():
            if future := step.result()[0]:
                future.cancel()
            steps.close()

    while True:
        if on_loop:
            (step := asyncio.get_running_loop().create_future()).set_result(_advance(steps))
        else:
            step = asyncio.get_running_loop().run_in_executor(pool, copy_context().run, _advance, steps)
        try:
            future, value = await asyncio.shield(step)
            if future is None:
                return value
            with suppress(Exception):  # `steps` meets the error itself, when it asks for the result
                await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            step.add_done_callback(abandon)
            raise
