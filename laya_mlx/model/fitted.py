"""A fitted model: the encoder reads a text once, and each question is a small head on its vector.

A row is `[CLS] text [SEP]`, with one marker, on its last token.
"""

import mlx.core as mx

from .batch import Batch
from .encoder import Encoder
from .fitted_config import FITTED, VIEWS

SHARES = (0.3125, 0.3125, 0.25, 0.125)  # of each view, in the similarity of two texts
SHARPNESS = 2.0  # the kernel is exp(SHARPNESS * (similarity - 1))


def read_once(model: Encoder, embeddings: mx.array, batch: Batch) -> tuple[mx.array, mx.array]:
    """Every question's logits, [rows, outputs], and how familiar and how courteous each text is, [rows, 2].

    A model with no landmarks gives the vectors in place of the logits.
    """
    on, (first, vectors) = model.ops.device, _embed(model, embeddings, batch)
    if not (model.config.fitted and model.config.fitted.landmarks):
        return vectors, first

    def tensor(name: str) -> mx.array:
        return model.weights[FITTED + name]

    def product(x: mx.array, name: str) -> mx.array:
        return mx.asarray(model.ops.linear(x, tensor(name)))

    standard = mx.multiply(mx.subtract(vectors, tensor("centre"), stream=on), tensor("scale"), stream=on)
    views = _unit(standard.reshape(len(vectors), VIEWS, -1, stream=on), on)
    views = mx.multiply(views, mx.array([[share**0.5] for share in SHARES]), stream=on)
    similarity = product(views.flatten(1, stream=on), "landmarks")
    kernel = mx.exp(mx.multiply(mx.subtract(similarity, 1, stream=on), SHARPNESS, stream=on), stream=on)
    logits = mx.add(product(kernel, "weight"), tensor("bias"), stream=on)
    familiarity = product(_unit(first, on), "examples").max(axis=1, keepdims=True, stream=on)
    courtesy = mx.add(product(vectors, "courtesy.weight"), tensor("courtesy.bias"), stream=on)
    return logits, mx.concatenate([familiarity, courtesy], axis=1, stream=on)


def _embed(model: Encoder, embeddings: mx.array, batch: Batch) -> tuple[mx.array, mx.array]:
    """Each row's first token, and its vector, in float32.

    The views are that token, and the mean token after all, three quarters and none of the layers. The last
    layers keep a text's subject; its tone and its exact words show best further down.
    """
    ops, on, layers = model.ops, model.ops.device, len(model.config.local)
    x = words = middle = model.embedding_norm(embeddings)
    for index in range(layers):
        x = model.layer(index, x, batch.tokens)
        if index < layers * 3 // 4:
            middle = x
    last = ops.float32(model.final_norm(x))
    states = [last, ops.float32(model.final_norm(middle)), ops.float32(words)]

    starts = ops.take(batch.picks, batch.firsts)
    ends = ops.take(batch.picks, mx.add(batch.firsts, 1, stream=on))
    places = mx.arange(len(x), dtype=mx.uint32, stream=on)
    own = mx.logical_and(  # [rows, tokens]
        mx.greater_equal(places, starts.reshape(-1, 1, stream=on), stream=on),
        mx.less_equal(places, ends.reshape(-1, 1, stream=on), stream=on),
        stream=on,
    ).astype(mx.float32, on)
    mean = mx.divide(own, own.sum(axis=1, keepdims=True, stream=on), stream=on)
    views = [ops.take(last, starts), *(mx.matmul(mean, state, stream=on) for state in states)]
    return views[0], mx.concatenate(views, axis=1, stream=on)


def _unit(x: mx.array, on: mx.DeviceType) -> mx.array:
    return mx.multiply(mx.fast.rms_norm(x, None, 1e-12, stream=on), x.shape[-1] ** -0.5, stream=on)
