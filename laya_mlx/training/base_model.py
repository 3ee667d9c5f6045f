"""Where training starts: a Laya checkpoint, or a plain ModernBERT encoder under new heads."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
import tokenizers

from ..checkpoint import Checkpoint, locate
from ..checkpoint.folder import checkpoint_errors, read_header
from ..checkpoint.locate import TOKENIZER, WEIGHTS
from ..checkpoint.tokenizer import Tokenizer
from ..checkpoint.weights import dense, read_weights
from ..errors import CheckpointError, InputError
from ..files import read_json
from ..model.config import EMBEDDINGS, Config

_ENCODER_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", WEIGHTS)
SMALLEST_WINDOW = 32  # tokens: a sentence or two. Training widens it to fit the longer texts
NEW_HEADS = {"head_layers": 1, "max_len": 512, "head_max_len": 192, "act_costs": {"escalate": 0.5}}


@dataclass
class BaseModel:
    cfg: dict[str, Any]
    encoder_cfg: dict[str, Any]
    weights: dict[str, mx.array]  # float32, but for the embeddings, which are large and may stay as stored
    tok: Tokenizer
    tokenizer_folder: Path
    source: Path | None = None  # the file that the weights came from

    @property
    def config(self) -> Config:
        return Config.of(self.encoder_cfg, self.cfg)

    def shortened(self, layers: int) -> "BaseModel":
        """Only the encoder's first `layers` layers."""
        if not 0 < layers <= len(self.config.local):
            raise InputError(f"cannot keep {layers} layers of an encoder that has {len(self.config.local)}")
        kinds = ["sliding_attention" if local else "full_attention" for local in self.config.local[:layers]]
        short = replace(
            self, encoder_cfg=self.encoder_cfg | {"num_hidden_layers": layers, "layer_types": kinds}
        )
        return replace(short, weights={name: self.weights[name] for name in short.config.shapes()})


def open_base_model(
    name: str, seed: int = 0, subfolder: str | None = None, revision: str | None = None
) -> BaseModel:
    """A cached or local model is found before the network is asked about either layout."""
    for offline in (True, False):
        try:
            return _from_checkpoint(Checkpoint(locate(name, subfolder, revision, None, offline)))
        except CheckpointError as error:
            failure = error
        try:
            folder = locate(name, subfolder, revision, None, offline, _ENCODER_FILES)
        except CheckpointError:
            continue
        if (folder / _ENCODER_FILES[0]).is_file():
            return _from_encoder(name, folder, seed)
    raise failure


def _from_checkpoint(checkpoint: Checkpoint) -> BaseModel:
    stored = read_weights(checkpoint)
    weights = {name: w if name == EMBEDDINGS else dense(w, mx.float32) for name, w in stored.items()}
    folder = checkpoint.folder
    return BaseModel(
        checkpoint.cfg,
        checkpoint.encoder_cfg,
        weights,
        checkpoint.tokenizer(),
        (folder / TOKENIZER).parent,
        folder / WEIGHTS,
    )


def _from_encoder(name: str, folder: Path, seed: int) -> BaseModel:
    cfg = {
        "encoder": name if "/" in name and not Path(name).exists() else "modernbert",
        **NEW_HEADS,
        "window": SMALLEST_WINDOW,
    }
    read_header(folder / WEIGHTS)
    with checkpoint_errors(folder, "give a Laya checkpoint or a ModernBERT encoder"):
        encoder_cfg = read_json(folder / "config.json")
        backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        tok = Tokenizer(backend, read_json(folder / "tokenizer_config.json"))
        stored: Any = mx.load(str(folder / WEIGHTS), format="safetensors")
        stored = {"encoder." + key.removeprefix("model."): array for key, array in stored.items()}
        rng, weights = np.random.default_rng(seed), {}
        for key, shape in Config.of(encoder_cfg, cfg).shapes().items():
            weights[key] = (
                stored[key].astype(mx.float32) if key.startswith("encoder.") else fresh(key, shape, rng)
            )
            if weights[key].shape != shape:
                raise ValueError(f"{key} is {weights[key].shape}, where the config implies {shape}")
    return BaseModel(cfg, encoder_cfg, weights, tok, folder, folder / WEIGHTS)


def fresh(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> mx.array:
    """A new tensor. Residual branches start closed, so a new layer passes its input through."""
    if len(shape) == 1:
        return mx.ones(shape) if name.endswith("weight") else mx.zeros(shape)
    if any(part in name for part in ("Wo", "out_proj", "linear2", "type_emb", "act_head")):
        return mx.zeros(shape)
    # 0.6 / sqrt(inputs) is about the spread of PyTorch's default for a linear layer.
    return mx.array(rng.standard_normal(shape, np.float32) * (0.6 * shape[1] ** -0.5))
