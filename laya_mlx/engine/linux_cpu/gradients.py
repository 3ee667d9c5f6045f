"""The CPU's operations with derivatives written out, which is faster than differentiating their chains."""

import math
from typing import Any

import mlx.core as mx
import numpy as np

from ...model.ops import Matrix
from .ops import LOG2_E, CpuOps, decay, falloff, tails

_plain = CpuOps()


def _row_sums(x: mx.array, scale: float = 1.0) -> mx.array:
    return x @ mx.array(np.full((x.shape[-1], 1), scale, np.float32))


def _differentiable(forward: Any, backward: Any) -> Any:
    function: Any = mx.custom_function(forward)
    function.vjp(backward)
    return function


def _product_back(inputs: Any, grad: mx.array, _: Any) -> Any:
    x, weight = inputs
    return grad @ weight, grad.T @ x  # laid out as the weight is, which keeps the optimiser vectorised


def _gelu_back(x: mx.array, grad: mx.array, _: Any) -> mx.array:
    size = mx.abs(x)
    below = 0.5 + (0.5 - 0.5 / tails(size)) * x / (size + 1e-20)
    density = falloff(mx.square(x) * (LOG2_E / 2)) * (2 * math.pi) ** -0.5
    return (density * x + below) * grad


def _standardise(x: mx.array, eps: mx.array) -> tuple[mx.array, mx.array]:
    x = x - _row_sums(x, 1 / x.shape[1])
    scale = mx.rsqrt(_row_sums(mx.square(x), 1 / x.shape[1]) + eps)
    return x * scale, scale


def _standardise_back(inputs: Any, grads: Any, outputs: Any) -> Any:
    (y, scale), grad, share = outputs, grads[0], 1 / inputs[0].shape[1]
    return (grad - _row_sums(grad, share) - y * _row_sums(grad * y, share)) * scale, mx.zeros(())


def _softmax(scores: mx.array) -> mx.array:
    weights = decay(scores)
    return weights * mx.reciprocal(weights.sum(axis=-2, keepdims=True))


def _softmax_back(_: Any, grad: mx.array, p: mx.array) -> mx.array:
    return (grad - (grad * p).sum(axis=-2, keepdims=True)) * p * (1 / LOG2_E)


_product = _differentiable(lambda x, weight: x @ weight.T, _product_back)
_gelu = _differentiable(_plain.gelu, _gelu_back)
_standardised = _differentiable(_standardise, _standardise_back)
_probabilities = _differentiable(_softmax, _softmax_back)


class CpuGradientOps(CpuOps):
    def linear(self, x: mx.array, weight: Matrix, add: mx.array | None = None) -> mx.array:
        return _product(x, weight) if add is None else _product(x, weight) + add

    def norm(self, x: mx.array, weight: mx.array, bias: mx.array | None, eps: float) -> mx.array:
        y = _standardised(x, mx.array(eps))[0] * weight
        return y if bias is None else y + bias

    def gelu(self, x: mx.array) -> mx.array:
        return _gelu(x)

    def rotate(self, x: mx.array, theta: float, turn: int = 1) -> mx.array:
        turned = _differentiable(
            lambda x: _plain.rotate(x, theta, turn), lambda _, grad, __: _plain.rotate(grad, theta, -turn)
        )
        return turned(x)

    def weigh(self, scores: mx.array, v: mx.array) -> mx.array:
        return _probabilities(scores).swapaxes(2, 3) @ v
