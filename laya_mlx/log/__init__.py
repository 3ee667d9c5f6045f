"""The decision log: record decisions in SQLite, read them back, and replay them."""

from .replay import Outcome, replay
from .store import Decision, DecisionLog, LogError, read_log

__all__ = ["Decision", "DecisionLog", "LogError", "Outcome", "read_log", "replay"]
