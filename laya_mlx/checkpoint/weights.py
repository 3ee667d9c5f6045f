"""Read a checkpoint's tensors into MLX."""

import mmap
from typing import Any

import mlx.core as mx
import numpy as np

from ..model.config import EMBEDDINGS
from ..model.ops import Quantized
from .folder import Checkpoint, upstream_name
from .locate import WEIGHTS


def read_weights(checkpoint: Checkpoint) -> dict[str, Any]:
    """Every weight under its upstream name. Nothing is read until it is evaluated."""
    stored: Any = mx.load(str(checkpoint.folder / WEIGHTS), format="safetensors")
    stored = {upstream_name(name): array for name, array in stored.items()}
    return {
        name: Quantized(stored[name], stored[f"{name}.scales"], stored[f"{name}.biases"])
        if stored[name].dtype == mx.uint32
        else stored[name]
        for name in checkpoint.config.shapes()
    }


def cast(weight: Any, dtype: mx.Dtype, device: mx.DeviceType | None = None) -> Any:
    if isinstance(weight, Quantized):
        return Quantized(
            weight.values, weight.scales.astype(dtype, device), weight.biases.astype(dtype, device)
        )
    return weight.astype(dtype, device)


def dense(weight: Any, dtype: mx.Dtype) -> mx.array:
    weight = cast(weight, dtype)
    return mx.dequantize(*weight, bits=8) if isinstance(weight, Quantized) else weight


class Embeddings:
    """The embedding table, left on disk: only the rows in use are read."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        entry = checkpoint.header[EMBEDDINGS]
        self.stored = {"F16": mx.float16, "BF16": mx.bfloat16, "F32": mx.float32}[entry["dtype"]]
        with (checkpoint.folder / WEIGHTS).open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapped.madvise(mmap.MADV_RANDOM)
        start = checkpoint.data_start + entry["data_offsets"][0]
        self.table = np.ndarray(entry["shape"], f"<u{self.stored.size}", mapped, start)

    def __call__(self, ids: np.ndarray, dtype: mx.Dtype, device: mx.DeviceType) -> mx.array:
        return mx.array(self.table[ids]).view(self.stored, stream=device).astype(dtype, device)
