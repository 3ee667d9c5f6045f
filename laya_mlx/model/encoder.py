"""The ModernBERT encoder, which mmBERT shares. States are packed: [tokens, width]."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from .batch import Layout
from .config import Config
from .ops import Ops

Weights = Mapping[str, Any]  # by upstream name


@dataclass
class Encoder:
    config: Config
    weights: Weights
    ops: Ops

    def encode(self, embeddings: mx.array, layout: Layout) -> mx.array:
        x = self.embedding_norm(embeddings)
        for index in range(len(self.config.local)):
            x = self.layer(index, x, layout)
        return self.final_norm(x)

    def embedding_norm(self, embeddings: mx.array) -> mx.array:
        return self._norm(embeddings, "embeddings.norm")

    def final_norm(self, x: mx.array) -> mx.array:
        return self._norm(x, "final_norm")

    def layer(self, index: int, x: mx.array, layout: Layout) -> mx.array:
        attended = self.attention(index, self.qkv(index, x), layout)
        return self.mlp(index, x, attended)

    def qkv(self, index: int, x: mx.array) -> mx.array:
        """Queries, then keys, then values: [tokens, 3 * width]."""
        if index:  # the first layer's input has just been normalised
            x = self._norm(x, f"layers.{index}.attn_norm")
        return self.ops.linear(x, self._weight(f"layers.{index}.attn.Wqkv"))

    def attention(self, index: int, qkv: mx.array, layout: Layout) -> mx.array:
        """Attention within each row, a group of rows at a time: [tokens, width]."""
        config, ops = self.config, self.ops
        local = config.local[index]
        theta, reach = (config.local_theta, config.reach) if local else (config.global_theta, None)
        attended = []
        for group, x in zip(layout.groups, ops.to_groups(qkv, layout, config.head_size), strict=True):
            qk, v = ops.split_heads(x, 2, 1)  # [rows, heads, length, head size]
            # Positions restart in each row, so its neighbours cannot shift it.
            q, k = ops.split_heads(ops.rope(qk, theta, group.positions), 1, 1)
            attended.append(ops.attend(q, k, v, *group.sight(reach)))
        return ops.from_groups(attended, layout)

    def mlp(self, index: int, x: mx.array, attended: mx.array) -> mx.array:
        """Add attention's output to the residual stream, and then the gated MLP's."""
        ops, name = self.ops, f"layers.{index}"
        x = ops.linear(attended, self._weight(f"{name}.attn.Wo"), x)
        hidden = ops.gated(self._norm(x, f"{name}.mlp_norm"), self._weight(f"{name}.mlp.Wi"))
        return ops.linear(hidden, self._weight(f"{name}.mlp.Wo"), x)

    def _weight(self, name: str) -> Any:
        return self.weights[f"encoder.{name}.weight"]

    def _norm(self, x: mx.array, name: str) -> mx.array:
        return self.ops.norm(x, self._weight(name), None, self.config.eps)
