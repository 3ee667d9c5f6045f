"""Reports in words. Whatever comes from a user is escaped here, so that it cannot steer a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from textwrap import indent
from typing import Any

from tabulate import tabulate

from ..text import escape_terminal
from .report import Report
from .thresholds import NEVER

Lines = Iterable[tuple[str, str]]  # a name and its value


def one_line(text: Any, most: int = 60) -> str:
    """A user's text, escaped and cut to fit a table's cell."""
    line = escape_terminal(" ".join(str(text)[:1000].split()))
    return line if len(line) <= most else line[: most - 1] + "…"


def table(rows: Iterable[Sequence[Any]], headers: Sequence[str] = (), right: Sequence[int] = ()) -> str:
    """An indented table, with its cells escaped. The columns numbered in `right` are aligned right."""
    cells = [list(map(escape_terminal, row)) for row in rows]
    align = ["right" if column in right else "left" for column in range(len(cells[0]) if cells else 0)]
    return indent(tabulate(cells, headers, "plain", disable_numparse=True, colalign=align), "  ")


def block(title: str, lines: Lines) -> str:
    """A title, and under it names and values in two columns."""
    return f"{escape_terminal(title)}\n{table(lines)}"


def question_text(
    key: Any, found: Report, precision: float | None = None, more: Lines = (), measured: str = ""
) -> str:
    """A `question_report`: its main figures, the caller's `more` lines, and a table of its labels.

    `measured` says how the accuracy was found, such as "cross-validated". Where the report has
    `saved`, from `thresholds_to_save`, those thresholds are shown in place of what each label could assure.
    """
    title = f"{key} ({found['type']}, {found['rows']:,} rows)"
    lines = [*_main_lines(found, precision, measured), *more]
    return f"{block(title, lines)}\n\n{_label_table(found, precision)}"


def as_text(report: Report) -> str:
    """What `evaluate` returns."""
    precision = report["precision"]
    blocks = [
        question_text(key, found, precision, _detail_lines(found, precision))
        for key, found in report["questions"].items()
    ]
    if (nouls := report.get("nouls")) and nouls["questions"] > 1:
        blocks.append(block(f"all {nouls['questions']} nouls, pooled", [("F1 on true", _positives(nouls))]))
    if len(report["questions"]) > 1:
        title, accuracy = f"all {report['pooled']['answers']:,} answers", report["pooled"]["accuracy"]
        blocks.append(block(title, [("accuracy", f"{accuracy:.1%}")]))
    return "\n\n".join(blocks)


def _main_lines(found: Report, precision: float | None, measured: str) -> Iterator[tuple[str, str]]:
    low, high = found["accuracy_interval"]
    accuracy = f"{found['accuracy']:.1%}, {measured}" if measured else f"{found['accuracy']:.1%}"
    context = f"95% interval {low:.1%} to {high:.1%}; the commonest label is {found['majority']:.1%}"
    yield "accuracy", f"{accuracy} ({context})"
    if not found["learned"]:
        yield "not learned", "these rows do not show that it does better than guessing"
    if "positive" in found:
        yield "F1 on true", _share(found["positive"]["f1"], ".3f")
    if "mean_absolute_error" in found:
        yield "mean error", f"{found['mean_absolute_error']:.2f} levels"
    if found["out_of_scope"]:
        yield "out of scope", f"{found['out_of_scope']:.1%} of rows"
    if found["abstained"]:
        others = found["accuracy_when_answered"]
        rest = "" if others is None else f"; the others are {others:.1%} right"
        yield "abstains on", f"{found['abstained']:.1%} of rows{rest}"
    if precision and (saved := found.get("saved")):
        whose = "for each label" if saved["each_label"] else "over all labels together"
        promise = f"assured {whose}; it abstains on {1 - saved['coverage']:.0%} of texts"
        yield f"{precision * 100:g}% precision", promise


def _detail_lines(found: Report, precision: float) -> Iterator[tuple[str, str]]:
    yield "macro F1", f"{found['macro_f1']:.3f}"
    yield "Brier score", f"{found['brier']:.3f}"
    yield "calibration error", f"{found['calibration_error']:.3f}"
    if order := found["option_order"]:
        yield "option order", f"shuffling changes {order['changed']:.1%} of {order['rows']:,} answers"
    if robust := found["robustness"]:
        yield "robustness", f"{robust['accuracy']:.1%} right on {robust['rows']:,} rows as they are"
        for name, form in ("dict", "in a dict"), ("signature", "with a signature"), ("letter", "in a letter"):
            accuracy, changed, marked = robust[name].values()
            also = f", {marked:.1%} out of scope" if marked else ""
            yield "", f"{accuracy:.1%} {form} ({changed:.1%} change{also})"
    for place, mistake in enumerate(found["confusions"]):
        label, answer = one_line(mistake["label"]), one_line(mistake["answer"])
        yield "" if place else "confusions", f"{mistake['rows']:,} x {label} answered as {answer}"
    # Most of a noul's answers are an easy "no", so a figure for both would hide a poor "yes".
    if found["type"] != "noul":
        yield from _all_labels(found["threshold"], precision)


def _share(value: float | None, form: str = ".1%") -> str:
    return "n/a" if value is None else format(value, form)


def _positives(found: Report) -> str:
    f1, precision, recall = (_share(found[name], ".3f") for name in ("f1", "precision", "recall"))
    return f"{f1} (precision {precision}, recall {recall}, {found['positives']:,} true labels)"


def _all_labels(found: Report, precision: float) -> Iterator[tuple[str, str]]:
    def at(point: Report) -> str:
        return (
            f"answer_confidence >= {point['threshold']:.4f} covers {point['coverage']:.1%} "
            f"({point['rows']:,} rows, {point['precision']:.1%} right)"
        )

    assured, observed = found["assured"], found["observed"]
    title = f"{precision * 100:g}% accuracy"
    yield title, f"assured over all labels together: {at(assured)}" if assured else _shortfall(found)
    if observed and observed != assured:
        yield "", f"on these rows only: {at(observed)}"


def _shortfall(found: Report) -> str:
    if not (count := found["rows"]):
        return "never answered"
    answers = f"{count:,} answer{'' if count == 1 else 's'}"
    if not (best := found["best"]):
        return f"not assured; {answers} can assure nothing"
    return f"not assured; {answers} can assure {best['assures']:.1%}, at >= {best['threshold']:.4f}"


def _assurance(label: Report) -> str:
    if not (point := label["threshold"]["assured"]):
        return _shortfall(label["threshold"])
    recall = point["rows"] * point["precision"] / label["positives"]
    return f"assured: answer_confidence >= {point['threshold']:.4f}, with recall {recall:.1%}"


def _label_table(found: Report, precision: float | None) -> str:
    labels, note = found["labels"], ""
    columns = {
        "label": [one_line(one["label"]) for one in labels],
        "rows": [f"{one['positives']:,}" for one in labels],
        "precision": [_share(one["precision"]) for one in labels],
        "recall": [_share(one["recall"]) for one in labels],
    }
    used = [one["f1"] is not None for one in labels]  # in the targets or in the answers
    if saved := found.get("saved"):
        columns["threshold"] = [
            "always abstains" if value == NEVER else f"{value:.4f}" for value in saved["thresholds"]
        ]
    elif precision:
        wanted, needed = f"{precision * 100:g}% precision", found["threshold"]["rows_needed"]
        columns[wanted] = list(map(_assurance, labels))
        if any(one["threshold"]["rows"] < needed for one in compress(labels, used)):
            note = f"\n  To assure {wanted}, a label must be the answer on at least {needed:,} rows."
    return table(compress(zip(*columns.values(), strict=True), used), list(columns), right=(1, 2, 3)) + note
