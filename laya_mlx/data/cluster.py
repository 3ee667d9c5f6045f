"""Label on a Ray cluster. The driver reads and writes the files, so workers need only the model."""

import logging
import math
import os
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from ..errors import InputError, needs_extra
from .fingerprint import fingerprint
from .label import Work, take
from .records import Record
from .writer import Piece

with needs_extra("ray"):
    import ray
    import ray.data

if TYPE_CHECKING:
    from ..agent import Agent

_ROWS = 128  # in one piece
_PIECES = 1024  # in one dataset, which bounds the driver's memory; workers reload the model for each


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


@dataclass(frozen=True)
class OnRay:
    """`workers=` for `label_file`. Each worker calls `load` for its own copy of the model."""

    address: str
    load: Callable[[], "Agent"]
    count: int | None = None  # one a machine, by default

    def __call__(self, agent: "Agent", task: Work, records: Iterator[Record]) -> Iterator[Piece]:
        if not ray.is_initialized():
            connect(self.address)
            logging.getLogger("ray.data").setLevel(logging.ERROR)
        count, cpus = self._share()
        expected = fingerprint(agent)
        batches = iter(lambda: take(records, task.piece_rows or _ROWS), [])
        # Rows travel pickled: Arrow would impose one type on each of a user's columns.
        while items := [{"data": pickle.dumps(batch)} for batch in islice(batches, _PIECES)]:
            dataset = ray.data.from_items(items, override_num_blocks=len(items))
            dataset.context.execution_options.preserve_order = True
            dataset.context.enable_progress_bars = False
            labelled = dataset.map(
                _Worker,
                fn_constructor_args=(self.load, task, expected),
                compute=ray.data.ActorPoolStrategy(size=count),
                num_cpus=cpus,
            )
            for batch in labelled.iter_batches(batch_size=None):
                for data in batch["data"]:
                    if isinstance(piece := pickle.loads(data), Exception):
                        raise piece
                    yield piece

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
        # Ray restarts an actor whose constructor raises, so the error goes back as a result.
        self.error: Exception | None = None
        try:
            self.agent = load()
            if fingerprint(self.agent) != expected:
                raise InputError("its copy of the model differs from the driver's")
        except (InputError, OSError) as error:
            self.error = InputError(f"the worker on {ray.util.get_node_ip_address()} cannot start: {error}")

    def __call__(self, item: dict[str, Any]) -> dict[str, Any]:
        return {"data": pickle.dumps(self.error or self.task.label(self.agent, pickle.loads(item["data"])))}
