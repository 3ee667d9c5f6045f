"""An evaluation in words."""

from collections.abc import Iterable, Iterator
from textwrap import indent
from typing import Any

from tabulate import tabulate

from .evaluate import Report


def as_text(report: Report) -> str:
    blocks = [
        block(f"{key} ({found['type']}, {found['rows']:,} rows)", _lines(found, report["precision"]))
        for key, found in report["questions"].items()
    ]
    if (pooled := report.get("nouls")) and pooled["questions"] > 1:
        blocks.append(block(f"all {pooled['questions']} nouls, pooled", [("F1 on true", _positives(pooled))]))
    return "\n\n".join(blocks)


def block(title: str, rows: Iterable[tuple[str, str]]) -> str:
    """A title, and under it names and values in two columns."""
    return f"{title}\n" + indent(tabulate(list(rows), tablefmt="plain", disable_numparse=True), "  ")


def _lines(found: dict[str, Any], precision: float) -> Iterator[tuple[str, str]]:
    low, high = found["accuracy_interval"]
    context = f"95% interval {low:.1%} to {high:.1%}; the commonest label is {found['majority']:.1%}"
    yield "accuracy", f"{found['accuracy']:.1%} ({context})"
    yield "macro F1", f"{found['macro_f1']:.3f}"
    if "positive" in found:
        yield "F1 on true", _positives(found["positive"])
    if "mean_absolute_error" in found:
        yield "mean error", f"{found['mean_absolute_error']:.2f} levels"
    yield "Brier score", f"{found['brier']:.3f}"
    yield "calibration error", f"{found['calibration_error']:.3f}"
    if order := found["option_order"]:
        yield "option order", f"shuffling changes {order['changed']:.1%} of {order['rows']:,} answers"
    for place, slip in enumerate(found["confusions"]):
        yield (
            "" if place else "confusions",
            f"{slip['rows']:,} x {slip['label']} answered as {slip['answer']}",
        )
    wanted = f"{precision * 100:g}%"
    yield from _thresholds(f"{wanted} precision", "answer_confidence", found["threshold"])
    if "positive_threshold" in found:
        yield from _thresholds(f"{wanted} on true", "noul", found["positive_threshold"])


def _positives(found: dict[str, Any]) -> str:
    f1, precision, recall = (
        "n/a" if found[name] is None else f"{found[name]:.3f}" for name in ("f1", "precision", "recall")
    )
    return f"{f1} (precision {precision}, recall {recall}, {found['positives']:,} true labels)"


def _thresholds(title: str, field: str, found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    def at(point: dict[str, Any]) -> str:
        return (
            f"{field} >= {point['threshold']:.4f} covers {point['coverage']:.1%} "
            f"({point['rows']:,} rows, {point['precision']:.1%} right)"
        )

    assured, observed = found["assured"], found["observed"]
    if not observed:
        yield title, "no threshold reaches it on these rows"
        return
    if assured:
        yield title, f"assured: {at(assured)}"
    else:
        yield title, f"not assured: that takes {found['rows_needed']:,} right answers with no error, or more"
    if observed != assured:
        yield "", f"on these rows only: {at(observed)}"
