"""Work that waits on the engine, written once and driven either by a thread or by asyncio.

A `Steps` generator yields each future that it needs, and is resumed when that future is done.
"""

from collections.abc import Generator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
Steps = Generator[Future, None, T]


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


async def arun(steps: Steps[T], brief: bool = False) -> T:
    """Await `steps`. Cancelling drops the rows not yet run.

    Its own work is kept off the event loop, unless that is known to be `brief`: less than a handover costs.
    """
    import asyncio

    def abandon(turn: asyncio.Future) -> None:
        if not turn.cancelled() and not turn.exception():
            if future := turn.result()[0]:
                future.cancel()
            steps.close()

    while True:
        if brief:
            (turn := asyncio.get_running_loop().create_future()).set_result(_advance(steps))
        else:
            turn = asyncio.ensure_future(asyncio.to_thread(_advance, steps))
        try:
            future, value = await asyncio.shield(turn)
            if future is None:
                return value
            with suppress(Exception):  # `steps` meets the error itself, when it asks for the result
                await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            turn.add_done_callback(abandon)
            raise
