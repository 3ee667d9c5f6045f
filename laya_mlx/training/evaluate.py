"""Measure a model on labelled examples, through the same calls that its users make."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..data.labelled import Example
from ..errors import InputError
from ..options import Options
from ..pipeline.answers import answer_probabilities, answer_value
from ..pipeline.steps import run
from ..questions import Question, Questions, State, parse_questions
from ..runner import Runner
from ..types import Answer
from . import metrics
from .thresholds import find_thresholds

ORDER_ROWS = 100
_ORDERS = 4  # the sample is shared among this many shuffles, so that no one order decides the figure
_STATES_AT_ONCE = 64

Report = dict[str, Any]


class _Answers(NamedTuple):
    p: np.ndarray  # [rows, labels]
    label: np.ndarray  # the index of each answer
    confidence: np.ndarray  # `answer_confidence`, which `min_confidence` gates


_Ask = Callable[[Question, Sequence[State], Mapping[str, Any]], _Answers]


def evaluate(
    agent: Runner,
    examples: Sequence[Example],
    questions: Questions,
    *,
    precision: float = 0.95,
    order_rows: int = ORDER_ROWS,
    seed: int = 0,
    progress: bool = False,
) -> Report:
    """Each question's figures, as plain data. `order_rows` of its rows run again with shuffled options."""
    if not 0 < precision < 1:
        raise InputError(f"precision must be above 0 and below 1, such as 0.95, not {precision!r}")
    run(agent.steps([], questions, Options()))  # a student refuses what it did not learn, before any work
    cases = labelled_cases(examples, parse_questions(questions))
    total = sum(len(states) + min(order_rows, len(states)) for _, states, _ in cases)
    report: Report = {"rows": len(examples), "precision": precision, "questions": {}}
    nouls = []
    with tqdm(total=total, unit=" answers", disable=None if progress else True, leave=False) as bar:

        def ask(question: Question, states: Sequence[State], changes: Mapping[str, Any]) -> _Answers:
            asked, answers = {question.id: {**questions[question.id], **changes}}, []
            for start in range(0, len(states), _STATES_AT_ONCE):
                results = run(agent.steps(states[start : start + _STATES_AT_ONCE], asked, Options()))
                answers += [result["answers"][question.id] for result in results]
                bar.update(len(results))
            return _gather(question, answers)

        for question, states, targets in cases:
            answers, true = ask(question, states, {}), _likeliest(question, targets)
            found = _figures(question, answers, targets, true, precision)
            found["option_order"] = _order_check(ask, question, states, answers, order_rows, seed)
            report["questions"][question.id] = found
            if question.type == "noul":
                nouls.append(np.stack([answers.label == 1, true == 1]))
    if nouls:
        report["nouls"] = {"questions": len(nouls), **metrics.f1_scores(*np.concatenate(nouls, axis=1))}
    return report


def labelled_cases(
    examples: Sequence[Example], questions: list[Question]
) -> list[tuple[Question, list[State], np.ndarray]]:
    """Each question with the states that have a label for it, and their targets."""
    cases = []
    for question in questions:
        if rows := [example for example in examples if question.id in example.targets]:
            targets = np.stack([row.targets[question.id] for row in rows])
            cases.append((question, [row.state for row in rows], targets))
        else:
            warnings.warn(f"no row has a label for question {question.id!r}, so it is left out", stacklevel=3)
    if not cases:
        raise InputError("no row has a label for any question")
    return cases


def _likeliest(question: Question, p: np.ndarray) -> np.ndarray:
    return (p[:, 1] >= 0.5).astype(int) if question.type == "noul" else p.argmax(1)


def _gather(question: Question, answers: list[Answer]) -> _Answers:
    p = np.array(
        [[shares[label] for label in question.labels] for shares in map(answer_probabilities, answers)]
    )
    values = list(map(answer_value, answers))
    label = np.array(list(map(question.labels.index, values)) if question.type == "choice" else values, int)
    return _Answers(p, label, np.array([answer["answer_confidence"] for answer in answers]))


def _figures(
    question: Question, answers: _Answers, targets: np.ndarray, true: np.ndarray, precision: float
) -> dict[str, Any]:
    p, label, confidence = answers
    right, count = label == true, len(true)
    bins = metrics.reliability(confidence, right)
    found = {
        "type": question.type,
        "rows": count,
        "accuracy": float(right.mean()),
        "accuracy_interval": metrics.wilson(int(right.sum()), count),
        "majority": float(np.bincount(true).max() / count),
        "macro_f1": metrics.macro_f1(label, true),
        # A noul's two errors are one error seen twice.
        "brier": float(((p - targets) ** 2).sum(1).mean() / (2 if question.type == "noul" else 1)),
        "calibration_error": metrics.calibration_error(bins),
        "reliability": bins,
        "confusions": metrics.confusions(label, true, question.legend or question.labels),
        "threshold": find_thresholds(confidence, right, precision, count),
    }
    if question.type == "score":
        found["mean_absolute_error"] = float(np.abs((p - targets) @ np.arange(p.shape[1])).mean())
    if question.type == "noul":
        yes = label == 1
        found["positive"] = metrics.f1_scores(yes, true == 1)
        found["positive_threshold"] = find_thresholds(p[yes, 1], right[yes], precision, count)
    return found


def _order_check(
    ask: _Ask, question: Question, states: list[State], first: _Answers, most: int, seed: int
) -> dict[str, Any] | None:
    if most < 1 or len(question.labels) < 2:
        return None
    rng = np.random.default_rng(seed)
    sample = rng.permutation(len(states))[:most]
    changed, moved = 0, 0.0
    for rows in np.array_split(sample, min(_ORDERS, len(sample))):
        order = list(question.order)
        while tuple(order) == question.order:
            rng.shuffle(order)
        second = ask(question, [states[row] for row in rows], {"option_order": order})
        changed += int((second.label != first.label[rows]).sum())
        moved += float(np.abs(second.p - first.p[rows]).sum() / 2)
    return {"rows": len(sample), "changed": changed / len(sample), "probability_moved": moved / len(sample)}
