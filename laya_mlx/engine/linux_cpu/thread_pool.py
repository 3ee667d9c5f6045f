"""The threads that work beside the scheduler's, one for each further core."""

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_workers: list[SimpleQueue] = []


def _serve(tasks: SimpleQueue) -> None:
    while True:
        work, part, done = tasks.get()
        try:
            done.put((work(part), None))
        except BaseException as error:
            done.put((None, error))
        del work, part, done  # or an idle thread would keep an unloaded model alive


def each(work: Callable[[Any], T], parts: Sequence[Any]) -> list[T]:
    """`work` on all `parts` at once."""
    if len(parts) == 1:
        return [work(parts[0])]
    while len(_workers) < len(parts) - 1:
        _workers.append(SimpleQueue())
        threading.Thread(target=_serve, args=(_workers[-1],), name="laya-mlx pool", daemon=True).start()
    replies: list[SimpleQueue] = [SimpleQueue() for _ in parts[1:]]
    for tasks, part, done in zip(_workers, parts[1:], replies, strict=False):
        tasks.put((work, part, done))
    try:
        first = work(parts[0])
    finally:
        others = [done.get() for done in replies]
    for _, error in others:
        if error:
            raise error
    return [first, *(result for result, _ in others)]
