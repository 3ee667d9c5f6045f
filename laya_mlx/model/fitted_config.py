"""What `fit` adds to an encoder: its format version, its sizes, and the tensors that they imply."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import CheckpointError

FITTED = "fitted."  # starts the names of the tensors that `fit` adds to an encoder
FITTED_VERSION = 1
VIEWS = 4  # of a text, each as wide as the encoder, in its vector
EMBEDS_ONLY = {"version": FITTED_VERSION, "landmarks": 0, "outputs": 0}  # an encoder with no heads yet


@dataclass(frozen=True)
class FittedConfig:
    landmarks: int
    outputs: int  # the options of all its questions

    @classmethod
    def of(cls, fitted: Mapping[str, Any]) -> "FittedConfig":
        """From the `fitted` entry of `rl_agent_config.json`."""
        if fitted["version"] != FITTED_VERSION:
            raise CheckpointError(
                f"this fitted model has format version {fitted['version']!r}, and this laya-mlx reads only "
                f"version {FITTED_VERSION}; upgrade laya-mlx"
            )
        return cls(fitted["landmarks"], fitted["outputs"])

    def shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        if not (count := self.landmarks):
            return {}
        size = VIEWS * width
        shapes: dict[str, tuple[int, ...]] = {"centre": (size,), "scale": (size,), "landmarks": (count, size)}
        shapes |= {"weight": (self.outputs, count), "bias": (self.outputs,)}
        shapes |= {"examples": (count, width), "courtesy.weight": (1, size), "courtesy.bias": (1,)}
        return {FITTED + name: shape for name, shape in shapes.items()}
