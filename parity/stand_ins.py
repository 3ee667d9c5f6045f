"""Checkpoints with the published ones' sizes, settings and tensors, for where those cannot be downloaded.

The encoders are the real ModernBERT weights, so activations have their real range. The heads are seeded
noise, so the answers mean nothing. `python -m parity.stand_ins` builds all three and prints their folders.
A seeded stand-in needs no download, since its encoder is noise too.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import tokenizers

from laya_mlx.checkpoint.locate import (
    AGENT_CONFIG,
    ALIASES,
    ENCODER_CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    WEIGHTS,
    locate,
)
from laya_mlx.errors import InputError
from laya_mlx.files import atomic_write, write_json
from laya_mlx.model.config import EMBEDDINGS, Config

from .metaspace import metaspace_tokenizer
from .seeded import seeded_tensor, seeded_tokenizer

_LARGE = ("answerdotai/ModernBERT-large", "45bb4654a4d5aaff24dd11d4781fa46d39bf8c13")
_BASE = ("answerdotai/ModernBERT-base", "8949b909ec900327062f0ebf497f51aef5e6f0c8")
_SCALES = {"scorer.3.weight": 14.0, "act_head.2.weight": 2.0, "type_emb.weight": 8.0}


@dataclass(frozen=True)
class StandIn:
    donor: tuple[str, str]  # the hub id and commit of the encoder's weights
    agent: dict[str, Any]
    encoder: dict[str, Any]
    tokenizer: dict[str, Any]
    seed: int
    temperature_dtype: type = np.float32

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return Config.of(self.encoder, self.agent).shapes()


def _agent(encoder: str, max_len: int, head_max_len: int, by_type: list[float], by_size: dict) -> dict:
    return {
        "encoder": encoder,
        "head_layers": 2,
        "max_len": max_len,
        "head_max_len": head_max_len,
        "act_costs": {"escalate": 0.5},
        "amp_dtype": "bf16",
        "temperature": by_type,
        "temperature_by_options": by_size,
    }


def _encoder(layers: int, width: int, mlp: int, vocab: int, local_theta: float, **ids: int) -> dict:
    thetas = {"full_attention": 160000.0, "sliding_attention": local_theta}
    return {
        "model_type": "modernbert",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_attention_heads": width // 64,
        "vocab_size": vocab,
        "max_position_embeddings": 8192,
        "local_attention": 128,
        "layer_types": ["sliding_attention" if layer % 3 else "full_attention" for layer in range(layers)],
        "rope_parameters": {kind: {"rope_theta": t, "rope_type": "default"} for kind, t in thetas.items()},
        "hidden_activation": "gelu",
        "norm_eps": 1e-5,
        **dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias"], False),
        **{f"{name}_token_id": value for name, value in ids.items()},
    }


def _special(**tokens: str) -> dict:
    named = {f"{name}_token": text for name, text in tokens.items()}
    return named | {"model_max_length": 8192, "tokenizer_class": "PreTrainedTokenizerFast"}


_BY_SIZE = {
    "choice:2": 1.9063563346862793,
    "choice:3-5": 1.7601518630981445,
    "choice:6-10": 1.0000158548355103,
    "choice:11+": 0.10058280825614929,
    "score:3-5": 1.2514300346374512,
    "noul:2": 1.983399510383606,
}
_ENGLISH = (
    _encoder(28, 1024, 2624, 50368, 10000.0, bos=50281, cls=50281, eos=50282, sep=50282, pad=50283),
    _special(cls="[CLS]", sep="[SEP]", pad="[PAD]", mask="[MASK]", unk="[UNK]"),
)
STAND_INS = {
    "english": StandIn(
        _LARGE,
        _agent(_LARGE[0], 512, 192, [1.6369030475616455, 1.2514300346374512, 1.983399510383606], _BY_SIZE),
        *_ENGLISH,
        seed=1,
    ),
    "typed-decisions": StandIn(
        _LARGE,
        _agent(_LARGE[0], 1024, 256, [1.0148024559020996, 1.0374259948730469, 1.0575125217437744], _BY_SIZE),
        *_ENGLISH,
        seed=2,
        temperature_dtype=np.float16,
    ),
    "multilingual": StandIn(
        _BASE,
        _agent("jhu-clsp/mmBERT-base", 1024, 256, [1.0, 1.0, 1.0], {}),
        # The published config's cls id is not the one that starts a row, and that trap is kept.
        _encoder(22, 768, 1152, 256000, 160000.0, bos=2, cls=1, eos=1, sep=1, pad=0, mask=4),
        _special(bos="<bos>", eos="<eos>", cls="<bos>", sep="<eos>", pad="<pad>", mask="<mask>", unk="<unk>"),
        seed=3,
    ),
}
# The size of `fit`'s default encoder, under Laya's heads so that every peer can run it. Always seeded.
_SMALL = replace(
    STAND_INS["english"],
    encoder=_ENGLISH[0] | _encoder(12, 384, 1536, 50368, 10000.0) | {"num_attention_heads": 12},
    seed=4,
)
_SHAPES = STAND_INS | {"small": _SMALL}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "laya-mlx"


def donor_file(name: str, file: str) -> Path:
    repo, commit = STAND_INS[name].donor
    return locate(repo, revision=commit, files=[file]) / file


def stand_in(name: str, seeded: bool = False) -> Path:
    """The folder of the stand-in for a published checkpoint, built on first use."""
    folder = cache_folder() / ("seeded" if seeded else "stand-ins") / name
    if not folder.is_dir():
        with atomic_write(folder) as draft:
            _build(name, draft, seeded)
    return folder


def find(model: str, stand_ins: bool, seeded: bool = False) -> tuple[str, Path]:
    """A checkpoint's label in reports, and its folder."""
    if not stand_ins and not seeded:
        return model, locate(model)
    name, seeded = ALIASES.get(model, model), seeded or model == "small"
    if name not in _SHAPES:
        raise InputError(f"{model} has no stand-in; choose from {', '.join(_SHAPES)}")
    return f"{name} ({'seeded' if seeded else 'stand-in'})", stand_in(name, seeded)


def _build(name: str, folder: Path, seeded: bool) -> None:
    spec = _SHAPES[name]
    rng = np.random.default_rng(spec.seed)
    donor = {} if seeded else safetensors.numpy.load_file(donor_file(name, WEIGHTS))
    tensors = {}
    for key, shape in spec.shapes().items():
        if donor and key.startswith("encoder."):
            tensor = donor[key.replace("encoder.", "model.", 1)]
        else:
            tensor = seeded_tensor(key, shape, rng, _SCALES.get(key, 1.0))
        tensors[key] = tensor.astype(np.float16)
    tensors["temperature"] = np.array(spec.agent["temperature"], spec.temperature_dtype)

    if seeded:
        tokenizer = seeded_tokenizer()
    else:
        tokenizer = tokenizers.Tokenizer.from_file(str(donor_file(name, "tokenizer.json")))
    if spec.tokenizer["cls_token"] != "[CLS]":
        tokenizer, donor_rows = metaspace_tokenizer(tokenizer, spec.encoder["vocab_size"], rng)
        tensors[EMBEDDINGS] = tensors[EMBEDDINGS][donor_rows]

    write_json(folder / AGENT_CONFIG, spec.agent)
    write_json(folder / ENCODER_CONFIG, spec.encoder)
    write_json(folder / TOKENIZER_CONFIG, spec.tokenizer)
    tokenizer.save(str(folder / TOKENIZER))
    safetensors.numpy.save_file(tensors, folder / WEIGHTS)


if __name__ == "__main__":
    for name in STAND_INS:
        print(stand_in(name))
