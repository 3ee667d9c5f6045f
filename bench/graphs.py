"""Count the graphs that a prediction hands to `mx.eval`, without computing them.

A CPU expands attention, norms and rotary positions into dozens of operations, where a GPU has one kernel
for each. While counting, each is one node with the same inputs and shape. Like `child.py`, this file runs
in either runtime's environment.
"""

import io
import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import mlx.core as mx
from mlx.utils import tree_reduce

# These re-describe memory, and launch a kernel only when the strides leave no choice.
_VIEWS = {
    "Reshape",
    "Flatten",
    "Unflatten",
    "Squeeze",
    "ExpandDims",
    "Transpose",
    "Broadcast",
    "Slice",
    "Split",
    "View",
}


def _one_node(x: mx.array, *others: Any, **named: Any) -> Any:
    return mx.depends(x, [other for other in (*others, *named.values()) if isinstance(other, mx.array)])


def count(predict: Callable[[], Any]) -> dict[str, int]:
    """Operations as they are compiled. Shapes come from a second, uncompiled pass, which MLX can export."""
    totals = _tally(predict, _operations)
    mx.disable_compile()
    try:
        return totals | _tally(predict, _arithmetic)
    finally:
        mx.enable_compile()


def _tally(predict: Callable[[], Any], measure: Callable[[list[mx.array]], dict[str, int]]) -> dict[str, int]:
    totals: Counter[str] = Counter()

    def evaluate(*trees: Any) -> None:
        outputs = tree_reduce(lambda found, array: [*found, array], trees, [])
        totals.update({"evaluations": 1, **measure(outputs)})
        for array in outputs:  # cuts the graph off, so that reading the result computes nothing
            array[...] = mx.zeros(array.shape, array.dtype)

    with (
        patch.multiple(mx.fast, scaled_dot_product_attention=_one_node, layer_norm=_one_node, rope=_one_node),
        patch.multiple(mx, eval=evaluate, async_eval=evaluate),
    ):
        results = predict()
    return {**totals, "real_tokens": sum(result["usage"]["input_tokens"] for result in results)}


def _operations(outputs: list[mx.array]) -> dict[str, int]:
    mx.export_to_dot(dot := io.StringIO(), *outputs)
    nodes = dict(re.findall(r'(\d+) \[label ="(\w+)', dot.getvalue()))
    return {"operations": len(nodes), "kernels": sum(name not in _VIEWS for name in nodes.values())}


def _arithmetic(outputs: list[mx.array]) -> Counter[str]:
    """From the shapes in the graph. A window earns nothing: attention counts as dense on both sides."""
    nodes: list[dict[str, Any]] = []
    mx.export_function(nodes.append, lambda _: outputs, mx.array(0))
    found: Counter[str] = Counter()
    for node in (node for node in nodes if node["type"] == "primitive"):
        shapes = [shape for _, shape, _ in node["inputs"]]
        if node["name"] in ("Matmul", "AddMM"):
            found["flops"] += 2 * math.prod(node["outputs"][0][1]) * shapes[0][-1]
            found.setdefault("tokens", math.prod(shapes[0][:-1]))  # into the first layer
        elif node["name"] == "Depends" and [len(shape) for shape in shapes[:3]] == [4, 4, 4]:
            rows, _, keys, _ = shapes[1]
            found["flops"] += 4 * math.prod(shapes[0]) * keys
            found["attended_tokens"] += rows * keys
    return found
