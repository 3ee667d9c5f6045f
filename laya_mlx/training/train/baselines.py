"""Whether training taught a model anything: its held-out figures beside those of doing without it."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.table import some
from .dataset import TrainingRow

_NAMES = ("model", "commonest_label", "starting_model")
_CLEAR_NATS = 2  # a gain in log-likelihood that chance gives a few times in a hundred
_CLEAR_SHARE = 0.25  # of the loss, for rows too few or labels too soft to add up to that


class _Totals(NamedTuple):
    rows: int
    right: np.ndarray  # for each of `_NAMES`
    loss: np.ndarray  # the same; log loss beyond what soft labels make unavoidable

    @property
    def one_label(self) -> bool:
        """Every row has the same label, so nothing could beat always giving it."""
        return bool(self.loss[1] < 1e-4 * self.rows)

    def beats(self, other: int) -> bool:
        """By more than luck, in accuracy or in log loss, which also sees a rare label being singled out."""
        share, gain = self.right[other] / self.rows, self.loss[other] - self.loss[0]
        return bool(
            self.right[0] - self.right[other] > math.sqrt(self.rows * share * (1 - share))
            or gain > min(_CLEAR_NATS, _CLEAR_SHARE * self.loss[other])
        )


def compare(
    rows: Sequence[TrainingRow], model: Sequence[np.ndarray], start: Sequence[np.ndarray]
) -> dict[str, Any]:
    """The summary's figures, from each model's probabilities for each row.

    Beating the start is not enough: random heads are beaten by learning to say "no" every time.
    """
    places = defaultdict(list)
    for place, row in enumerate(rows):
        places[row.question].append(place)
    each = {key: _totals([(rows[n], model[n], start[n]) for n in own]) for key, own in places.items()}
    whole = _pooled(list(each.values()))
    if telling := [totals for totals in each.values() if not totals.one_label]:
        learned = _pooled(telling).beats(1)
    else:
        learned = whole.beats(2)
    if learned:
        _warn(each, whole)
    return {
        "validation_answers": whole.rows,
        "accuracy": dict(zip(_NAMES, np.round(whole.right / whole.rows, 4).tolist(), strict=True)),
        "log_loss": dict(zip(_NAMES, np.round(whole.loss / whole.rows, 4).tolist(), strict=True)),
        "learned": learned,
    }


def _pooled(parts: list[_Totals]) -> _Totals:
    return _Totals(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]


def _totals(cases: list[tuple[TrainingRow, np.ndarray, np.ndarray]]) -> _Totals:
    """One question's. The baseline is the best constant answer on these very rows, which no other beats."""
    size = 1 + max(max(row.shown) for row, _, _ in cases)
    shares, wins = np.zeros(size), np.zeros(size)
    for row, _, _ in cases:
        shares[list(row.shown)] += row.target
        wins[list(row.shown)] += row.target == row.target.max()
    right, loss = np.zeros(3), np.zeros(3)
    for row, model, start in cases:
        shown, target = list(row.shown), row.target
        right += target[np.argmax([model, wins[shown], start], axis=1)] == target.max()
        p = np.array([model, shares[shown] / shares[shown].sum(), start])
        loss += np.log((target + 1e-12) / (p + 1e-12)) @ target
    return _Totals(len(cases), right, loss)


def _warn(each: dict[Any, _Totals], whole: _Totals) -> None:
    if blind := [key for key, totals in each.items() if totals.one_label]:
        message = f"every held-out row has the same label for {some(blind)}, so nothing shows it was learned"
        warnings.warn(message, stacklevel=2)
    if weak := [key for key, totals in each.items() if not totals.one_label and not totals.beats(1)]:
        warnings.warn(f"the model does no better than the commonest label on {some(weak)}", stacklevel=2)
    if whole.right[0] <= whole.right[2] and whole.loss[0] >= whole.loss[2]:
        warnings.warn("the starting model does at least as well on the held-out rows", stacklevel=2)
