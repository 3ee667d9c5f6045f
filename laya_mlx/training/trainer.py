"""One training step: the loss, its gradient and the update."""

from collections.abc import Sequence
from contextlib import nullcontext

import mlx.core as mx
import numpy as np

from ..engine.linux_cpu.blas import openblas
from ..engine.linux_cpu.gradients import CpuGradientOps
from ..engine.linux_cpu.ops import NARROW
from ..engine.model_runner import GPU_POLICY, choose
from ..engine.packing import group
from ..model.batch import Batch
from ..model.config import EMBEDDINGS, Config
from ..model.heads import Model
from ..model.ops import Ops
from .config import TrainConfig
from .dataset import TrainingRow

Arrays = dict[str, mx.array]
_MOMENTUM, _MEMORY = 0.9, 0.98


def learns(name: str, config: Config, layers: int | None) -> bool:
    if name.startswith("encoder.layers."):
        return layers is None or int(name.split(".")[2]) >= len(config.local) - layers
    if name.startswith("encoder."):
        return layers is None or (layers > 0 and "final_norm" in name)
    return not name.startswith("act_head.")  # labels say nothing about acting


def padded(rows: Sequence[np.ndarray], width: int) -> np.ndarray:
    table = np.zeros((len(rows), width), np.float32)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)] = row
    return table


class Trainer:
    """AdamW with one second moment for each row of a matrix, which spares a square root for every weight."""

    def __init__(self, config: Config, weights: Arrays, recipe: TrainConfig) -> None:
        self.config, self.recipe = config, recipe
        on_cpu = choose(None, None)[0] == "cpu"
        self.blas = openblas() if on_cpu else None
        self.ops = CpuGradientOps() if self.blas else Ops(banded=True)
        # A narrow model's products are too small for the BLAS's threads to pay.
        self.threads = self.blas.single if self.blas and config.width <= NARROW else nullcontext
        self.max_padding = 0 if on_cpu else GPU_POLICY.max_padding
        self.frozen = {name: w for name, w in weights.items() if not learns(name, config, recipe.layers)}
        self.weights = {name: w.astype(mx.float32) for name, w in weights.items() if name not in self.frozen}
        self.first = {name: mx.zeros_like(w) for name, w in self.weights.items()}
        self.second = {
            name: mx.zeros_like(w[:, :1] if w.ndim == 2 else w) for name, w in self.weights.items()
        }

    def logits(self, weights: Arrays, lessons: Sequence[TrainingRow]) -> mx.array:
        """`lessons` come longest first."""
        rows = [lesson.row for lesson in lessons]
        batch = Batch.of([rows[part] for part in group([len(row.ids) for row in rows], self.max_padding)])
        weights = self.frozen | weights
        x = weights[EMBEDDINGS][mx.array(batch.ids)].astype(mx.float32)
        return Model(self.config, weights, self.ops)(x, batch)[0]

    def loss(self, weights: Arrays, lessons: Sequence[TrainingRow]) -> mx.array:
        """The logarithmic score, which is least when the probabilities are the true ones."""
        logits = self.logits(weights, lessons)
        logits = logits + mx.array(padded([lesson.offset for lesson in lessons], logits.shape[1]))
        targets = mx.array(padded([lesson.target for lesson in lessons], logits.shape[1]))
        return (targets * (mx.logsumexp(logits, axis=1, keepdims=True) - logits)).sum() / len(lessons)

    def step(self, lessons: Sequence[TrainingRow], count: int, rate: float) -> float:
        """Update number `count`, from 1."""
        loss, grads = mx.value_and_grad(self.loss)(self.weights, lessons)
        size = rate * (1 - _MOMENTUM) * (1 - _MEMORY**count) ** 0.5 / (1 - _MOMENTUM**count)
        for name in list(grads):
            grad, weight = grads.pop(name), self.weights.pop(name)
            power = mx.square(grad)
            if grad.ndim == 2:
                power = power @ mx.full((grad.shape[1], 1), 1 / grad.shape[1])
                weight = weight * (1 - rate * self.recipe.weight_decay)
            self.second[name] = self.second[name] * _MEMORY + power * (1 - _MEMORY)
            self.first[name] = self.first[name] * _MOMENTUM + grad
            self.weights[name] = weight - self.first[name] * (mx.rsqrt(self.second[name] + 1e-16) * size)
        del grad, weight, power
        with self.threads():
            mx.eval(loss, self.weights)
        return float(loss)
