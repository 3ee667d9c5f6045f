"""A checkpoint's folder, checked before any weight is read."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import tokenizers

from ..errors import CheckpointError
from ..files import read_json
from ..model.config import Config
from ..types import Limits
from .locate import (
    AGENT_CONFIG,
    BARE_CONFIG,
    ENCODER_CONFIG,
    FILES,
    TOKENIZER,
    TOKENIZER_CONFIG,
    WEIGHTS,
    BareEncoderError,
)
from .tokenizer import Tokenizer
from .upgrade import upgrade

_REMEDY = "fetch or copy the checkpoint again"
_SAMPLE_BYTES = 4096


@contextmanager
def checkpoint_errors(file: Path | str, remedy: str = _REMEDY) -> Iterator[None]:
    """Name `file` in whatever reading it raises. The Rust libraries raise a bare Exception."""
    try:
        yield
    except CheckpointError:
        raise
    except Exception as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise CheckpointError(f"cannot use {file}: {reason}; {remedy}") from error


def read_header(file: Path) -> tuple[dict[str, Any], int]:
    """Each tensor's dtype, shape and offsets, and where the data starts."""
    with checkpoint_errors(file):
        with safetensors.safe_open(file, "numpy"):  # refuses a file that is cut off
            pass
        with file.open("rb") as stream:
            size = int.from_bytes(stream.read(8), "little")
            header = json.loads(stream.read(size))
    header.pop("__metadata__", None)
    return header, 8 + size


class Checkpoint:
    """`cfg` and `encoder_cfg` are its two config files, and `config` the sizes that they give.

    `names` leads from each tensor's name to its parts in the file's `header`; most are stored whole.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.tokenizer_folder = folder, (folder / TOKENIZER).parent
        if (folder / BARE_CONFIG).is_file() and not (folder / AGENT_CONFIG).is_file():
            raise BareEncoderError.about(folder)
        for name in FILES:
            if not (folder / name).is_file():
                raise CheckpointError(f"{folder / name} is missing; check the folder, or {_REMEDY}")
        with checkpoint_errors(folder / AGENT_CONFIG):
            cfg = dict(read_json(folder / AGENT_CONFIG))
        with checkpoint_errors(folder / ENCODER_CONFIG):
            self.encoder_cfg: dict[str, Any] = dict(read_json(folder / ENCODER_CONFIG))
        self.header, self.data_start = read_header(folder / WEIGHTS)
        with checkpoint_errors(
            f"{AGENT_CONFIG} and {ENCODER_CONFIG} in {folder}", "use a supported Laya checkpoint"
        ):
            self.cfg = cfg  # which the tokenizer reads
            self.cfg, sizes, names = upgrade(cfg, self.encoder_cfg, self.header, self.tokenizer)
            self.names: dict[str, tuple[str, ...]] = {name: (stored,) for name, stored in names.items()}
            self.config = Config.of(sizes, self.cfg)
            if not all(type(size) is int and size > 0 for size in self.limits[:3]):
                raise ValueError("max_len and head_max_len must be positive whole numbers")
        with checkpoint_errors(
            folder / WEIGHTS, "its weights and configs must come from the same checkpoint"
        ):
            self._check_tensors()
            self.digest = self._digest([cfg, self.encoder_cfg])

    @property
    def limits(self) -> Limits:
        return Limits(
            self.cfg["max_len"], self.cfg["head_max_len"], self.config.positions, self.cfg.get("window")
        )

    def tokenizer(self) -> Tokenizer:
        words, settings = (self.tokenizer_folder / Path(name).name for name in (TOKENIZER, TOKENIZER_CONFIG))
        with checkpoint_errors(words):
            backend = tokenizers.Tokenizer.from_file(str(words))
            if backend.id_to_token(vocab := self.encoder_cfg["vocab_size"]) is not None:
                raise ValueError(f"it has more tokens than the model's {vocab:,}")
        with checkpoint_errors(settings):
            tok = Tokenizer(
                backend, read_json(settings), self.cfg.get("sentence", {}).get("lower_case", False)
            )
            if tok.mask_token_id is None and "fitted" not in self.cfg:
                raise ValueError("it has no mask_token to mark options with")
        return tok

    def tensor(self, name: str) -> np.ndarray:
        """One of the tensors that `fit` adds, which need no MLX."""
        with (
            checkpoint_errors(self.folder / WEIGHTS),
            safetensors.safe_open(self.folder / WEIGHTS, "numpy") as file,
        ):
            return file.get_tensor(self.names[name][0])

    def _digest(self, configs: list[dict[str, Any]]) -> str:
        """A short name that a copy shares and a retrained model does not. It samples every tensor."""
        digest = hashlib.sha256(json.dumps([*configs, self.header]).encode())
        with (self.folder / WEIGHTS).open("rb", buffering=0) as file:
            for entry in self.header.values():
                start, end = entry["data_offsets"]
                for offset in (start, (start + end) // 2):
                    file.seek(self.data_start + offset)
                    digest.update(file.read(min(_SAMPLE_BYTES, end - offset)))
        return digest.hexdigest()[:12]

    def _entry(self, name: str) -> dict[str, Any]:
        """The header's entry for a tensor, as if its parts were stacked."""
        first, *others = (self.header[part] for part in self.names[name])
        if not others:
            return first
        return first | {"shape": [sum(part["shape"][0] for part in (first, *others)), *first["shape"][1:]]}

    def _check_tensors(self) -> None:
        found = {name: self._entry(name) for name in self.names if name != "temperature"}
        for name, shape in self.config.shapes().items():
            expected = {name: shape}
            if found.get(name, {}).get("dtype") == "U32":  # 8 bits: four values a word
                groups = (shape[0], shape[-1] // 64)
                expected = {
                    name: (shape[0], shape[-1] // 4),
                    f"{name}.scales": groups,
                    f"{name}.biases": groups,
                }
            for part, size in expected.items():
                if part not in found:
                    raise ValueError(f"it has no tensor {part}")
                entry = found.pop(part)
                if tuple(entry["shape"]) != size:
                    raise ValueError(f"{part} is {entry['shape']}, where the configs imply {list(size)}")
                if entry["dtype"] not in ("F16", "BF16", "F32", "U32"):
                    raise ValueError(f"{part} is stored as {entry['dtype']}")
        if found:
            raise ValueError(f"it has a tensor that the configs do not imply, {next(iter(found))}")
