"""The threads that the engine's thread keeps at its command, one for each further core."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

import mlx.core as mx

T = TypeVar("T")
_members: list[tuple[threading.Thread, SimpleQueue]] = []


def _serve(orders: SimpleQueue) -> None:
    with mx.stream(mx.cpu):
        while order := orders.get():
            work, part, future = order
            try:
                future.set_result(_evaluated(work, part))
            except Exception as error:
                future.set_exception(error)
            del order, work, part, future  # or an idle thread would keep an unloaded model alive
    mx.clear_streams()


def _evaluated(work: Callable[[Any], T], part: Any) -> T:
    mx.eval(result := work(part))
    return result


def each(work: Callable[[Any], T], parts: Sequence[Any]) -> list[T]:
    """Evaluate `work` on all `parts` at once. Any array that it reads must be evaluated already."""
    while len(_members) < len(parts) - 1:
        orders: SimpleQueue = SimpleQueue()
        _members.append(
            (threading.Thread(target=_serve, args=(orders,), name="laya-mlx lane", daemon=True), orders)
        )
        _members[-1][0].start()
    futures: list[Future[T]] = [Future() for _ in parts[1:]]
    for (_, orders), part, future in zip(_members, parts[1:], futures, strict=False):
        orders.put((work, part, future))
    try:
        first = _evaluated(work, parts[0])
    finally:
        wait(futures)
    return [first, *(future.result() for future in futures)]


def dismiss() -> None:
    for thread, orders in _members:
        orders.put(None)
        thread.join()
