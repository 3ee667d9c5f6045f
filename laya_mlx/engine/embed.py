"""The encoder's mean state for each text, as a rough embedding."""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from ..model.batch import Layout
from ..model.encoder import encode
from ..tokenizer import Ids
from . import worker
from .program import Program


def summed_states(program: Program, rows: Sequence[Ids]) -> np.ndarray:
    """[rows, width]: the encoder's final states, summed over each row's tokens."""

    def compute() -> np.ndarray:
        model, lengths = program.model, [len(row) for row in rows]
        with program.on_device():
            x = program.embeddings(np.concatenate(rows), program.dtype)
            ops = model.ops.fitted(lengths, model.config.width)
            x = encode(model.config, model.weights, ops, x, Layout([[length] for length in lengths]))
            return np.add.reduceat(np.array(x.astype(mx.float32)), np.cumsum([0, *lengths[:-1]]))

    return worker.call(compute).result()
