"""The threads that work for the scheduler's, one for each further core.

They are joined at exit with their streams cleared, which `ThreadPoolExecutor` has no hook for.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

import mlx.core as mx

T = TypeVar("T")
_workers: list[tuple[threading.Thread, SimpleQueue]] = []


def _serve(tasks: SimpleQueue) -> None:
    while task := tasks.get():
        work, part, future = task
        try:
            future.set_result(_evaluated(work, part))
        except BaseException as error:
            future.set_exception(error)
        del task, work, part, future  # or an idle thread would keep an unloaded model alive
    mx.clear_streams()


def _evaluated(work: Callable[[Any], T], part: Any) -> T:
    mx.eval(result := work(part))
    return result


def each(work: Callable[[Any], T], parts: Sequence[Any]) -> list[T]:
    """Evaluate `work` on all `parts` at once. Any array that it reads must be evaluated already."""
    while len(_workers) < len(parts) - 1:
        tasks: SimpleQueue = SimpleQueue()
        thread = threading.Thread(target=_serve, args=(tasks,), name="laya-mlx pool", daemon=True)
        _workers.append((thread, tasks))
        thread.start()
    futures: list[Future[T]] = [Future() for _ in parts[1:]]
    for (_, tasks), part, future in zip(_workers, parts[1:], futures, strict=False):
        tasks.put((work, part, future))
    try:
        first = _evaluated(work, parts[0])
    finally:
        wait(futures)
    return [first, *(future.result() for future in futures)]


def shutdown() -> None:
    for thread, tasks in _workers:
        tasks.put(None)
        thread.join()
