"""Temperatures: a checkpoint's own, or those of a calibration file."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..files import read_json
from ..questions import QTYPES

LOWEST, HIGHEST = 0.5, 5.0
FILE_VERSION = 2
_LINEAGE = ("encoder", "training")  # these change with training, and not with a move or a conversion


def bucket(kind: str, options: int) -> str:
    size = "2" if options <= 2 else "3-5" if options <= 5 else "6-10" if options <= 10 else "11+"
    return f"{kind}:{size}"


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@dataclass(frozen=True)
class Temperatures:
    by_type: tuple[float, ...]
    by_bucket: Mapping[str, float]

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Temperatures":
        by_type, by_bucket = config.get("temperature", [1] * 3), config.get("temperature_by_options") or {}
        if not isinstance(by_type, list) or len(by_type) != 3 or not isinstance(by_bucket, dict):
            raise InputError("'temperature' must be three numbers, and 'temperature_by_options' an object")
        return cls(
            tuple(_bounded(kind, value) for kind, value in zip(QTYPES, by_type, strict=True)),
            {name: _bounded(name, value) for name, value in by_bucket.items()},
        )

    @classmethod
    def read(cls, path: str | Path, config: Mapping[str, Any]) -> "Temperatures":
        """A calibration file. It replaces the checkpoint's table whole, so no bucket there outranks it."""
        saved = read_json(path)
        if not isinstance(saved, dict) or "temperature" not in saved:
            raise InputError(f"{path} is not a calibration; make one with `laya-mlx calibrate`")
        if saved.get("version", 1) not in (1, FILE_VERSION) or saved.get("binning_map"):
            raise InputError(f"{path} has a binning map or a newer format; refit with `laya-mlx calibrate`")
        fitted = saved.get("config")
        if isinstance(fitted, dict) and any(fitted.get(key) != config.get(key) for key in _LINEAGE):
            raise InputError(
                f"{path} was fitted for another checkpoint, {saved.get('model_id_or_path')}; "
                'refit with `laya-mlx calibrate`, or delete its "config" to use it anyway'
            )
        return cls.of(saved)

    def as_config(self) -> dict[str, Any]:
        return {"temperature": list(self.by_type), "temperature_by_options": dict(self.by_bucket)}

    def __call__(self, kind: str, options: int) -> float:
        return self.by_bucket.get(bucket(kind, options), self.by_type[QTYPES[kind]])


def _bounded(name: str, value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    used = min(max(number, LOWEST), HIGHEST) if math.isfinite(number) else 1.0
    if used != number:
        message = f"the temperature for {name} is {value!r}, outside {LOWEST} to {HIGHEST}; using {used}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return used
