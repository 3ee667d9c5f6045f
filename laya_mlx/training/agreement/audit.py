"""Ask the teacher about random rows until a fixed student's remaining mistakes are provably few enough.

Each mistake has a cost, and a `Promise` holds if the mistakes that nobody has corrected cost at most a
budget. The audit goes in rounds. In each, every row that the teacher has not answered is drawn independently,
with a chance of `1 - exp(-rate)`: a high rate where the student doubts, and a low one where it is sure.

The proof is a bet. In a round with a given stake, each mistake multiplies a running product by
`exp(stake * cost)` if it is not drawn, and if it is, by the smaller number that makes the mean factor 1. The
product is then a martingale, so by Ville's inequality the chance that it ever reaches `1 / risk` is at most
`risk`. Many unseen mistakes would have made it that large, which gives a `Bound` on what they cost.

Any rates and stakes are valid that are chosen before their draw. `_plan` only looks for cheap ones.
docs/agreement.md has the formulas.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError

OPEN, REFUSED = -1, -2  # in place of the teacher's label: it has not been asked, or it gave an error
_LEAST_ROUND = 128  # rows that a round may always ask about
_MOST_ROUNDS = 60  # after which the teacher answers every row that is left


def check_agreement(agreement: Any) -> None:
    if not isinstance(agreement, float) or not 0.5 <= agreement < 1:
        raise InputError(f"agreement must be at least 0.5 and below 1, such as 0.95, not {agreement!r}")


class Promise(NamedTuple):
    """It holds if the costs of the student's mistakes add up to no more than `budget`."""

    cost: np.ndarray  # of each row, if the student is wrong about it
    refund: np.ndarray  # what finding that mistake adds to the budget
    budget: float


def promises(answers: np.ndarray, copies: np.ndarray, noul: bool, agreement: float) -> list[Promise]:
    """One promise for a choice or a score, and for a noul one about its noes and one about its yeses.

    `answers` are the labels that would be written now, whoever gave them. The number of the teacher's yeses
    is unknown, but it is `written + missed - false`, counting the yeses written, missed and wrongly written.
    So `missed <= spare * yeses` is the same as `agreement * missed + spare * false <= spare * written`.
    """
    spare = 1 - agreement
    if not noul:
        return [Promise(copies, np.zeros(len(copies)), spare * copies.sum())]
    return [
        Promise(
            copies * np.where(written, spare, agreement),
            copies * np.where(written, -spare, spare),
            spare * copies[written].sum(),
        )
        for written in (answers == 0, answers == 1)
    ]


@dataclass
class Bound:
    """The mistakes that are not yet found cost less than `slack / stakes`. This holds after every round."""

    slack: float  # starts at log(1 / risk), and grows with each mistake that is found
    stakes: float = 0.0  # the sum over the rounds so far
    seen: float = 0.0  # divided by `stakes`, an estimate of that cost from the mistakes that were found

    def charge(self, stake: float, cost: np.ndarray, rate: np.ndarray) -> np.ndarray:
        """What finding a mistake adds to the slack: minus the log of its factors in every round."""
        return np.log(np.expm1(-rate) / np.expm1(stake * cost - rate)) - self.stakes * cost

    def settle(self, stake: float, cost: np.ndarray, rate: np.ndarray) -> None:
        """End a round that found mistakes of these costs, at these rates."""
        self.slack += float(self.charge(stake, cost, rate).sum())
        self.seen += float((cost * (stake * np.exp(-rate) / -np.expm1(-rate) - self.stakes)).sum())
        self.stakes += stake


