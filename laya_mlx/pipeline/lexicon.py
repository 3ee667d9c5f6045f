"""A student's scope test. It knows only the words that it learned from, so it asks how many of these are.

Each word counts for a text, against it, or, like "the" and "regards", neither way. The best sentence decides,
so that a signature or a letter around a message changes nothing.
"""

import base64
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Evidence = tuple[float, float]  # for a text being like the training texts, and against; each from 0 to 1
UNKNOWN: Evidence = (0.0, 1.0)

_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff"  # scripts in which a letter counts as a word
)
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+")
_SENTENCE_END = re.compile(r"[\n。！？]|[.!?]\s")  # noqa: RUF001
_CODE = re.compile(r"[0-9@/_]|\w\.\w", re.ASCII)
_DOUBT = 0.5  # counts against every sentence, so that a word or two of evidence is not enough
_RECORD = np.dtype([("hash", "<u4"), ("for", "u1"), ("against", "u1")])


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def measure(text: str, evidence: Callable[[str], Evidence]) -> tuple[float, float]:
    """How familiar the best sentence is, and how foreign the worst, each from 0 to 1."""
    familiar = foreign = all_for = all_against = 0.0
    for sentence in _SENTENCE_END.split(text):
        if found := list(map(evidence, words(sentence))):
            pro, con = map(sum, zip(*found, strict=True))
            all_for, all_against = all_for + pro, all_against + con
            familiar = max(familiar, pro / (pro + con + _DOUBT))
            if found.count(UNKNOWN) > 1:  # then look again, without names, addresses and codes
                plain = [part for part in sentence.split() if part == part.lower() and not _CODE.search(part)]
                found = list(map(evidence, words(" ".join(plain))))
                foreign = max(foreign, found.count(UNKNOWN) / (len(found) + 1))
    return max(familiar, all_for / (all_for + all_against + _DOUBT)), foreign


@dataclass(frozen=True)
class Lexicon:
    """A `ScopeTest`. It holds a checksum of each word, in no order, and so none of the training texts."""

    evidence: Mapping[int, Evidence]
    least_familiar: float
    most_foreign: float

    def __call__(self, text: str, _: object = None) -> bool:
        familiar, foreign = measure(text, lambda word: self.evidence.get(checksum(word), UNKNOWN))
        return familiar < self.least_familiar or foreign > self.most_foreign or not text.strip()

    def as_config(self) -> dict[str, Any]:
        rows = [
            (key, round(255 * pro), round(255 * con)) for key, (pro, con) in sorted(self.evidence.items())
        ]
        return {
            "least_familiar": self.least_familiar,
            "most_foreign": self.most_foreign,
            "words": base64.b64encode(np.array(rows, _RECORD).tobytes()).decode(),
        }

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Lexicon":
        rows = np.frombuffer(base64.b64decode(config["words"]), _RECORD).tolist()
        evidence = {key: (pro / 255, con / 255) for key, pro, con in rows}
        return cls(evidence, float(config["least_familiar"]), float(config["most_foreign"]))


def checksum(word: str) -> int:
    return zlib.crc32(word.encode())
