"""The threads that work beside the scheduler's, one for each further core.

MLX computes each thread's products on a thread of its own. If the two share a core, handing over is one
context switch; if not, it wakes a sleeping core, which takes many times as long. So the pairs are pinned,
unless a pass takes several cores but not all.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

import mlx.core as mx

T = TypeVar("T")
_workers: list[tuple[threading.Thread, SimpleQueue]] = []
_libc = ctypes.CDLL(None)
_cores: list[int] = []  # in the order that threads take them, if they are pinned


@cache
def _stream_on(core: int) -> mx.Stream:
    return mx.new_stream(mx.cpu)  # whose thread keeps the affinity of the one that makes it


@contextmanager
def pinned(threads: int) -> Iterator[None]:
    """For a pass on `threads` threads. One alone stays where the kernel has put it."""
    allowed, usual = sorted(os.sched_getaffinity(0)), mx.default_stream(mx.cpu)
    if threads == len(allowed):
        first = os.getpid() % threads  # so that several processes do not all lead from one core
        _cores[:] = allowed[first:] + allowed[:first]
    elif threads > 1:
        yield
        return
    core = _cores[0] if threads > 1 else _libc.sched_getcpu()
    os.sched_setaffinity(0, [core])
    mx.set_default_stream(_stream_on(core))
    try:
        yield
    finally:
        mx.set_default_stream(usual)
        os.sched_setaffinity(0, allowed)


def _serve(tasks: SimpleQueue, number: int) -> None:
    if _cores:
        os.sched_setaffinity(0, [_cores[number % len(_cores)]])
    while task := tasks.get():
        work, part, done = task
        try:
            done.put((work(part), None))
        except BaseException as error:
            done.put((None, error))
        del task, work, part, done  # or an idle thread would keep an unloaded model alive
    mx.clear_streams()


def each(work: Callable[[Any], T], parts: Sequence[Any]) -> list[T]:
    """`work` on all `parts` at once. An MLX array must be evaluated before it passes between threads."""
    while len(_workers) < len(parts) - 1:
        tasks: SimpleQueue = SimpleQueue()
        thread = threading.Thread(
            target=_serve, args=(tasks, len(_workers) + 1), name="laya-mlx pool", daemon=True
        )
        _workers.append((thread, tasks))
        thread.start()
    replies: list[SimpleQueue] = [SimpleQueue() for _ in parts[1:]]
    for (_, tasks), part, done in zip(_workers, parts[1:], replies, strict=False):
        tasks.put((work, part, done))
    try:
        first = work(parts[0])
    finally:
        others = [done.get() for done in replies]
    for _, error in others:
        if error:
            raise error
    return [first, *(result for result, _ in others)]


def shutdown() -> None:
    for thread, tasks in _workers:
        tasks.put(None)
        thread.join()