class Audit:
    """The audit of one question. `labels` has the teacher's labels so far, and `record` adds to it.

    `doubts` estimate each guess's chance of being wrong. Poor ones cost calls, and never the promise.
    They are calibrated on the rows that have a label, so give leave-one-out guesses for those.
    `copies` counts the table's rows that each row here stands for.
    """

    def __init__(
        self,
        guesses: np.ndarray,
        doubts: np.ndarray,
        labels: np.ndarray,
        copies: np.ndarray,
        noul: bool,
        agreement: float,
        risk: float,
    ) -> None:
        self.guesses, self.labels, self.copies = guesses, labels, copies.astype(float)
        self.noul, self.agreement = noul, agreement
        doubts = np.clip(doubts.astype(float), 1e-7, 0.99)
        self._log_odds = np.log(doubts / (1 - doubts))
        # The rarer of a noul's answers takes more calls to prove, so it gets more of the risk.
        needs = np.array([1 / (promise.budget + 1) for promise in self._promises()])
        self.bounds = [Bound(-math.log(risk * need / needs.sum())) for need in needs]
        self._rounds = 0
        self._total_rates = np.zeros(len(labels))  # over the rounds so far
        self._known_before = labels != OPEN

    def _promises(self) -> list[Promise]:
        answers = np.where(self.labels == OPEN, self.guesses, self.labels)
        return promises(answers, self.copies, self.noul, self.agreement)

    def _unproven(self) -> dict[int, Promise]:
        """A promise is proven by its bound, or because it would hold even if every open row were wrong."""
        return {
            index: promise
            for index, (bound, promise) in enumerate(zip(self.bounds, self._promises(), strict=True))
            if promise.cost[self.labels == OPEN].sum() > promise.budget
            and bound.slack > bound.stakes * promise.budget
        }

    @property
    def proven(self) -> bool:
        return not self._unproven()

    def estimate(self) -> list[float]:
        """An estimate of the agreement that each promise is about."""
        found, rows, doubts = [], self.labels == OPEN, self._doubts()
        for bound, (cost, _, budget) in zip(self.bounds, self._promises(), strict=True):
            left = bound.seen / bound.stakes if bound.stakes and rows.any() else doubts[rows] @ cost[rows]
            found.append(1 - (1 - self.agreement) * float(left / budget) if left > 0 else 1.0)
        return found

    def plan(self, step: float = 1.0, times: float = 1.0) -> tuple[list[float], np.ndarray]:
        """Each bound's stake and each row's rate, for a round that should finish the proof.

        A `step` below 1 plans only that share of the round. `times` plans for a table that much larger.
        """
        rows, doubts = np.flatnonzero(self.labels == OPEN), self._doubts()
        stakes, rates = [0.0] * len(self.bounds), np.zeros(len(self.labels))
        for index, (cost, refund, budget) in self._unproven().items():
            promise = Promise(cost[rows], refund[rows], budget * times)
            stakes[index], own = _plan(self.bounds[index], promise, doubts[rows], step, times)
            rates[rows] = np.maximum(rates[rows], own)
        return stakes, rates

    def draw(self, clocks: np.ndarray) -> np.ndarray:
        """The next round's rows. `clocks` has a random number for each row, which nothing else may use.

        A row is drawn once its rates so far add up to its clock. The clocks are standard exponentials, and
        what is left of such a number past any point is again one. So a row that has not been drawn has a
        chance of `1 - exp(-rate)` whatever came before, and yet a resumed job repeats the same draws.
        """
        self._stakes, self._rates = self.plan()
        # Each round improves the doubts that the plan rests on, so one round adds at most half to the calls.
        most = max(_LEAST_ROUND, (self.labels != OPEN).sum() / 2)
        if (calls := -np.expm1(-self._rates).sum()) > most:
            self._stakes, self._rates = self.plan(most / calls)
        self._rounds += 1
        if self._rounds > _MOST_ROUNDS:
            self._rates[:] = np.inf
        self._total_rates += self._rates
        return np.flatnonzero((self.labels == OPEN) & (clocks < self._total_rates))

    def record(self, rows: np.ndarray, labels: np.ndarray) -> None:
        """The teacher's labels for the rows that were drawn."""
        wrong = rows[labels != self.guesses[rows]]
        for bound, promise, stake in zip(self.bounds, self._promises(), self._stakes, strict=True):
            bound.settle(stake, promise.cost[wrong], self._rates[wrong])
        self.labels[rows] = labels

    def _doubts(self) -> np.ndarray:
        """The student's doubts, calibrated on the labels so far. A noul's two answers are treated apart."""
        log_odds, drawn = self._log_odds.copy(), self.labels != OPEN
        # Most rows labelled before the audit were picked for being hard, so they overstate the mistakes
        # elsewhere. A noul needs them at first, since few random rows show its rare answer. Their weight
        # then falls with each round.
        weights = np.where(self._known_before, self.noul * 0.4**self._rounds, 1)
        for own in (self.guesses == 0, self.guesses == 1) if self.noul else (self.guesses >= 0,):
            rows = own & drawn
            wrong = self.labels[rows] != self.guesses[rows]
            log_odds[own] = _calibration(log_odds[rows], wrong, weights[rows]) @ _terms(log_odds[own])
        return 1 / (1 + np.exp(-np.maximum(log_odds, -14)))


