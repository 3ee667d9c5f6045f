"""A model's sizes, and the tensors that they imply."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .fitted_config import FITTED, FITTED_VERSION, VIEWS, FittedConfig  # noqa: F401

EMBEDDINGS = "encoder.embeddings.tok_embeddings.weight"
OPTION_LAYOUTS = ("sequential", "parallel")
_REQUIRED_VALUES = {
    "model_type": "modernbert",
    "hidden_activation": "gelu",
    "attention_bias": False,
    "mlp_bias": False,
    "norm_bias": False,
}


@dataclass(frozen=True)
class Config:
    vocab: int
    width: int
    mlp_width: int
    heads: int
    local: tuple[bool, ...]  # for each encoder layer
    reach: int  # how far a local layer sees, each way
    global_theta: float
    local_theta: float
    eps: float
    positions: int
    head_layers: int
    actions: int
    parallel_options: bool = False  # options share their positions, and cannot see each other
    fitted: FittedConfig | None = None  # in place of the head layers

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def decision_head_size(self) -> int:
        """Of attention in the head layers, which the reference derives from the width."""
        return self.width // max(1, self.width // 64)

    @classmethod
    def of(cls, encoder: Mapping[str, Any], agent: Mapping[str, Any]) -> "Config":
        """From `encoder/config.json` and `rl_agent_config.json`."""
        fitted = FittedConfig.of(agent["fitted"]) if "fitted" in agent else None
        for key, value in _REQUIRED_VALUES.items():
            if encoder.get(key, value) != value:
                raise ValueError(f"{key} is {encoder[key]!r}, and only {value!r} is supported")
        if (layout := agent.get("option_layout", "sequential")) not in OPTION_LAYOUTS:
            raise ValueError(f"option_layout is {layout!r}, and must be 'sequential' or 'parallel'")
        layers, every = encoder["num_hidden_layers"], encoder.get("global_attn_every_n_layers", 3)
        kinds = encoder.get("layer_types") or [
            "sliding_attention" if layer % every else "full_attention" for layer in range(layers)
        ]
        if len(kinds) != layers or not set(kinds) <= {"sliding_attention", "full_attention"}:
            raise ValueError(f"layer_types must name full or sliding attention for each of {layers} layers")
        if encoder["hidden_size"] % (2 * encoder["num_attention_heads"]):
            raise ValueError("hidden_size does not divide into num_attention_heads heads of even size")
        return cls(
            vocab=encoder["vocab_size"],
            width=encoder["hidden_size"],
            mlp_width=encoder["intermediate_size"],
            heads=encoder["num_attention_heads"],
            local=tuple(kind == "sliding_attention" for kind in kinds),
            reach=encoder["local_attention"] // 2,
            global_theta=_theta(encoder, "full_attention", "global_rope_theta"),
            local_theta=_theta(encoder, "sliding_attention", "local_rope_theta"),
            eps=encoder.get("norm_eps", 1e-5),
            positions=encoder.get("max_position_embeddings", 8192),
            head_layers=0 if fitted else agent["head_layers"],
            actions=len(agent.get("act_costs", {})) + 1,
            parallel_options=layout == "parallel",
            fitted=fitted,
        )

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor, under its upstream name."""
        d, m = self.width, self.mlp_width
        encoder: dict[str, tuple[int, ...]] = {
            "embeddings.tok_embeddings": (self.vocab, d),
            "embeddings.norm": (d,),
        }
        for i in range(len(self.local)):
            parts = {"attn.Wqkv": (3 * d, d), "attn.Wo": (d, d), "mlp_norm": (d,), "mlp.Wi": (2 * m, d)}
            parts |= {"mlp.Wo": (d, m)} | ({"attn_norm": (d,)} if i else {})
            encoder |= {f"layers.{i}.{name}": shape for name, shape in parts.items()}
        encoder["final_norm"] = (d,)
        heads = self.fitted.shapes(d) if self.fitted else self._head_shapes()
        return {f"encoder.{name}.weight": shape for name, shape in encoder.items()} | heads

    def _head_shapes(self) -> dict[str, tuple[int, ...]]:
        d = self.width
        biased: dict[str, tuple[int, ...]] = {}
        for i in range(self.head_layers):
            parts = {"norm1.": (d,), "self_attn.in_proj_": (3 * d, d), "self_attn.out_proj.": (d, d)}
            parts |= {"norm2.": (d,), "linear1.": (4 * d, d), "linear2.": (d, 4 * d)}
            biased |= {f"head.layers.{i}.{name}": shape for name, shape in parts.items()}
        biased |= {"scorer.0.": (d,), "scorer.1.": (d, d), "scorer.3.": (1, d)}
        biased |= {"act_head.0.": (256, d + 4), "act_head.2.": (self.actions, 256)}
        return (
            {"type_emb.weight": (3, d)}
            | {f"{name}weight": shape for name, shape in biased.items()}
            | {f"{name}bias": shape[:1] for name, shape in biased.items()}
        )


def _theta(encoder: Mapping[str, Any], kind: str, old_key: str) -> float:
    rope = (encoder.get("rope_parameters") or {}).get(kind, {})
    if rope.get("rope_type", "default") != "default" or encoder.get("rope_scaling"):
        raise ValueError("scaled rotary positions are not supported")
    theta = rope.get("rope_theta", encoder.get(old_key))
    if not theta:
        raise ValueError(f"it gives neither rope_parameters.{kind}.rope_theta nor {old_key}")
    return float(theta)
