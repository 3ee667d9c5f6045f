"""The encoder's mean state for each text, as a rough embedding."""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from ..model.batch import Layout
from ..model.encoder import encode
from ..types import Ids
from . import scheduler
from .model_runner import ModelRunner


def summed_states(model_runner: ModelRunner, rows: Sequence[Ids]) -> np.ndarray:
    """[rows, width]: the encoder's final states, summed over each row's tokens."""

    def compute() -> np.ndarray:
        model, lengths = model_runner.model, [len(row) for row in rows]
        with model_runner.on_device():
            x = model_runner.embeddings(np.concatenate(rows), model_runner.dtype)
            ops = model.ops.fitted(lengths, model.config.width)
            x = encode(model.config, model.weights, ops, x, Layout([[length] for length in lengths]))
            return np.add.reduceat(np.array(x.astype(mx.float32)), np.cumsum([0, *lengths[:-1]]))

    return scheduler.call(compute).result()
