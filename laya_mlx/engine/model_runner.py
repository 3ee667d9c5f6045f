"""A model placed on a device, with the operations and the packing policy that suit it."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

import mlx.core as mx
import numpy as np

from ..checkpoint import Checkpoint
from ..checkpoint.temperatures import softmax
from ..checkpoint.weights import Embeddings, cast, read_weights
from ..errors import CheckpointError, InputError
from ..model.batch import Batch
from ..model.config import EMBEDDINGS
from ..model.heads import Model
from ..model.ops import Ops
from ..types import Output, Row
from . import scheduler
from .linux_cpu.blas import openblas
from .linux_cpu.ops import NARROW
from .linux_cpu.parallel import FEWEST_VALUES, ParallelOps
from .packing import Policy, balance, group

GPU_POLICY = Policy(tokens=16384, max_padding=2048)
_MOST_LANES = 16
_DEVICES = {"gpu": "gpu", "metal": "gpu", "mps": "gpu", "cuda": "gpu", "cpu": "cpu"}
_DTYPES = ("float16", "float32", "bfloat16")


def choose(device: str | None, dtype: str | None, exact: bool = False) -> tuple[str, str]:
    """The device and the precision that arithmetic will really use."""
    has_gpu = mx.is_available(mx.Device(mx.gpu))
    place = _DEVICES.get(str(device).lower()) if device else "gpu" if has_gpu else "cpu"
    if place is None:
        raise InputError(f"unknown device {device!r}; use 'gpu' or 'cpu'")
    if place == "gpu" and not has_gpu:
        raise InputError("MLX finds no GPU on this machine; use device='cpu'")
    if dtype not in (None, *_DTYPES):
        raise InputError(f"unknown dtype {dtype!r}; use one of {', '.join(_DTYPES)}")
    if place == "gpu":
        return place, dtype or "float16"
    return place, dtype if dtype and exact else "float32"


def cpu_policy(width: int, lanes: int) -> Policy:
    """Passes that stay in cache. The narrower the model, the cheaper its attention is to pad."""
    return Policy(tokens=lanes * 2**19 // width, max_padding=32 if width > NARROW else 64)


@cache
def _bound_cache() -> None:
    megabytes = os.environ.get("LAYA_CACHE_MB", "512" if mx.is_available(mx.Device(mx.gpu)) else "64")
    if not megabytes.isdecimal():
        raise InputError(f"LAYA_CACHE_MB must be a whole number, not {megabytes!r}")
    mx.set_cache_limit(int(megabytes) << 20)


class ModelRunner:
    """Built and run on the engine's thread only."""

    def __init__(self, checkpoint: Checkpoint, device: str, dtype: str) -> None:
        _bound_cache()
        self.device, self.dtype = device, getattr(mx, dtype)
        self.blas = openblas() if device == "cpu" and dtype == "float32" else None
        lanes = min(self.blas.threads, _MOST_LANES) if self.blas else 1
        self.policy = GPU_POLICY if device == "gpu" else cpu_policy(checkpoint.config.width, lanes)
        self.embeddings = Embeddings(checkpoint)
        with self.on_device():
            weights = self._place(read_weights(checkpoint))
        self.model = Model(
            checkpoint.config,
            weights,
            ParallelOps(lanes, self.blas.small_kernels) if self.blas else Ops(fuse=device == "gpu"),
        )

    def _place(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Cast a few tensors at a time, so that two copies of the model never exist."""
        del stored[EMBEDDINGS]
        placed: dict[str, Any] = {}
        while names := list(stored)[:6]:
            placed |= {name: cast(stored.pop(name), self.dtype) for name in names}
            mx.eval([placed[name] for name in names])
        mx.clear_cache()
        return placed

    @contextmanager
    def on_device(self) -> Iterator[None]:
        with mx.stream(getattr(mx, self.device)), self.blas.single() if self.blas else nullcontext():
            yield

    def graph(self, rows: Sequence[Row]) -> tuple[mx.array, mx.array]:
        """One unevaluated pass over `rows`, which come longest first."""
        lengths = [len(row.ids) for row in rows]
        batch = Batch.of([rows[part] for part in group(lengths, self.policy.max_padding)])
        ops = self.model.ops.fitted(lengths, self.model.config.width)
        return replace(self.model, ops=ops)(self.embeddings(batch.ids, self.dtype), batch)

    def __call__(self, rows: Sequence[Row]) -> list[Output]:
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index].ids))
        ops, shards = self.model.ops, [order]
        with self.on_device():
            if isinstance(ops, ParallelOps):
                lengths = [len(rows[index].ids) for index in order]
                lanes = min(ops.count, 1 + sum(lengths) * self.model.config.width // FEWEST_VALUES // 2)
                shards = [[order[place] for place in shard] for shard in balance(lengths, lanes)]
                graphs = ops.each(self.graph, [[rows[index] for index in shard] for shard in shards])
            else:
                mx.eval(graphs := [self.graph([rows[index] for index in order])])
        outputs = {}
        for shard, graph in zip(shards, graphs, strict=True):
            logits, actions = map(np.array, graph)
            if not (np.isfinite(logits).all() and np.isfinite(actions).all()):
                raise CheckpointError(
                    f"the model's output is not finite in {self.dtype}; try dtype='float32'"
                )
            for index, scores, action, p in zip(
                shard, logits, actions, softmax(actions).tolist(), strict=True
            ):
                outputs[index] = Output(scores[: len(rows[index].markers)], action, p[0])
        return [outputs[index] for index in range(len(rows))]


def load(checkpoint: Checkpoint, device: str, dtype: str) -> "Future[ModelRunner]":
    return scheduler.call(lambda: ModelRunner(checkpoint, device, dtype))
