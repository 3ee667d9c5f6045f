"""The ModernBERT encoder, which mmBERT shares."""

from collections.abc import Mapping
from typing import Any

import mlx.core as mx

from .batch import Layout
from .config import Config
from .ops import Ops

Weights = Mapping[str, Any]  # by upstream name


def encode(config: Config, weights: Weights, ops: Ops, x: mx.array, layout: Layout) -> mx.array:
    """From embeddings to final states, both [tokens, width]."""

    def w(name: str) -> Any:
        return weights[f"encoder.{name}.weight"]

    def norm(x: mx.array, name: str) -> mx.array:
        return ops.norm(x, w(name), None, config.eps)

    heads = config.heads
    x = norm(x, "embeddings.norm")
    for index, local in enumerate(config.local):
        layer = f"layers.{index}"
        theta, reach = (config.local_theta, config.reach) if local else (config.global_theta, None)
        qkv = ops.linear(norm(x, f"{layer}.attn_norm") if index else x, w(f"{layer}.attn.Wqkv"))
        attended = []
        for group, visible in zip(layout.split(qkv, heads, 3), layout.visible, strict=True):
            # Positions restart in each row, so its neighbours cannot shift it.
            qk, v = mx.split(group, [2 * heads], axis=1)
            q, k = mx.split(ops.rope(qk, theta), 2, axis=1)
            attended.append(ops.attend(q, k, v, visible, reach))
        x = ops.linear(layout.join(attended), w(f"{layer}.attn.Wo"), x)
        x = ops.linear(ops.gated(norm(x, f"{layer}.mlp_norm"), w(f"{layer}.mlp.Wi")), w(f"{layer}.mlp.Wo"), x)
    return norm(x, "final_norm")
