"""BERT, which MiniLM, E5 and BGE share: learned positions, token types, and a norm after each part."""

from typing import TYPE_CHECKING

import mlx.core as mx

from .batch import Batch, Layout

if TYPE_CHECKING:
    from .encoder import Encoder


def embed(model: "Encoder", tokens: mx.array, batch: Batch) -> mx.array:
    ops = model.ops
    positions = ops.take(model.weights["encoder.embeddings.positions.weight"], batch.positions)
    types = ops.take(model.weights["encoder.embeddings.types.weight"], batch.token_types)
    return model.norm(ops.add(ops.add(tokens, types), positions), "embeddings.norm")


def layer(model: "Encoder", index: int, x: mx.array, layout: Layout) -> mx.array:
    name = f"layers.{index}"
    qkv = model.linear(x, f"{name}.attn.Wqkv")
    attended = model.ops.self_attention(qkv, layout, model.config.head_size, None, None)
    x = model.norm(model.linear(attended, f"{name}.attn.Wo", residual=x), f"{name}.attn_norm")
    hidden = model.ops.activated(
        x, *(model.weights[f"encoder.{name}.mlp.Wi.{kind}"] for kind in ("weight", "bias"))
    )
    return model.norm(model.linear(hidden, f"{name}.mlp.Wo", residual=x), f"{name}.mlp_norm")


def final_norm(_: "Encoder", x: mx.array) -> mx.array:
    """Each layer already ends with a norm."""
    return x


def pooler(model: "Encoder", pooled: mx.array) -> mx.array:
    return model.ops.xp.tanh(model.linear(pooled, "pooler"))
