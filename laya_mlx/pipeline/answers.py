"""From probabilities to answers, across however many windows were read, and what an answer comes to."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..questions import Question
from ..types import Answer


def answer(question: Question, p: Sequence[float], act: float, agreement: float = 1.0) -> Answer:
    """The reference's answer for `p`. Both confidences are scaled by `agreement`."""
    top = max(p)
    found: Answer = {"type": question.type}
    if question.type == "noul":
        found["noul"], confidence = round(p[1], 4), top
    else:
        if question.type == "choice":
            found["choice"] = question.labels[p.index(top)]
        else:
            found["score"] = round(sum(level * share for level, share in enumerate(p)), 4)
            found["legend"] = dict(zip(question.labels, question.legend, strict=True))
        found["probabilities"] = _by_label(question, p)
        entropy = -sum(share * math.log(share) for share in p if share > 1e-12)
        confidence = max(0.0, 1 - entropy / math.log(len(p))) if len(p) > 1 else 1.0
    found["confidence"] = round(confidence * agreement, 4)
    found["answer_confidence"] = round(top * agreement, 4)
    found["action"] = {"act_probability": round(act, 4)}
    return found


def combine(
    question: Question, p: np.ndarray, acts: Sequence[float], windows: Sequence[tuple[int, int]]
) -> Answer:
    """One answer from `p`, which is [windows, labels]."""
    level = p @ np.arange(p.shape[1])  # for a noul, the probability of true
    if question.aggregate == "all":
        index = int(level.argmin())
    elif question.aggregate == "any" or question.type == "noul":
        index = int(level.argmax())
    else:
        index = int(p.max(1).argmax())
    chosen = p.mean(0) if question.aggregate == "mean" else p[index]
    # Without a stated rule, a window that is certain of another answer halves the confidence.
    dissent = float((p.max(1) - p[:, chosen.argmax()]).max()) if question.aggregate == "auto" else 0.0
    found = answer(question, chosen.tolist(), acts[index], 1 - dissent / 2)
    found["window"] = {
        "index": index,
        "token_start": windows[index][0],
        "token_end": windows[index][1],
        "count": len(windows),
        "lowest": _by_label(question, p.min(0).tolist()),
    }
    return found


def answer_value(answer: Answer) -> Any:
    """What a program acts on: a choice's label, a score's likeliest level, or whether a noul is true."""
    if answer["type"] == "noul":
        return answer["noul"] >= 0.5
    if answer["type"] == "choice":
        return answer["choice"]
    return int(max(answer["probabilities"], key=answer["probabilities"].__getitem__))


def answer_probabilities(answer: Answer) -> dict[Any, float]:
    """Each label's probability, in label order. A noul's labels are "false" and "true"."""
    if "noul" in answer:
        return {"false": round(1 - answer["noul"], 4), "true": answer["noul"]}
    return answer.get("probabilities", {})


def mark_abstentions(answers: Iterable[Answer], threshold: float) -> None:
    for found in answers:
        found.pop("low_confidence", None)
        if "answer_confidence" not in found:
            found["abstention"] = "unevaluated"
        elif found["answer_confidence"] >= threshold:
            found["abstention"] = "passed"
        else:
            found["low_confidence"], found["abstention"] = True, "abstained"
        found["abstention_threshold"] = float(threshold)


def _by_label(question: Question, p: Sequence[float]) -> dict:
    return {label: round(share, 4) for label, share in zip(question.labels, p, strict=True)}
