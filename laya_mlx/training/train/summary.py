"""How a trained model does on the validation examples, beside guessing and the model it started from."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...evaluation import metrics
from ...evaluation.report import Predictions, Totals, true_labels
from ...frames import some
from ...questions import Question
from .dataset import TrainingRow

# A question, the trained model's answers to it, and their targets.
Measured = tuple[Question, Predictions, np.ndarray]


def totals_by_question(rows: Sequence[TrainingRow], probabilities: Sequence[np.ndarray]) -> dict[Any, Totals]:
    """`probabilities` are over each row's own options, which may be only some of a choice's."""
    each = defaultdict(list)
    for row, p in zip(rows, probabilities, strict=True):
        each[row.question].append(Totals.of(Predictions.from_probabilities(p[None]), row.target[None]))
    return {key: Totals.pooled(parts) for key, parts in each.items()}


def verdict(measured: Sequence[Measured], start: Mapping[Any, Totals]) -> dict[str, Any]:
    """Whether the model learned, over all questions together, with the figures that show it.

    Beating the start is not enough, since random heads are beaten by learning to say "no" every time.
    """
    model = {question.id: Totals.of(answers, targets) for question, answers, targets in measured}
    guessing = {question.id: Totals.of_guessing(targets) for question, _, targets in measured}
    ours, commonest, starting = (Totals.pooled(each.values()) for each in (model, guessing, start))
    # Where every row has the same label, nothing can beat guessing it.
    if mixed := [key for key in model if not guessing[key].perfect]:
        learned = Totals.pooled(model[key] for key in mixed).beats(
            Totals.pooled(guessing[key] for key in mixed)
        )
    else:
        learned = ours.beats(starting)
    if learned:
        if uniform := [key for key in model if key not in mixed]:
            _warn(
                f"every held-out row has the same label for {some(uniform)}, so nothing shows it was learned"
            )
        if weak := [key for key in mixed if not model[key].beats(guessing[key])]:
            _warn(f"the model does no better than the commonest label on {some(weak)}")
        if ours.right <= starting.right and ours.loss >= starting.loss:
            _warn("the starting model does at least as well on the held-out rows")
    named = {"model": ours, "commonest_label": commonest, "starting_model": starting}
    marks = np.concatenate([answers.out_of_scope for _, answers, _ in measured])
    return {
        "validation_answers": ours.rows,
        "accuracy": {name: round(totals.right / totals.rows, 4) for name, totals in named.items()},
        "accuracy_interval": [round(end, 4) for end in metrics.wilson(ours.right, ours.rows)],
        "log_loss": {name: round(totals.loss / totals.rows, 4) for name, totals in named.items()},
        "out_of_scope": round(float(marks.mean()), 4),
        "learned": learned,
    }


def agreement(measured: Sequence[Measured]) -> dict[str, Any]:
    """With the labels, or the teacher. Most answers to a noul are "no", so its F1 on "yes" is given too."""
    if not measured:
        return {"answers": 0, "agreement": None}
    totals = Totals.pooled(Totals.of(answers, targets) for _, answers, targets in measured)
    found = {"answers": totals.rows, "agreement": round(totals.right / totals.rows, 4)}
    kinds = {question.type for question, _, _ in measured}
    if kinds == {"noul"}:
        said_yes = np.concatenate([answers.label == 1 for _, answers, _ in measured])
        true = np.concatenate([true_labels(targets)[:, 1] for _, _, targets in measured])
        if (f1 := metrics.f1_scores(said_yes, true)["f1"]) is not None:
            found["f1_on_yes"] = round(f1, 4)
    if kinds == {"score"}:
        errors = np.concatenate(
            [metrics.level_errors(answers.p, targets) for _, answers, targets in measured]
        )
        found["mean_absolute_error"] = round(float(errors.mean()), 4)
    return found


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
