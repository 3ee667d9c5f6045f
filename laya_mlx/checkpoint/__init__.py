"""Find, check, read and write checkpoints. Only `weights` and `write` touch MLX."""

from .folder import Checkpoint
from .locate import DEFAULT_MODEL, locate

__all__ = ["DEFAULT_MODEL", "Checkpoint", "locate"]
