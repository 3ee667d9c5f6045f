"""An evaluation in words."""

from collections.abc import Iterable, Iterator
from textwrap import indent
from typing import Any

from tabulate import tabulate

from .evaluate import Report


def as_text(report: Report) -> str:
    blocks = [
        block(f"{key} ({found['type']}, {found['rows']:,} rows)", _lines(found, report["precision"]))
        + "\n\n"
        + _label_table(found["labels"], report["precision"])
        for key, found in report["questions"].items()
    ]
    if (pooled := report.get("nouls")) and pooled["questions"] > 1:
        blocks.append(block(f"all {pooled['questions']} nouls, pooled", [("F1 on true", _positives(pooled))]))
    if len(report["questions"]) > 1:
        title, accuracy = f"all {report['pooled']['answers']:,} answers", report["pooled"]["accuracy"]
        blocks.append(block(title, [("accuracy", f"{accuracy:.1%}")]))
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
        yield "F1 on true", _share(found["positive"]["f1"], ".3f")
    if "mean_absolute_error" in found:
        yield "mean error", f"{found['mean_absolute_error']:.2f} levels"
    yield "Brier score", f"{found['brier']:.3f}"
    yield "calibration error", f"{found['calibration_error']:.3f}"
    if order := found["option_order"]:
        yield "option order", f"shuffling changes {order['changed']:.1%} of {order['rows']:,} answers"
    if found["out_of_scope"]:
        yield "out of scope", f"{found['out_of_scope']:.1%} of rows"
    if robust := found["robustness"]:
        yield "robustness", f"{robust['accuracy']:.1%} right on {robust['rows']:,} rows as they are"
        for name, form in ("dict", "in a dict"), ("signature", "with a signature"), ("letter", "in a letter"):
            accuracy, changed, marked = robust[name].values()
            also = f", {marked:.1%} out of scope" if marked else ""
            yield "", f"{accuracy:.1%} {form} ({changed:.1%} change{also})"
    for place, slip in enumerate(found["confusions"]):
        yield (
            "" if place else "confusions",
            f"{slip['rows']:,} x {slip['label']} answered as {slip['answer']}",
        )
    # Most of a noul's answers are an easy "no", which would vouch for the "yes" that is acted on.
    if found["type"] != "noul":
        yield from _all_labels(found["threshold"], precision)


def _share(value: float | None, form: str = ".1%") -> str:
    return "n/a" if value is None else format(value, form)


def _positives(found: dict[str, Any]) -> str:
    f1, precision, recall = (_share(found[name], ".3f") for name in ("f1", "precision", "recall"))
    return f"{f1} (precision {precision}, recall {recall}, {found['positives']:,} true labels)"


def _all_labels(found: dict[str, Any], precision: float) -> Iterator[tuple[str, str]]:
    def at(point: dict[str, Any]) -> str:
        return (
            f"answer_confidence >= {point['threshold']:.4f} covers {point['coverage']:.1%} "
            f"({point['rows']:,} rows, {point['precision']:.1%} right)"
        )

    assured, observed = found["assured"], found["observed"]
    title = f"{precision * 100:g}% accuracy"
    yield title, f"assured over all labels together: {at(assured)}" if assured else _shortfall(found)
    if observed and observed != assured:
        yield "", f"on these rows only: {at(observed)}"


def _shortfall(found: dict[str, Any]) -> str:
    if not (count := found["rows"]):
        return "never answered"
    answers = f"{count:,} answer{'' if count == 1 else 's'}"
    if not (best := found["best"]):
        return f"not assured; {answers} can assure nothing"
    return f"not assured; {answers} can assure {best['assures']:.1%}, at >= {best['threshold']:.4f}"


def _label_table(labels: list[dict[str, Any]], precision: float) -> str:
    def assurance(label: dict[str, Any]) -> str:
        if not (point := label["threshold"]["assured"]):
            return _shortfall(label["threshold"])
        recall = point["rows"] * point["precision"] / label["positives"]
        return f"assured: answer_confidence >= {point['threshold']:.4f}, with recall {recall:.1%}"

    wanted = f"{precision * 100:g}% precision"
    rows = [
        [
            " ".join(str(one["label"]).split())[:60],  # a score's level is a whole description
            f"{one['positives']:,}",
            _share(one["precision"]),
            _share(one["recall"]),
            assurance(one),
        ]
        for one in labels
    ]
    table = tabulate(
        rows,
        ["label", "rows", "precision", "recall", wanted],
        tablefmt="plain",
        disable_numparse=True,
        colalign=["left", "right", "right", "right", "left"],
    )
    needed = labels[0]["threshold"]["rows_needed"]
    if any(one["threshold"]["rows"] < needed for one in labels):
        table += f"\nTo assure {wanted}, a label must be the answer on at least {needed:,} rows."
    return indent(table, "  ")
