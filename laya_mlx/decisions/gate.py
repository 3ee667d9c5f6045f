"""`gate`: act, review or escalate, by how sure the answers are and how much is at stake."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ..errors import InputError
from ..options import check_probability
from ..pipeline.answers import answer_probabilities
from ..types import Answer, Result

# The least probability to act on, and the least that is worth a review.
RISKS = {"low": (0.7, 0.4), "medium": (0.9, 0.5), "high": (0.98, 0.8)}
Risk = str | tuple[float, float]
Action = Literal["escalate", "review", "act"]
_ACTIONS = ("escalate", "review", "act")


@dataclass(frozen=True)
class Verdict:
    action: Action
    question: Any  # the one that decided
    probability: float  # that its answer is as required, in its worst window
    reason: str

    def __bool__(self) -> bool:
        """So that `if gate(...)` passes only on "act"."""
        return self.action == "act"


def gate(result: Result, require: Mapping[Any, Any], risk: Risk = "medium") -> Verdict:
    """Judge a result. `require` maps question ids to the answer that allows acting, or to a list of them.

    An answer is True or False for a noul, a label for a choice and a level for a score. `risk` is "low",
    "medium", "high" or your own (act, review) thresholds. The worst question decides.
    """
    if not isinstance(require, Mapping) or not require:
        raise InputError("require must map question ids to allowed answers, as in {'toxic': False}")
    act, review = _thresholds(risk)
    verdicts = [_judge(result, key, allowed, act, review) for key, allowed in require.items()]
    return min(verdicts, key=lambda verdict: (_ACTIONS.index(verdict.action), verdict.probability))


def _thresholds(risk: Risk) -> tuple[float, float]:
    pair = RISKS.get(risk) if isinstance(risk, str) else risk
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"risk must be one of {', '.join(RISKS)}, or (act, review) thresholds; not {risk!r}")
    for value in pair:
        check_probability(value, "a threshold")
    if pair[0] <= 0.5 or pair[0] < pair[1]:
        raise InputError("the threshold to act comes first; it must be over 0.5, and at least that to review")
    return pair


def _judge(result: Result, key: Any, allowed: Any, act: float, review: float) -> Verdict:
    answer = result.get("answers", {}).get(key)
    if not answer or not (shares := _worst_shares(answer)):
        return Verdict("escalate", key, 0.0, f"{key!r} has no answer")
    labels = set(map(_spelling, allowed if isinstance(allowed, list | tuple | set | range) else [allowed]))
    narrowed = not result.get("shortlist", {}).get(key, {}).get("passthrough", True)
    if not narrowed and (unknown := labels - shares.keys()):
        raise InputError(f"question {key!r} has no answer {min(unknown)!r}; it has {', '.join(shares)}")
    if answer.get("out_of_scope"):
        return Verdict(
            "escalate", key, 0.0, f"{key!r} is out of scope: the state is unlike the model's training texts"
        )
    p = round(sum(shares.get(label, 0.0) for label in labels), 4)
    found = f"{key!r} is as required with probability {p:g}"
    if not p >= review:  # also true of NaN
        return Verdict("escalate", key, p, f"{found}, under {review:g}")
    if doubt := "only a shortlist of its options was offered" if narrowed else _doubt(result, key):
        return Verdict("review", key, p, f"{found}, but {doubt}")
    return Verdict("act", key, p, found) if p >= act else Verdict("review", key, p, f"{found}, under {act:g}")


def _worst_shares(answer: Answer) -> dict[str, float]:
    shares = answer["window"].get("lowest", {}) if "window" in answer else answer_probabilities(answer)
    return {_spelling(label): share for label, share in shares.items()}


def _spelling(label: Any) -> str:
    """A label as a JSON key, so that a result reads the same after a trip through a log or a server."""
    return label if isinstance(label, str) else json.dumps(label, default=str)


def _doubt(result: Result, key: Any) -> str | None:
    answer = result["answers"][key]
    usage: Mapping[str, Any] = result.get("usage", {})
    if answer.get("low_confidence") or answer.get("abstention", "passed") != "passed":
        return "the model abstained"
    if "window" in answer and answer["window"].get("out_of_scope_count"):
        return "part of the state is out of scope"
    if usage.get("truncated") and key in (usage.get("truncated_questions") or [key]):
        return "part of the state went unread"
    if key in usage.get("cut_questions", ()) or key in usage.get("options", ()):
        return "the question was cut"
    return None
