"""What cross-validation says of a fitted head, as plain data and in words."""

from collections.abc import Iterator, Mapping, Sequence
from textwrap import indent
from typing import Any

import numpy as np
from tabulate import tabulate

from ...evaluation import metrics
from ...evaluation.printing import block
from ...evaluation.thresholds import find_thresholds, rows_needed
from ...frames import some
from ...questions import Question
from .heads import Head

FEWEST = 5  # examples of a label
NEVER = 1.01  # a threshold that no answer reaches
_SUSPECTS_SHOWN = 10


def figures(question: Question, head: Head, targets: np.ndarray, precision: float | None) -> dict[str, Any]:
    """`targets` are those of the head's own rows."""
    p, count, names = head.left_out, len(targets), question.legend or question.labels
    said, confidence = p.argmax(1), p.max(1).round(4)
    right = targets[np.arange(count), said] == targets.max(1)
    true = np.where(right, said, targets.argmax(1))
    loss, guessing = (-(targets * np.log(np.maximum(q, 1e-12))).sum() for q in (p, head.prior))
    found: dict[str, Any] = {
        "type": question.type,
        "rows": count,
        "accuracy": float(right.mean()),
        "accuracy_interval": metrics.wilson(int(right.sum()), count),
        "majority": float(np.bincount(true).max() / count),
        "learned": bool(loss < guessing - 4 or loss < 0.8 * guessing),  # by more than luck would
        "calibration_error": metrics.calibration_error(metrics.reliability(confidence, right)),
        "confusions": metrics.confusions(said, true, names),
        "labels": [
            {"label": name, **metrics.f1_scores(said == at, true == at)} for at, name in enumerate(names)
        ],
    }
    found["too_few"] = [one["label"] for one in found["labels"] if one["positives"] < FEWEST]
    if precision:
        # An easy common label must not vouch for a rare one, unless labels are too many to assure singly.
        found["singly"] = len(names) == 2 or count >= rows_needed(precision) * 2 * len(names)
        groups = [said == at for at in range(len(names))] if found["singly"] else [np.full(count, True)]
        assured = [
            find_thresholds(confidence[rows], right[rows], precision, count)["assured"] for rows in groups
        ]
        found["coverage"] = sum(one["coverage"] for one in assured if one)
        for at, label in enumerate(found["labels"]):
            own = assured[at if found["singly"] else 0]
            label["threshold"] = own["threshold"] if own else None
    return found


def saved_thresholds(found: Mapping[str, Any]) -> list[float]:
    return [label["threshold"] or NEVER for label in found["labels"]]


def suspects(
    question: Question, head: Head, texts: Sequence[str], rows: Sequence[tuple[int, int, np.ndarray | None]]
) -> list[dict[str, Any]]:
    """The rows whose label the other rows speak against, the most doubtful first.

    Each of `rows` is a row's number, its text's place, and its label.
    """
    places, names, found = (
        {row: at for at, row in enumerate(head.rows.tolist())},
        question.legend or question.labels,
        [],
    )
    said, sure = head.left_out.argmax(1), head.left_out.max(1)
    for number, row, target in rows:
        if target is not None and sure[at := places[row]] >= 0.8 and target[said[at]] < 0.2:
            given, answer = names[int(target.argmax())], names[said[at]]
            found.append(
                {
                    "row": number,
                    "text": texts[row],
                    "label": given,
                    "answer": answer,
                    "probability": float(sure[at]),
                }
            )
    return sorted(found, key=lambda one: -one["probability"])


def as_text(report: Mapping[str, Any]) -> str:
    blocks = [
        block(f"{_shown(key)} ({found['type']}, {found['rows']:,} texts)", _lines(found, report["precision"]))
        + "\n\n"
        + indent(_label_table(found), "  ")
        for key, found in report["questions"].items()
    ]
    doubts = [(key, one) for key, found in report["questions"].items() for one in found["suspects"]]
    doubts.sort(key=lambda doubt: -doubt[1]["probability"])
    if doubts:
        rows = [
            [
                one["row"],
                *map(_shown, (key, one["label"], one["answer"])),
                f"{one['probability']:.0%}",
                _shown(one["text"], 60),
            ]
            for key, one in doubts[:_SUSPECTS_SHOWN]
        ]
        more = f" ({len(rows)} of {len(doubts):,}; --json lists all)" * (len(doubts) > len(rows))
        table = tabulate(
            rows, ["row", "question", "labelled", "looks like", "", "text"], "plain", disable_numparse=True
        )
        blocks.append(f"These rows may be mislabelled{more}:\n{indent(table, '  ')}")
    return "\n\n".join(blocks)


def _shown(text: Any, most: int = 40) -> str:
    """On one line, with nothing that can steer a terminal."""
    line = " ".join("".join(one if one.isprintable() else " " for one in str(text)[:1000]).split())
    return line if len(line) <= most else line[: most - 1] + "…"


def _lines(found: Mapping[str, Any], precision: float | None) -> Iterator[tuple[str, str]]:
    low, high = found["accuracy_interval"]
    context = f"95% interval {low:.0%} to {high:.0%}; the commonest label is {found['majority']:.0%}"
    yield "accuracy", f"{found['accuracy']:.1%}, cross-validated ({context})"
    if not found["learned"]:
        yield "not learned", "it does no better than guessing from the labels' shares; add examples"
    if found["too_few"]:
        yield "too few examples", f"give at least {FEWEST}, and better 10, of {some(found['too_few'])}"
    if found.get("blank"):
        yield "left out", f"{found['blank']:,} rows with no label"
    if found.get("from_teacher"):
        yield "teacher", f"gave {found['from_teacher']:,} of the labels; there, accuracy is agreement with it"
    if precision:
        whose = "for each label" if found["singly"] else "over all labels together"
        yield (
            f"{precision * 100:g}% precision",
            f"assured {whose}; it abstains on {1 - found['coverage']:.0%} of texts",
        )


def _label_table(found: Mapping[str, Any]) -> str:
    rows = []
    for one in found["labels"]:
        shares = ["n/a" if one[name] is None else f"{one[name]:.0%}" for name in ("precision", "recall")]
        rows.append([_shown(one["label"], 60), f"{one['positives']:,}", *shares])
        if "threshold" in one:
            rows[-1].append(f"{one['threshold']:.4f}" if one["threshold"] else "always abstains")
    headers = ["label", "texts", "precision", "recall", "threshold"][: len(rows[0])]
    return tabulate(
        rows, headers, "plain", disable_numparse=True, colalign=["left"] + ["right"] * (len(headers) - 1)
    )
