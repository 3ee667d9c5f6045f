"""Label on a Ray cluster. The driver reads and writes the files, so workers need only the model."""

import atexit
import math
import os
import secrets
import site
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError, needs_extra
from ..files import atomic_write

with needs_extra("ray"):
    import ray

if TYPE_CHECKING:
    from ..agent import Agent

_MOST_AHEAD = 8  # results for each worker that may wait for an earlier one, which bounds the driver's memory
_RETRIES = 3  # of a worker whose process or machine dies
# A program that holds a new cluster until its input closes. Ray would ask a cloud about any TPU it counted.
_HEAD = """
import sys, ray
quiet = {"include_dashboard": False, "logging_level": "warning", "log_to_driver": False}
cluster = ray.init("local", resources={"TPU": 0}, **quiet)
print(cluster.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


def connect(address: str) -> None:
    """Join a cluster, or start one for "local"."""
    if (os.environ.get("RAY_ADDRESS", address) if address == "auto" else address) == "local":
        address = _start_cluster()
    ray.init(address, logging_level="warning")


def head_environment() -> dict[str, str]:
    """The environment in which a new cluster sends no usage reports and makes no cloud look-ups.

    Even with reports off, it asks the clouds' metadata addresses where it is, unless its home folder has a
    ray_bootstrap_config.yaml. So it gets a home of its own, and is pointed to what it needs from the user's.
    """
    from huggingface_hub.constants import HF_HOME

    home = Path.home() / ".cache/laya-mlx/ray-home"
    home.mkdir(0o700, parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # This process joins with the user's own token, which Ray would create here too if it saw the real home.
    if not (token := Path.home() / ".ray/auth_token").exists():
        token.parent.mkdir(0o700, exist_ok=True)
        with atomic_write(token) as draft:
            draft.write_text(secrets.token_hex(32))
    users = {"RAY_AUTH_TOKEN_PATH": str(token), "HF_HOME": HF_HOME, "PYTHONUSERBASE": site.getuserbase()}
    return {**users, **os.environ, "HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0"}


def _start_cluster() -> str:
    """The address of a new cluster on this machine, which ends when this program does."""
    head = subprocess.Popen(
        [sys.executable, "-P", "-c", _HEAD],
        env=head_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,  # or Ctrl-C would end it before the driver
    )
    atexit.register(head.communicate)
    atexit.register(ray.shutdown)  # which therefore runs first
    assert head.stdout
    if not (address := head.stdout.readline().strip()):
        raise InputError("the local Ray cluster did not start; its own error is above")
    return address


@dataclass
class OnRay:
    """`workers=` for `label_file`. Each worker calls `load` once, for its own copy of the model."""

    address: str
    load: Callable[[], "Agent"]
    count: int | None = None  # one a machine, by default
    _task: Any = field(default=None, init=False)
    _workers: list[Any] = field(default_factory=list, init=False)

    def __call__(self, agent: "Agent", task: Any, batches: Iterator[Any]) -> Iterator[Any]:
        if task is not self._task:  # `agreement` comes back with the same task, round after round
            self._start(agent, task)
        idle = self._workers * 2  # each has its next batch waiting
        busy: dict[Any, Any] = {}
        results: deque[Any] = deque()
        for batch in batches:
            worker = idle.pop() if idle else busy.pop(ray.wait(list(busy))[0][0])
            results.append(worker.work.remote(batch))
            busy[results[-1]] = worker
            while results[0] not in busy or len(results) > _MOST_AHEAD * len(self._workers):
                yield _received(results.popleft())
        yield from map(_received, results)

    def _start(self, agent: "Agent", task: Any) -> None:
        if not ray.is_initialized():
            connect(self.address)
        count, cpus = self._share()
        actor = ray.remote(num_cpus=cpus, max_restarts=_RETRIES, max_task_retries=_RETRIES)(_Worker)
        self._task, self._workers = task, [actor.remote(self.load, task, agent.digest) for _ in range(count)]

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
    def __init__(self, load: Callable[[], "Agent"], task: Any, digest: str) -> None:
        self.task = task
        # Ray would bury an error from here in its own, so it goes back as a result.
        self.error: Exception | None = None
        try:
            self.agent = load()
            if self.agent.digest != digest:
                raise InputError("its copy of the model differs from the driver's")
        except (InputError, OSError) as error:
            self.error = InputError(f"the worker on {ray.util.get_node_ip_address()} cannot start: {error}")

    def work(self, batch: Any) -> Any:
        return self.error or self.task(self.agent, batch)


def _received(reference: Any) -> Any:
    if isinstance(result := ray.get(reference), Exception):
        raise result
    return result
