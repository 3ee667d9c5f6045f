"""Read a checkpoint's tensors into MLX."""

import ctypes
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mlx.core as mx
import numpy as np

from ..errors import CheckpointError
from ..model.config import EMBEDDINGS
from ..model.ops import Quantized
from .folder import Checkpoint, read_header
from .locate import WEIGHTS

SMALL_TABLE = 8 * 2**20  # bytes. A model this small is so quick that reading rows from disk would show
_SAMPLES = 128
# `os.pread` gives up the interpreter's lock, and beside a busy thread would wait 5 ms for it after each row.
_pread = ctypes.PyDLL(None).pread
_pread.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int64]
_pread.restype = ctypes.c_ssize_t


def read_weights(checkpoint: Checkpoint) -> dict[str, Any]:
    """Every weight under its upstream name. Nothing is read until it is evaluated."""
    stored: Any = mx.load(str(checkpoint.folder / WEIGHTS), format="safetensors")
    stored = {name: stored[old] for name, old in checkpoint.names.items()}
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


class WeightsFile:
    """A weights file, held open. It may be renamed, replaced or deleted; writing into it is noticed.

    It is read and not mapped, since touching a mapping of a file that has shrunk kills the process.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.path = checkpoint.folder / WEIGHTS
        self._descriptor = os.open(self.path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self.opened = self._seen = os.fstat(self._descriptor)
        self._sample = self._sampled()
        if read_header(self.path) != (checkpoint.header, checkpoint.data_start):
            raise self._changed()

    def read(self, offsets: np.ndarray, size: int) -> np.ndarray:
        """[offsets, size] bytes."""
        found = np.empty((len(offsets), size), np.uint8)
        start = found.ctypes.data
        for index, offset in enumerate(offsets.tolist()):
            if _pread(self._descriptor, start + index * size, size, offset) != size:
                raise self._changed()
        return found

    def check(self) -> None:
        now = os.fstat(self._descriptor)
        if (now.st_size, now.st_mtime_ns) != (self.opened.st_size, self.opened.st_mtime_ns):
            raise self._changed()
        # A rename or a chmod leaves the same trace as a copy that keeps the date. The bytes tell them apart.
        if now.st_ctime_ns != self._seen.st_ctime_ns and self._sampled() != self._sample:
            raise self._changed()
        self._seen = now

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Whatever the block read came from one version of the file. If not, that explains its error too."""
        try:
            yield
        finally:
            self.check()

    def _sampled(self) -> bytes:
        return self.read(np.linspace(0, self.opened.st_size - 64, _SAMPLES, dtype=np.int64), 64).tobytes()

    def _changed(self) -> CheckpointError:
        return CheckpointError(
            f"{self.path} was written over, or became unreadable, while in use; load the model again. "
            "To replace a checkpoint that is in use, move the new file into place instead of copying over it"
        )


class Embeddings:
    """The embedding table. A large one is left on disk, and only the rows in use are read."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        entry = checkpoint.header[checkpoint.names[EMBEDDINGS]]
        self.stored = {"F16": mx.float16, "BF16": mx.bfloat16, "F32": mx.float32}[entry["dtype"]]
        self.file = WeightsFile(checkpoint)
        self._start = checkpoint.data_start + entry["data_offsets"][0]
        count, self._row_bytes = entry["shape"][0], entry["shape"][1] * self.stored.size
        self._table = None
        if (size := count * self._row_bytes) <= SMALL_TABLE:
            self._table = self.file.read(np.array([self._start]), size).reshape(count, -1)

    def check(self) -> None:
        """Raise if the table is no longer the one that was loaded."""
        if self._table is None:
            self.file.check()

    def __call__(self, ids: np.ndarray, dtype: mx.Dtype, device: mx.DeviceType) -> mx.array:
        """Only the distinct rows cross to the device, since questions repeat their state's tokens."""
        distinct, places = np.unique(ids, return_inverse=True)
        if self._table is None:
            rows = self.file.read(self._start + distinct.astype(np.int64) * self._row_bytes, self._row_bytes)
            self.file.check()
        else:
            rows = self._table[distinct]
        x = (
            mx.array(rows.view(f"<u{self.stored.size}"))
            .view(self.stored, stream=device)
            .astype(dtype, device)
        )
        return mx.take(x, mx.array(places.astype(np.uint32)), axis=0, stream=device)
