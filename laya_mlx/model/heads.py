"""The decision heads: from the encoder's states to option logits and action logits."""

from dataclasses import dataclass

import mlx.core as mx

from .batch import Batch
from .config import Config
from .encoder import Weights, encode
from .ops import Ops, rows

UNUSED = -1e4  # the logit of an option slot that a row does not fill


@dataclass
class Model:
    config: Config
    weights: Weights
    ops: Ops

    def __call__(self, embeddings: mx.array, batch: Batch) -> tuple[mx.array, mx.array]:
        """Option logits, [rows, options], and action logits, [rows, actions], in float32."""
        x = encode(self.config, self.weights, self.ops, embeddings, batch.tokens)
        x = x + self.weights["type_emb.weight"][batch.qtypes]
        for index in range(self.config.head_layers - 1):
            x = self._layer(x, f"head.layers.{index}.", batch, last=False)
        if self.config.head_layers:
            x = self._layer(x, f"head.layers.{self.config.head_layers - 1}.", batch, last=True)
        else:
            x = x[batch.picks]
        x = x.astype(mx.float32)  # few tokens are left, and action logits reach the thousands
        hidden = self.ops.gelu(self._linear(self._norm(x, "scorer.0."), "scorer.1."))
        logits = mx.where(batch.used, self._linear(hidden, "scorer.3.")[:, 0][batch.slots], UNUSED)
        features = mx.concatenate([x[batch.firsts], _summary(logits, batch.used)], axis=1)
        return logits, self._linear(self.ops.gelu(self._linear(features, "act_head.0.")), "act_head.2.")

    def _layer(self, x: mx.array, name: str, batch: Batch, last: bool) -> mx.array:
        """A pre-norm transformer layer. The last one is only worked out at the tokens that are read."""
        ops, d, tokens = self.ops, self.config.width, batch.tokens
        weight, bias = (self.weights[f"{name}self_attn.in_proj_{part}"] for part in ("weight", "bias"))
        normed = asking = self._norm(x, name + "norm1.")
        layout = tokens
        if last:
            x, asking, layout = x[batch.picks], normed[batch.picks], batch.picked

        def project(x: mx.array, part: slice) -> mx.array:
            return ops.by_tokens(lambda x: ops.linear(x, rows(weight, part), bias[part]), x)

        def attend(pair: mx.array, q: mx.array, visible: mx.array | None) -> mx.array:
            k, v = mx.split(pair, 2, axis=1)
            return ops.attend(q, k, v, visible)

        def mix(heads: int, q: mx.array, kv: mx.array) -> mx.array:
            return layout.join(
                map(attend, tokens.split(kv, heads, 2), layout.split(q, heads), tokens.visible)
            )

        def finish(x: mx.array, mixed: mx.array) -> mx.array:
            x = x + self._linear(mixed, name + "self_attn.out_proj.")
            hidden = mx.maximum(self._linear(self._norm(x, name + "norm2."), name + "linear1."), 0)
            return x + self._linear(hidden, name + "linear2.")

        mixed = ops.by_heads(
            mix, max(1, d // 64), d, project(asking, slice(d)), project(normed, slice(d, None))
        )
        return ops.by_tokens(finish, x, mixed)

    def _linear(self, x: mx.array, name: str) -> mx.array:
        return self.ops.linear(x, self.weights[name + "weight"], self.weights[name + "bias"])

    def _norm(self, x: mx.array, name: str) -> mx.array:
        return self.ops.norm(x, self.weights[name + "weight"], self.weights[name + "bias"], 1e-5)


def _summary(logits: mx.array, used: mx.array) -> mx.array:
    """The four features of each row's distribution that the action head reads."""
    p = mx.softmax(logits, axis=1)
    count = mx.maximum(used.sum(axis=1), 2).astype(mx.float32)
    ranked = mx.sort(p, axis=1)
    entropy = -(p * mx.log(mx.maximum(p, 1e-9))).sum(axis=1) / mx.log(count)
    return mx.stack([ranked[:, -1], ranked[:, -1] - ranked[:, -2], entropy, count / 255], axis=1)
