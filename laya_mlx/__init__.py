"""Typed decisions from the Laya models, on MLX.

Names import on first use, so that `--help` and routing never load MLX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "1.0.0"

if TYPE_CHECKING:
    from .agent import Agent, RLAgent, load
    from .confidence import jev_confidence
    from .email import clean_email_body, email_state
    from .errors import BusyError, CheckpointError, InputError, LayaError, TooLongError
    from .gating import Verdict, gate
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
    from .ranking import rank
    from .results import Answer, Result
    from .router import DEFAULT_MODELS, RouteDecision, Router
    from .shortlist import (
        cached_embed_fn,
        embed_fn_from_agent,
        predict_shortlist,
        predict_tournament,
        shortlist_choice,
    )
    from .structured import DecisionResult, SchemaError, decide, decide_batch

_HOMES = {
    "agent": ["Agent", "RLAgent", "load"],
    "confidence": ["jev_confidence"],
    "email": ["clean_email_body", "email_state"],
    "errors": ["BusyError", "CheckpointError", "InputError", "LayaError", "TooLongError"],
    "gating": ["Verdict", "gate"],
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
    "ranking": ["rank"],
    "results": ["Answer", "Result"],
    "router": ["DEFAULT_MODELS", "RouteDecision", "Router"],
    "shortlist": [
        "cached_embed_fn",
        "embed_fn_from_agent",
        "predict_shortlist",
        "predict_tournament",
        "shortlist_choice",
    ],
    "structured": ["DecisionResult", "SchemaError", "decide", "decide_batch"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    if name in _HOMES:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
