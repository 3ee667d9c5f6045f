"""Runs rows: packs them into batches, on the one thread that owns MLX."""

from .model_runner import choose, load
from .scheduler import submit

__all__ = ["choose", "load", "submit"]
