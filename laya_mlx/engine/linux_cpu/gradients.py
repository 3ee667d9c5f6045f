"""For training: stock operations, with NumPy in place of the slow ones, and their derivatives."""

import math
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

from ...model.ops import Matrix, Ops
from . import numerics


def to_mlx(x: np.ndarray) -> mx.array:
    """A copy. The other way, `np.asarray` shares an MLX array's memory."""
    return mx.array(np.ascontiguousarray(x))


def _in_numpy(forward: Callable[..., tuple[np.ndarray, Callable]], x: mx.array) -> mx.array:
    """`forward` gives its result, and the function from that result's gradient to its input's."""
    y, backward = forward(np.asarray(x))
    function: Any = mx.custom_function(lambda _: to_mlx(y))
    function.vjp(lambda _, grad, __: to_mlx(backward(np.asarray(grad))))
    return function(x)


def _gelu(x: np.ndarray) -> tuple[np.ndarray, Callable]:
    below = numerics.twice_normal_cdf(x) * 0.5

    def backward(grad: np.ndarray) -> np.ndarray:
        density = np.exp(np.square(x).clip(0, 100) * -0.5) * (2 * math.pi) ** -0.5
        return (density * x + below) * grad

    return below * x, backward


@mx.custom_function
def _product(x: mx.array, weight: mx.array) -> mx.array:
    return x @ weight.T


@_product.vjp
def _(inputs: Any, grad: mx.array, __: Any) -> Any:
    x, weight = inputs
    return grad @ weight, grad.T @ x  # laid out as the weight is, which keeps the optimiser vectorised


class CpuGradientOps(Ops):
    def linear(self, x: mx.array, weight: Matrix, add: mx.array | None = None) -> mx.array:
        y: Any = _product(x, weight)
        return y if add is None else y + add

    def norm(self, x: mx.array, weight: mx.array, bias: mx.array | None, eps: float) -> mx.array:
        def standardise(x: np.ndarray) -> tuple[np.ndarray, Callable]:
            y, scale = numerics.standardise(x, eps)

            def backward(grad: np.ndarray) -> np.ndarray:
                along = np.einsum("tw,tw->t", grad, y)[:, None] / y.shape[1]
                return (grad - grad.mean(axis=1, keepdims=True) - y * along) * scale

            return y, backward

        y = _in_numpy(standardise, x) * weight
        return y if bias is None else y + bias

    def gelu(self, x: mx.array) -> mx.array:
        return _in_numpy(_gelu, x)

    def rope(self, x: mx.array, theta: float, positions: mx.array | None = None) -> mx.array:
        rows, _, length, size = x.shape
        places = np.arange(length) if positions is None else np.asarray(positions).reshape(rows, 1, length)
        cos, sin = numerics.rope_tables(places, size, theta)

        def rotate(x: np.ndarray, sin: np.ndarray) -> np.ndarray:
            return numerics.rotate(x.swapaxes(2, 3), cos, sin).swapaxes(2, 3)

        return _in_numpy(lambda x: (rotate(x, sin), lambda grad: rotate(grad, -sin)), x)

    def attention_kernel(self, q: mx.array, k: mx.array, v: mx.array, **settings: Any) -> mx.array:
        visible = None if settings["mask"] is None else np.asarray(settings["mask"]).swapaxes(-1, -2)

        def softmax(scores: np.ndarray) -> tuple[np.ndarray, Callable]:
            p = scores.copy()
            p /= numerics.exponentiate(p, visible)
            return p, lambda grad: (grad - np.einsum("rhkq,rhkq->rhq", grad, p)[:, :, None]) * p

        return _in_numpy(softmax, k @ (q * settings["scale"]).swapaxes(2, 3)).swapaxes(2, 3) @ v
