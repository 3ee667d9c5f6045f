"""Jev's measure of confidence, for thresholds that were chosen on Jev."""

from .results import Answer


def jev_confidence(answer: Answer) -> float | None:
    """What Jev would report for these probabilities; None for a noul, to which it gives none.

    Windows that disagree lower it by the same share as they lower the answer's own confidence.
    """
    p = list(answer.get("probabilities", {}).values())
    if answer.get("type") not in ("choice", "score") or not p:
        return None
    count, top = len(p), max(p)
    if count == 1:
        return 1.0
    if answer["type"] == "choice":
        found = (top - 1 / count) / (1 - 1 / count)
    else:
        peak = p.index(top)
        even_spread = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
        found = 1 - sum(share * abs(level - peak) for level, share in enumerate(p)) / even_spread
    if "window" in answer:
        found *= min(1.0, answer["answer_confidence"] / top)
    return round(max(0.0, found), 4)
