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

    def layer(x: mx.array, index: int, local: bool) -> mx.array:
        name = f"layers.{index}"
        theta, reach = (config.local_theta, config.reach) if local else (config.global_theta, None)

        def project(x: mx.array) -> mx.array:
            return ops.linear(norm(x, f"{name}.attn_norm") if index else x, w(f"{name}.attn.Wqkv"))

        def attend(group: mx.array, visible: mx.array | None) -> mx.array:
            # Positions restart in each row, so its neighbours cannot shift it.
            qk, v = mx.split(group, [group.shape[1] // 3 * 2], axis=1)
            q, k = mx.split(ops.rope(qk, theta), 2, axis=1)
            return ops.attend(q, k, v, visible, reach)

        def mix(heads: int, qkv: mx.array) -> mx.array:
            return layout.join(map(attend, layout.split(qkv, heads, 3), layout.visible))

        def finish(x: mx.array, mixed: mx.array) -> mx.array:
            x = ops.linear(mixed, w(f"{name}.attn.Wo"), x)
            hidden = ops.gated(norm(x, f"{name}.mlp_norm"), w(f"{name}.mlp.Wi"))
            return ops.linear(hidden, w(f"{name}.mlp.Wo"), x)

        mixed = ops.by_heads(mix, config.heads, config.width, ops.by_tokens(project, x))
        return ops.by_tokens(finish, x, mixed)

    x = norm(x, "embeddings.norm")
    for index, local in enumerate(config.local):
        x = layer(x, index, local)
    return norm(x, "final_norm")
