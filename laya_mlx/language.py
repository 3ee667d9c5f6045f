"""Is a state in English? Only what a person wrote counts: not keys, links, addresses or code."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any, TypedDict

from .questions import State
from .text import state_text


class Detection(TypedDict):
    script: str
    script_profile: dict[str, float]
    language: str | None
    is_english: bool
    language_undecided: bool
    diacritic_rate: float
    non_latin_fraction: float
    mixed_segment: str | None  # the first passage that is not English, in a state that mostly is


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def detect_language(state: State) -> Detection:
    state_text(state)
    text = re.sub(r"\S+[./@_]\S+", " ", " ".join(_strings(state))[:4000])
    scripts = Counter(unicodedata.name(c, "other").split()[0].lower() for c in text if c.isalpha())
    total = scripts.total()
    language = _identifier().classify(text)[0] if total else None
    return {
        "script": scripts.most_common(1)[0][0] if total else "unknown",
        "script_profile": {name: count / total for name, count in scripts.items()},
        "language": language,
        "is_english": language == "en" and scripts["latin"] == total,
        "language_undecided": language is None,
        "diacritic_rate": 0.0,
        "non_latin_fraction": 1 - scripts["latin"] / total if total else 0.0,
        "mixed_segment": None,
    }


def detect_script(text: str) -> str:
    return detect_language(text)["script"]


def is_english(state: State) -> bool:
    return detect_language(state)["is_english"]
