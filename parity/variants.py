"""Temporary changes to a loaded model: the GPU's way of running it, and mistakes for the checks to catch."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import mlx.core as mx

from laya_mlx import Agent
from laya_mlx.engine.linux_cpu.ops import CpuOps
from laya_mlx.engine.model_runner import GPU_POLICY
from laya_mlx.engine.packing import Policy
from laya_mlx.model.heads import Model
from laya_mlx.model.ops import Ops


@contextmanager
def running(agent: Agent, model: Model, policy: Policy | None = None) -> Iterator[None]:
    program = agent.model_runner
    before = program.model, program.policy
    program.model, program.policy = model, policy or program.policy
    try:
        yield
    finally:
        program.model, program.policy = before


@contextmanager
def as_on_a_gpu(agent: Agent, banded: bool = False, **policy: int) -> Iterator[None]:
    """The GPU's operations and packing, on whichever device holds the weights."""
    ops = Ops(fuse=True, banded=banded)
    with running(agent, replace(agent.model_runner.model, ops=ops), replace(GPU_POLICY, **policy)):
        yield


def _wrong_theta(model: Model) -> Model:
    theta = 160000.0 if model.config.local_theta == 10000 else 10000.0
    return replace(model, config=replace(model.config, local_theta=theta))


def _narrow_window(model: Model) -> Model:
    return replace(model, config=replace(model.config, reach=model.config.reach - 1))


def _gelu_in_head(model: Model) -> Model:
    """Feed each head layer's second product the GELU of its first, in place of the ReLU."""
    names = {id(weight): name for name, weight in model.weights.items()}
    hidden: list[mx.array] = []
    plain = CpuOps() if isinstance(model.ops, CpuOps) else model.ops  # one lane, so products come in order

    def linear(x: mx.array, weight: Any, add: mx.array | None = None) -> mx.array:
        name = names.get(id(weight), "")
        y = plain.linear(plain.gelu(hidden.pop()) if ".linear2." in name else x, weight, add)
        if ".linear1." in name:
            hidden.append(y)
        return y

    ops = copy.copy(plain)
    vars(ops)["linear"] = linear
    return replace(model, ops=ops)


MISTAKES: dict[str, Callable[[Model], Model]] = {
    "wrong local theta": _wrong_theta,
    "window off by one": _narrow_window,
    "GELU in the head": _gelu_in_head,
}
