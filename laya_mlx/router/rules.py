"""The rules by which a state and its caller's hints name a checkpoint. They need no weights."""

import re
from collections.abc import Mapping
from typing import Any

from ..errors import InputError
from ..language import Detection, detect_language
from ..options import LangGuess
from ..questions import Questions, State

# The question ids on which the typed-decisions checkpoint was trained.
WORKFLOWS = {
    "agent_trace_observability": {"action", "needs_review", "outcome", "risk", "urgency"},
    "customer_service": {"action", "category", "churn_risk", "needs_human", "urgency"},
    "invoice_processing": {"discrepancy_severity", "disposition", "duplicate", "matches_order", "urgency"},
    "security_incidents": {"credential_compromise", "disposition", "severity", "true_positive", "urgency"},
}
_NO_LANGUAGE = {"", "auto", "c", "posix", "und", "zxx"}  # codes and locales that name none


class RouteDecision(dict[str, Any]):
    """A result's `routing`: `model`, `repo`, `reason`, `workflow` and `detection`."""

    # Those of the agent that answered, once one has.
    digest: str | None = None
    loaded_with: dict[str, Any] | None = None

    @property
    def model(self) -> str:
        return self["model"]

    @property
    def reason(self) -> str:
        return self["reason"]


def match_workflow(questions: Questions | None) -> str | None:
    ids = set(questions) if isinstance(questions, Mapping) else None
    return next((name for name, wanted in WORKFLOWS.items() if ids == wanted), None)


def by_language(
    state: State, lang: str | None, guesses: tuple[LangGuess, ...], default: str
) -> tuple[str, str, Detection | None]:
    """The checkpoint, the reason, and the detection if it came to that."""
    for keyword, hint in (("lang", lang), *(("lang_guess", guess) for guess in guesses)):
        code = hint(state) if callable(hint) else hint
        if code is not None and not isinstance(code, str):
            raise InputError(f"{keyword} must give a language code such as 'en' or 'pt-BR', not {code!r}")
        primary = re.split(r"[-_.]", (code or "").strip().lower())[0]
        if primary not in _NO_LANGUAGE:
            english = primary in ("en", "eng", "english")
            return "english" if english else "multilingual", f"{keyword} is {code!r}", None
    found = detect_language(state)
    if found["script"] == "unknown":
        return default, "the state has no words, so it goes to the default", found
    if found["is_english"]:
        return "english", "the text is English", found
    if found["mixed_segment"]:
        return "multilingual", "part of the text is not English", found
    if found["script"] != "latin":
        return "multilingual", f"the text is in {found['script']} script", found
    if found["language"]:
        return "multilingual", f"the text looks like {found['language']!r}", found
    return "multilingual", "the text is not clearly English", found
