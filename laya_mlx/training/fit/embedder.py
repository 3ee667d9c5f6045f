"""A frozen encoder that turns texts into vectors, on the engine that will run the fitted model."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from tqdm import tqdm

from ... import engine
from ...checkpoint import Checkpoint
from ...checkpoint.write import write_checkpoint
from ...model.config import FITTED_VERSION, VIEWS
from ...pipeline.passages import row_of
from ...pipeline.steps import run, wait
from ...questions import Question
from ..base_model import open_base_model
from .heads import label_names

DEFAULT_EMBEDDER = "ibm-granite/granite-embedding-small-english-r2"
MAX_LEN = 2048  # tokens in a row. Past this, attention costs more than the rest of a pass
_TEXTS_AT_ONCE = 1024


class Embedder:
    """A ModernBERT-architecture embedding model, or the encoder of a checkpoint."""

    def __init__(self, name: str | Path = DEFAULT_EMBEDDER, device: str | None = None) -> None:
        engine.choose(device, None)  # a mistake shows before any download
        base = open_base_model(str(name))
        self.tok, self.tokenizer_folder, self.encoder_cfg = base.tok, base.tokenizer_folder, base.encoder_cfg
        self.tensors = {
            key: np.asarray(weight.astype(mx.float16, mx.cpu))
            for key, weight in base.weights.items()
            if key.startswith("encoder.")
        }
        self.cfg: dict[str, Any] = {
            "encoder": base.cfg.get("encoder", "modernbert"),
            "max_len": min(MAX_LEN, base.config.positions),
            "fitted": {"version": FITTED_VERSION, "landmarks": 0, "outputs": 0},
        }
        self.width = base.config.width
        del base
        with tempfile.TemporaryDirectory() as scratch:  # the engine keeps what it needs open
            folder = Path(scratch) / "embedder"
            write_checkpoint(folder, self.tensors, self.cfg, self.encoder_cfg, self.tokenizer_folder)
            checkpoint = Checkpoint(folder)
            self._runner = engine.load(
                checkpoint, *engine.choose(device, None, config=checkpoint.config)
            ).result()

    def names(self, questions: Sequence[Question]) -> dict[Any, np.ndarray]:
        """The vectors of each question's `label_names`."""
        names = {question.id: label_names(question) for question in questions}
        vectors = iter(self([name for own in names.values() for name in own]))
        return {key: np.array([next(vectors) for _ in own]) for key, own in names.items()}

    def __call__(self, texts: Sequence[str], progress: bool = False) -> np.ndarray:
        """[texts, VIEWS * width], in float16. A text that one row cannot hold gets the mean of its pieces."""
        vectors, room = np.empty((len(texts), VIEWS * self.width), np.float16), self.cfg["max_len"] - 2
        with tqdm(total=len(texts), unit=" texts", disable=None if progress else True, leave=False) as bar:
            for first in range(0, len(texts), _TEXTS_AT_ONCE):
                pieces = [
                    [ids[len(ids) * at // count : len(ids) * (at + 1) // count] for at in range(count)]
                    for ids in self.tok.encode_all(texts[first : first + _TEXTS_AT_ONCE])
                    for count in [max(1, -(-len(ids) // room))]
                ]
                rows = [row_of(ids, self.tok) for own in pieces for ids in own]
                outputs = iter(run(wait(engine.submit(self._runner, rows))))
                for index, own in enumerate(pieces, first):
                    vectors[index] = np.mean([next(outputs).logits for _ in own], 0)
                bar.update(len(pieces))
        return vectors