def _terms(log_odds: np.ndarray) -> np.ndarray:
    """Platt scaling's slope and shift, and a square: the surest rows err less than a straight line says."""
    return np.stack([log_odds, np.ones(len(log_odds)), -(np.minimum(log_odds, 0) ** 2)])


def _calibration(log_odds: np.ndarray, wrong: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weights of `_terms` that best predict `wrong`, by a grid search with a prior for little change."""
    values, places = np.unique(np.round(log_odds * 3) / 3, return_inverse=True)
    axes = 1.2 ** np.arange(-12, 9), np.arange(-9, 10) / 3, [0, 0.05, 0.1, 0.2, 0.4]
    slope, shift, bend = grid = np.reshape(np.meshgrid(*axes), (3, -1))
    moved = grid.T @ _terms(values)
    loss = np.logaddexp(0, moved) @ np.bincount(places, weights) - moved @ np.bincount(
        places, weights * wrong
    )
    prior = (np.log(slope) / 0.6) ** 2 + shift**2 + ((bend - 0.1) / 0.15) ** 2
    return grid[:, np.argmin(loss + prior / 2)]


def _plan(
    bound: Bound, promise: Promise, doubts: np.ndarray, step: float, times: float
) -> tuple[float, np.ndarray]:
    """The stake and the rates that should prove `promise` with the fewest calls, if the doubts are right.

    The rows with the highest expected cost are drawn for certain, and the rest at random. This searches a
    grid of stakes and of numbers of certain rows, for the fewest calls that are likely to finish the proof.
    """
    cost, refund, budget = promise
    at_risk = doubts * cost
    order = np.argsort(-at_risk, kind="stable")
    ranks = np.empty(len(order))
    ranks[order] = np.arange(len(order))
    # To keep the search small, rows of about the same rank and cost form one group, with their mean values.
    kinds = np.floor(12 * np.log1p(ranks)) + np.round(2 * np.log(cost)) / 1000 + (refund > 0) / 4
    _, kind, count = np.unique(kinds, return_inverse=True, return_counts=True)
    p, c, back, rank = (np.bincount(kind, column) / count for column in (doubts, cost, refund, ranks))
    # The numbers of certain rows to try, twelve to each factor of e.
    certain = np.unique(np.expm1(np.arange(12 * np.log1p(len(order)) + 1) / 12).astype(int))
    certain = certain[certain < len(order)]
    cutoff = at_risk[order[certain]]
    scale = budget + times * doubts @ np.maximum(refund, 0) + 1e-9

    best = (times * len(order), 0.0, len(order))  # asking about every row always serves
    for stake in np.geomspace(0.25, 64, 17) / scale:
        rate = _rates(bound, stake, c, p * c / cutoff[:, None])
        rate[rank < certain[:, None]] = np.inf
        drawn = times * count * -np.expm1(-rate)
        charge = bound.charge(stake, c, rate) - (bound.stakes + stake) * back
        # What the round will add to the slack is random. The plan allows for a little more than its mean.
        mean = (drawn * p * charge).sum(1)
        spread = np.sqrt((drawn * p * charge**2).sum(1))
        enough = bound.slack + mean + 0.25 * spread <= (bound.stakes + stake) * budget
        calls = np.where(enough, drawn.sum(1), np.inf)
        best = min(best, (calls.min(), stake, certain[calls.argmin()]))
    _, stake, first = best
    if first == len(order):
        return 0.0, np.where(ranks < math.ceil(step * first), np.inf, 0)
    rates = step * _rates(bound, stake, cost, at_risk / at_risk[order[first]])
    return step * stake, np.where(ranks < step * first, np.inf, rates)


def _rates(bound: Bound, stake: float, cost: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """Each row's rate, which grows with `risk`: its expected cost, relative to the rows that are certain.

    A rate must exceed `stake * cost`, or the factor of a mistake that is drawn would not be positive.
    """
    odds = 1 / (1 - np.minimum(risk, 0.9)) - 1
    return stake * np.sqrt(1.3 * cost**2 + cost * odds / (2 * (bound.stakes + stake)))
