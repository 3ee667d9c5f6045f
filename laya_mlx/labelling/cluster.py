"""Label on a Ray cluster. The driver reads and writes the files, so workers need only the model."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from ..data.records import Record
from ..errors import InputError, needs_extra
from .fingerprint import fingerprint
from .label import Work, take
from .writer import Piece

with needs_extra("ray"):
    import ray

if TYPE_CHECKING:
    from ..agent import Agent

_ROWS = 128  # in one piece
_MOST_AHEAD = 8  # pieces for each worker that may wait for an earlier one, which bounds the driver's memory
_RETRIES = 3  # of a worker whose process or machine dies


def connect(address: str) -> None:
    """Join a cluster, or start one for "local", with Ray's usage reports and cloud look-ups off."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if (os.environ.get("RAY_ADDRESS", address) if address == "auto" else address) != "local":
        ray.init(address=address, logging_level="warning")
        return
    # Even with reports off, a new cluster asks the clouds' metadata addresses where it is, unless it finds
    # ray_bootstrap_config.yaml in its home. So it gets a home of its own, and keeps the user's hub cache.
    from huggingface_hub.constants import HF_HOME

    home = str(Path.home())
    os.environ.update(HOME=_private_home().name, HF_HOME=HF_HOME)
    try:
        ray.init(address="local", include_dashboard=False, logging_level="warning")
    finally:
        os.environ["HOME"] = home


@cache
def _private_home() -> TemporaryDirectory[str]:
    """Kept until the program ends, as the cluster is."""
    folder = TemporaryDirectory(prefix="laya-ray-", ignore_cleanup_errors=True)
    Path(folder.name, "ray_bootstrap_config.yaml").write_text("{}")
    return folder


@dataclass
class OnRay:
    """`workers=` for `label_file`. Each worker calls `load` once, for its own copy of the model."""

    address: str
    load: Callable[[], "Agent"]
    count: int | None = None  # one a machine, by default
    _task: Work | None = field(default=None, init=False)
    _workers: list[Any] = field(default_factory=list, init=False)

    def __call__(self, agent: "Agent", task: Work, records: Iterator[Record]) -> Iterator[Piece]:
        if task is not self._task:  # `agreement` comes back with one task, round after round
            self._start(agent, task)
        idle = self._workers * 2  # each has its next piece waiting
        busy: dict[Any, Any] = {}
        pieces: deque[Any] = deque()
        while batch := take(records, task.piece_rows or _ROWS):
            worker = idle.pop() if idle else busy.pop(ray.wait(list(busy))[0][0])
            pieces.append(worker.label.remote(batch))
            busy[pieces[-1]] = worker
            while pieces[0] not in busy or len(pieces) > _MOST_AHEAD * len(self._workers):
                yield _received(pieces.popleft())
        yield from map(_received, pieces)

    def _start(self, agent: "Agent", task: Work) -> None:
        if not ray.is_initialized():
            connect(self.address)
        count, cpus = self._share()
        actor = ray.remote(num_cpus=cpus, max_restarts=_RETRIES, max_task_retries=_RETRIES)(_Worker)
        expected, self._task = fingerprint(agent), task
        self._workers = [actor.remote(self.load, task, expected) for _ in range(count)]

    def _share(self) -> tuple[int, int]:
        """The number of workers, and the cores that each can have on any machine."""
        cores = [
            int(cpus) for node in ray.nodes() if node["Alive"] and (cpus := node["Resources"].get("CPU"))
        ]
        count = self.count or len(cores)
        if not 0 < count <= sum(cores):
            raise InputError(f"the cluster has {sum(cores)} cores, too few for {count or 1} workers")
        return count, max(1, min(cores) // math.ceil(count / len(cores)))


class _Worker:
    def __init__(self, load: Callable[[], "Agent"], task: Work, expected: str) -> None:
        self.task = task
        # Ray would bury an error from here in its own, so it goes back as a result.
        self.error: Exception | None = None
        try:
            self.agent = load()
            if fingerprint(self.agent) != expected:
                raise InputError("its copy of the model differs from the driver's")
        except (InputError, OSError) as error:
            self.error = InputError(f"the worker on {ray.util.get_node_ip_address()} cannot start: {error}")

    def label(self, records: list[Record]) -> Piece | Exception:
        return self.error or self.task.label(self.agent, records)


def _received(reference: Any) -> Piece:
    if isinstance(piece := ray.get(reference), Exception):
        raise piece
    return piece
