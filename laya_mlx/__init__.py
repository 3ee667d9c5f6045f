"""Typed decisions from the Laya models, on MLX.

Names import on first use, so that `--help` and routing never load MLX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "1.0.0"

if TYPE_CHECKING:
    from .agent import Agent, RLAgent, load
    from .errors import BusyError, CheckpointError, InputError, LayaError, TooLongError
    from .hooks import BaseHook, PredictContext
    from .language import detect_language, detect_script, is_english
    from .presets import (
        PRESETS,
        email_questions,
        guard_questions,
        moderation_questions,
        router_questions,
        triage_questions,
    )
    from .questions import QTYPES
    from .results import Answer, Result
    from .router import DEFAULT_MODELS, RouteDecision, Router

_HOMES = {
    "agent": ["Agent", "RLAgent", "load"],
    "errors": ["BusyError", "CheckpointError", "InputError", "LayaError", "TooLongError"],
    "hooks": ["BaseHook", "PredictContext"],
    "language": ["detect_language", "detect_script", "is_english"],
    "presets": [
        "PRESETS",
        "email_questions",
        "guard_questions",
        "moderation_questions",
        "router_questions",
        "triage_questions",
    ],
    "questions": ["QTYPES"],
    "results": ["Answer", "Result"],
    "router": ["DEFAULT_MODELS", "RouteDecision", "Router"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    if name in _HOMES:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
