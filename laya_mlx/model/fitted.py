"""The encoder's part of a fitted model: a row becomes a vector. `fitted_heads.py` takes it from there."""

import mlx.core as mx

from .batch import Batch
from .encoder import Encoder


def read_once(model: Encoder, embeddings: mx.array, batch: Batch) -> tuple[mx.array, mx.array]:
    """Each row's vector, in float32, and a cross-encoder's logits. Any other encoder has one zero for those.

    The vector's views are the first token, and the mean token after all, three quarters and none of the
    layers. The last layers keep a text's subject; its tone and its exact words show best further down.
    """
    xp, layers = model.ops.xp, model.config.layers
    x = words = middle = model.embed(embeddings, batch)
    for index in range(layers):
        x = model.layer(index, x, batch.tokens)
        if index < layers * 3 // 4:
            middle = x
    last = model.final_norm(x)
    first = model.pool(last, batch, "cls")
    means = [model.pool(states, batch, "mean") for states in (last, model.final_norm(middle), words)]
    logits = model.classify(last, batch) if model.config.classes else xp.zeros((len(first), 1))
    return xp.concatenate([first, *means], axis=1), logits
