"""Runs rows: packs them into batches, on the one thread that runs every prediction."""

from collections.abc import Sequence

import numpy as np

from ..types import Ids
from .device import choose
from .loader import load
from .model_runner import ModelRunner
from .scheduler import call, submit

__all__ = ["choose", "load", "submit", "summed_states"]


def summed_states(model_runner: ModelRunner, rows: Sequence[Ids]) -> np.ndarray:
    return call(lambda: model_runner.summed_states(rows)).result()
