"""Typed decisions from the Laya models, on MLX.

Names import on first use, so that `--help` and routing never load MLX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "1.0.0"

if TYPE_CHECKING:
    from .agent import Agent, RLAgent, load
    from .decisions.decide import DecisionResult, SchemaError, decide, decide_batch
    from .decisions.email import clean_email_body, email_state
    from .decisions.gate import Verdict, gate
    from .decisions.jev import jev_confidence
    from .decisions.rank import rank
    from .decisions.shortlist import (
        cached_embed_fn,
        embed_fn_from_agent,
        predict_shortlist,
        predict_tournament,
        shortlist_choice,
    )
    from .errors import BusyError, CheckpointError, InputError, LayaError, TooLongError
    from .hooks import BaseHook, PredictContext
    from .presets import (
        PRESETS,
        email_questions,
        guard_questions,
        moderation_questions,
        router_questions,
        triage_questions,
    )
    from .questions import QTYPES
    from .router import DEFAULT_MODELS, RouteDecision, Router
    from .router.language import detect_language, detect_script, is_english
    from .types import Answer, Result

_HOMES = {
    "agent": ["Agent", "RLAgent", "load"],
    "decisions.jev": ["jev_confidence"],
    "decisions.email": ["clean_email_body", "email_state"],
    "errors": ["BusyError", "CheckpointError", "InputError", "LayaError", "TooLongError"],
    "decisions.gate": ["Verdict", "gate"],
    "hooks": ["BaseHook", "PredictContext"],
    "router.language": ["detect_language", "detect_script", "is_english"],
    "presets": [
        "PRESETS",
        "email_questions",
        "guard_questions",
        "moderation_questions",
        "router_questions",
        "triage_questions",
    ],
    "questions": ["QTYPES"],
    "decisions.rank": ["rank"],
    "types": ["Answer", "Result"],
    "router": ["DEFAULT_MODELS", "RouteDecision", "Router"],
    "decisions.shortlist": [
        "cached_embed_fn",
        "embed_fn_from_agent",
        "predict_shortlist",
        "predict_tournament",
        "shortlist_choice",
    ],
    "decisions.decide": ["DecisionResult", "SchemaError", "decide", "decide_batch"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    if name in _HOMES:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
