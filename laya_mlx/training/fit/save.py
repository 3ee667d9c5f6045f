"""Write an embedder and its heads as one checkpoint."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...checkpoint.write import write_checkpoint
from ...model.config import FITTED
from ..base_model import SMALLEST_WINDOW
from . import scope
from .boilerplate import fit_courtesy
from .embedder import Embedder
from .heads import Heads

_MOST_TEXTS = 10_000  # to measure lengths on


def write_fitted(
    output: Path,
    embedder: Embedder,
    heads: Heads,
    questions: Mapping[Any, Any],
    texts: Sequence[str],
    vectors: np.ndarray,
    more: Mapping[str, Any],
) -> None:
    """`texts` and `vectors` are what the heads were fitted to. No text is written, but vectors are.

    `more` goes into the config: `prose`, whether the texts are the `prose` of states or their JSON, and any
    `thresholds`, which gives a question's id the least `answer_confidence` for each of its labels.
    """
    courtesy = fit_courtesy(embedder, texts, vectors)
    own = [heads.by_id[key] for key in questions]
    tensors = {
        "centre": heads.space.centre,
        "scale": heads.space.scale,
        "landmarks": heads.space(heads.landmarks).astype(np.float16),
        "weight": np.concatenate([head.weight for head in own]),
        "bias": np.concatenate([head.bias for head in own]),
        "examples": scope.first_tokens(heads.landmarks).astype(np.float16),
        "courtesy.weight": np.array([courtesy.weight], np.float32),
        "courtesy.bias": np.array([courtesy.bias], np.float32),
    }
    lengths = list(map(len, embedder.tok.encode_all(texts[:: math.ceil(len(texts) / _MOST_TEXTS)])))
    typical, longer = np.quantile(lengths, [0.5, 0.98]).astype(int).tolist()
    fitted = {
        "landmarks": len(heads.landmarks),
        "outputs": len(tensors["bias"]),
        "typical": typical,
        "familiarity": scope.least_familiarity(vectors, heads),
        "courtesy": courtesy.usual,
        "neutral": [round(math.log(share), 3) for head in own for share in head.prior],
    }
    cfg = embedder.cfg | {"window": max(SMALLEST_WINDOW, longer), "questions": questions, **more}
    cfg["fitted"] = embedder.cfg["fitted"] | fitted
    # A calibration file names this, so that it cannot be applied to another fit.
    cfg["training"] = {"texts": len(texts), "heads": hashlib.sha256(tensors["weight"].tobytes()).hexdigest()}
    stored = embedder.tensors | {FITTED + name: np.ascontiguousarray(part) for name, part in tensors.items()}
    write_checkpoint(output, stored, cfg, embedder.encoder_cfg, embedder.tokenizer_folder)
