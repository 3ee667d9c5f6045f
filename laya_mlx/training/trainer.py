"""One training step: the loss, its gradient and the update, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import mlx.core as mx
import numpy as np

from ..engine import gpu
from ..engine.device import has_gpu
from ..engine.linux_cpu.blas import openblas
from ..engine.linux_cpu.gradients import CpuGradientOps
from ..engine.packing import NARROW, group
from ..model.batch import Batch, Layout
from ..model.config import EMBEDDINGS, Config
from ..model.heads import Model
from ..model.ops import Ops
from .config import TrainConfig
from .dataset import TrainingRow
from .optimizer import RowAdamW

Arrays = dict[str, mx.array]
PASS_VALUES = 2**21  # tokens times width in one pass: 2,048 tokens of the large shape
KEPT_BYTES = 2**30  # past this, a pass recomputes its activations instead of keeping them
_VECTOR_QUERIES = 8


def learns(name: str, config: Config, layers: int | None) -> bool:
    if name.startswith("encoder.layers."):
        return layers is None or int(name.split(".")[2]) >= len(config.local) - layers
    if name.startswith("encoder."):
        return layers is None or (layers > 0 and "final_norm" in name)
    return not name.startswith("act_head.")  # labels say nothing about acting


class GradientOps(Ops):
    def attention_kernel(self, q: mx.array, k: mx.array, v: mx.array, **settings: Any) -> mx.array:
        """Metal's kernel for a few queries raises under a gradient. Any mask selects the unfused graph."""
        if settings["mask"] is None and q.shape[2] <= _VECTOR_QUERIES:
            settings["mask"] = mx.array(np.ones((1, k.shape[2]), bool))
        return super().attention_kernel(q, k, v, **settings)


class RecomputingModel(Model):
    """Keeps only each layer's input for the backward pass, and runs the layer again there."""

    learning: Sequence[str] = ()

    def layer(self, index: int, x: mx.array, layout: Layout) -> mx.array:
        return self._recomputed(f"encoder.layers.{index}.", x, lambda m, x: Model.layer(m, index, x, layout))

    def head_layer(self, index: int, x: mx.array, batch: Batch) -> mx.array:
        return self._recomputed(f"head.layers.{index}.", x, lambda m, x: Model.head_layer(m, index, x, batch))

    def _recomputed(self, prefix: str, x: mx.array, layer: Callable[[Model, mx.array], mx.array]) -> mx.array:
        own = {name: self.weights[name] for name in self.learning if name.startswith(prefix)}
        if not own:
            return layer(self, x)
        # Gradients reach only what is passed in, so the layer's weights are.
        return mx.checkpoint(lambda own, x: layer(replace(self, weights={**self.weights, **own}), x))(own, x)


class Trainer:
    def __init__(self, config: Config, weights: Arrays, settings: TrainConfig, device: str) -> None:
        """Empties `weights`, so that the starting values are freed by the first update."""
        self.config, self.device = config, getattr(mx, device)
        self.blas = openblas() if device == "cpu" else None
        self.ops = CpuGradientOps() if self.blas and not has_gpu() else GradientOps(self.device, banded=True)
        self.max_padding = gpu.POLICY.max_padding if device == "gpu" else 0
        self.optimizer = RowAdamW(settings.weight_decay)
        self.weights: Arrays = {}
        self.frozen: Arrays = {}
        for name in list(weights):
            if learns(name, config, settings.layers):
                self.weights[name] = weights.pop(name).astype(mx.float32)
            else:
                self.frozen[name] = weights.pop(name)

    def step(self, rows: Sequence[TrainingRow], number: int, rate: float) -> float:
        """Update number `number`, from 1, on `rows`, which come longest first. Returns their mean loss."""
        with self._on_device():
            loss, grads = self.gradients(rows)
            self.optimizer.set_rate(rate, number)
            self.weights = self.optimizer.apply_gradients(grads, self.weights)
            del grads  # so that each is freed, or reused, as soon as it is applied
            mx.eval(self.weights, self.optimizer.state)
        return loss

    def gradients(self, rows: Sequence[TrainingRow]) -> tuple[float, Arrays]:
        """The mean loss and its gradient, added up over as many passes as memory needs."""
        mean = 0.0
        total: Arrays = {}
        for part in self._passes(rows):
            loss, grads = mx.value_and_grad(self._loss)(self.weights, part, len(rows))
            total = {name: total.pop(name) + grads.pop(name) for name in self.weights} if total else grads
            mx.eval(loss, total)
            mean += float(loss)
        return mean, total

    def logits(self, rows: Sequence[TrainingRow]) -> list[np.ndarray]:
        """For each of `rows`, which come longest first, one logit an option."""
        model = Model(self.config, self.frozen | self.weights, self.ops)
        with self._on_device():
            found = [z for part in self._passes(rows) for z in np.array(self._forward(model, part))]
        return [z[: len(row.target)] for row, z in zip(rows, found, strict=True)]

    def _passes(self, rows: Sequence[TrainingRow]) -> Iterator[Sequence[TrainingRow]]:
        while rows:
            count = max(1, PASS_VALUES // self.config.width // len(rows[0].row.ids))
            yield rows[:count]
            rows = rows[count:]

    def _loss(self, weights: Arrays, rows: Sequence[TrainingRow], count: int) -> mx.array:
        """These rows' part of the logarithmic score, which is least when the probabilities are true."""
        model = Model(self.config, self.frozen | weights, self.ops)
        if self._activation_bytes(rows) > KEPT_BYTES:
            model = RecomputingModel(model.config, model.weights, model.ops)
            model.learning = list(weights)
        logits = self._forward(model, rows)
        logits = logits + _padded([row.offset for row in rows], logits.shape[1])
        targets = _padded([row.target for row in rows], logits.shape[1])
        return (targets * (mx.logsumexp(logits, axis=1, keepdims=True) - logits)).sum() / count

    def _forward(self, model: Model, rows: Sequence[TrainingRow]) -> mx.array:
        plain = [row.row for row in rows]
        groups = [plain[part] for part in group([len(row.ids) for row in plain], self.max_padding)]
        batch = Batch.of(groups, self.config, self.device)
        return model(model.weights[EMBEDDINGS][mx.array(batch.ids)].astype(mx.float32), batch)[0]

    def _activation_bytes(self, rows: Sequence[TrainingRow]) -> int:
        """Roughly what the layers that learn keep: states, the MLP's hidden values and attention's scores."""
        config, length = self.config, len(rows[0].row.ids)
        layers = sum(name.endswith(("mlp.Wo.weight", "linear2.weight")) for name in self.weights)
        values = 12 * config.width + 6 * config.mlp_width + 2 * config.heads * length
        return 4 * values * length * len(rows) * layers

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        with ExitStack() as stack:
            if mx.default_device() != self.device:  # only when asked for: it holds for the whole process
                stack.enter_context(mx.stream(self.device))
            if self.blas and self.config.width <= NARROW:  # too small for the BLAS's threads to pay
                stack.enter_context(self.blas.single())
            yield


def _padded(rows: Sequence[np.ndarray], width: int) -> mx.array:
    table = np.zeros((len(rows), width), np.float32)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)] = row
    return mx.array(table)
