"""A fitted model: the encoder reads a text once, and each question is a small head on its vector."""

from typing import Any

import mlx.core as mx

from .batch import Batch
from .encoder import Encoder
from .fitted_config import FITTED, VIEWS

SHARES = (0.3125, 0.3125, 0.25, 0.125)  # of each view, in the similarity of two texts
SHARPNESS = 2.0  # the kernel is exp(SHARPNESS * (similarity - 1))


def read_once(model: Encoder, embeddings: mx.array, batch: Batch) -> tuple[mx.array, mx.array]:
    """Every question's logits, [rows, outputs], and how familiar and how courteous each text is, [rows, 2].

    A model with no landmarks gives the vectors, and a cross-encoder's logits or else each first token.
    """
    xp, (views, classes) = model.ops.xp, _embed(model, embeddings, batch)
    vectors = xp.concatenate(views, axis=1)
    if not (model.config.fitted and model.config.fitted.landmarks):
        return vectors, views[0] if classes is None else classes

    def tensor(name: str) -> mx.array:
        return model.weights[FITTED + name]

    def product(x: mx.array, name: str) -> mx.array:
        return model.ops.linear(x, tensor(name))

    standard = xp.split(xp.multiply(xp.subtract(vectors, tensor("centre")), tensor("scale")), VIEWS, 1)
    weighted = [
        xp.multiply(_unit(view, xp), share**0.5) for view, share in zip(standard, SHARES, strict=True)
    ]
    similarity = product(xp.concatenate(weighted, axis=1), "landmarks")
    kernel = xp.exp(xp.multiply(xp.subtract(similarity, 1), SHARPNESS))
    logits = xp.add(product(kernel, "weight"), tensor("bias"))
    familiarity = xp.max(product(_unit(views[0], xp), "examples"), axis=1, keepdims=True)
    courtesy = xp.add(product(vectors, "courtesy.weight"), tensor("courtesy.bias"))
    return logits, xp.concatenate([familiarity, courtesy], axis=1)


def _embed(model: Encoder, embeddings: mx.array, batch: Batch) -> tuple[list[mx.array], mx.array | None]:
    """Each row's views, in float32, and a cross-encoder's logits.

    The views are the first token, and the mean token after all, three quarters and none of the layers. The
    last layers keep a text's subject; its tone and its exact words show best further down.
    """
    layers = model.config.layers
    x = words = middle = model.embed(embeddings, batch)
    for index in range(layers):
        x = model.layer(index, x, batch.tokens)
        if index < layers * 3 // 4:
            middle = x
    last = model.final_norm(x)
    means = [model.pool(states, batch, "mean") for states in (last, model.final_norm(middle), words)]
    return [model.pool(last, batch, "cls"), *means], model.classify(
        last, batch
    ) if model.config.classes else None


def _unit(x: mx.array, xp: Any) -> mx.array:
    return xp.divide(x, xp.sqrt(xp.add(xp.sum(xp.square(x), axis=1, keepdims=True), 1e-12)))
