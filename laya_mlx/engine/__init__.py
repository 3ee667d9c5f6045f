"""Runs rows: packs them into batches, on the one thread that owns MLX."""

from .program import choose, load
from .worker import submit

__all__ = ["choose", "load", "submit"]
