"""Fit a student to a decision log, and save the confidence under which it should pass a question on."""

import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from ...agent import Agent
from ...checkpoint.locate import AGENT_CONFIG
from ...data.labelled import Example
from ...errors import InputError
from ...evaluation.thresholds import binomial_cdf
from ...files import atomic_write, write_json
from ...labelling.label import check_agreement
from ...log import read_log
from ...pipeline.answers import answer_probabilities
from ...questions import Question, Questions, State, parse_questions, read_questions
from .audit import RISK
from .teacher import label_of

MOST_DECISIONS = 50_000  # the latest
LEAST_ANSWERS = 200  # to a question that is worth learning
_STEP = 1e-4  # confidences are rounded to this
NEVER = 1 + _STEP


def least_confidence(mistakes: np.ndarray, rows: int, agreement: float, risk: float) -> float:
    """A threshold that no more than `1 - agreement` of new rows will be wrong at or above, but for `risk`.

    `mistakes` are the confidences of the wrong answers among `rows` independent ones. It lets through as many
    of those as an exact binomial test allows, which is the usual tolerance limit from an order statistic.
    """
    allowed = (
        bisect_left(range(rows), True, key=lambda count: binomial_cdf(rows, count, agreement) > risk) - 1
    )
    if allowed < 0:
        return NEVER
    return round(float(np.sort(mistakes)[-1 - allowed]) + _STEP, 4) if allowed < len(mistakes) else 0.0


def fit_traffic(
    log: Any,
    output: Path,
    agreement: float,
    questions: Questions | str | Path | None,
    device: str | None,
    fit: Callable[..., Any],
) -> dict[str, Any]:
    """A random half of the decisions is for `fit`, and the other half sets the thresholds."""
    check_agreement(agreement)
    asked, states, answers = _read(log, None if questions is None else read_questions(questions))
    parsed = parse_questions(asked)
    taught, held = np.array_split(np.random.default_rng(0).permutation(len(states)), 2)
    examples = [
        Example(
            states[row],
            {
                key: np.array([*answer_probabilities(one).values()], np.float32)
                for key, one in answers[row].items()
            },
        )
        for row in taught
    ]
    risk = RISK / sum(1 + (question.type == "noul") for question in parsed)
    with atomic_write(output) as draft:
        fit(examples, draft, questions=asked)
        student = Agent(draft, device)
        guesses = [one["answers"] for one in student.predict_batch([states[row] for row in held], asked)]
        found = {}
        for question in parsed:
            pairs = [
                (guess[question.id], answers[row][question.id])
                for guess, row in zip(guesses, held, strict=True)
                if question.id in answers[row]
            ]
            found[question.id] = _judged(question, pairs, agreement, risk)
        thresholds = {str(key): one["thresholds"] for key, one in found.items()}
        write_json(draft / AGENT_CONFIG, student.cfg | {"thresholds": thresholds})
    return {"output": str(output), "rows": len(states), "agreement": agreement, "questions": found}


def _judged(question: Question, pairs: list[Any], agreement: float, risk: float) -> dict[str, Any]:
    """`pairs` are the student's answer and the teacher's, to each decision that was held out."""
    said, wanted = np.array([[label_of(question, one) for one in pair] for pair in pairs]).T
    confidence = np.array([-1 if own.get("out_of_scope") else own["answer_confidence"] for own, _ in pairs])
    wrong = (said != wanted) & (confidence >= 0)
    # It is a confident no that loses one of the teacher's yeses, so those set the threshold for no.
    groups = {"yeses": wanted == 1, "noes": wanted == 0} if question.type == "noul" else {"rows": wanted >= 0}
    least = [least_confidence(confidence[own & wrong], own.sum(), agreement, risk) for own in groups.values()]
    thresholds = np.resize(least, len(question.labels))
    kept = confidence >= thresholds[said]
    return {
        "held_out": {name: int(own.sum()) for name, own in groups.items()},
        "needed": int(np.ceil(np.log(risk) / np.log(agreement))),
        "thresholds": thresholds.tolist(),
        "passed_on": float(1 - kept.mean()),
        "agreement": {
            name: float(1 - (kept & wrong)[own].mean()) for name, own in groups.items() if own.any()
        },
    }


def _read(log: Any, given: Questions | None) -> tuple[dict[Any, Any], list[State], list[dict[Any, Any]]]:
    """The questions, and each decision's state and answers. A question is known by its wording."""
    if not isinstance(log, str | Path):
        raise InputError("agreement= goes with a decision log; for a table, see label_file(agreement=)")
    specs: dict[str, tuple[Any, Any]] = {}
    decisions = []
    for decision in read_log(log, last=MOST_DECISIONS):
        # Behind a student, a teacher sees only the doubtful states, which are no sample of the traffic.
        if decision.state is None or any("model" in one for one in decision.answers.values()):
            continue
        own = {}
        for key in (key for key in decision.questions if key in decision.answers):
            wording = _wording(decision.questions[key])
            specs.setdefault(wording, (key, decision.questions[key]))
            own[wording] = decision.answers[key]
        decisions.append((decision.state, own))
    if not decisions:
        raise InputError(f"{log} has no states that a teacher answered alone; serve it with --log-states")
    counts = Counter(wording for _, own in decisions for wording in own)
    asked = dict(given or {})
    for wording, count in [] if given else counts.most_common():
        key, spec = specs[wording]
        while key in asked:
            key += "'"
        if count >= LEAST_ANSWERS or not asked:
            asked[key] = spec
    wordings = {key: _wording(spec) for key, spec in asked.items()}
    for key, wording in wordings.items():
        if counts[wording] < LEAST_ANSWERS:
            raise InputError(
                f"{log} has {counts[wording]} answers to question {key!r} as it is worded; "
                f"learning it takes at least {LEAST_ANSWERS}"
            )
    rows = [
        (state, {key: own[one] for key, one in wordings.items() if one in own}) for state, own in decisions
    ]
    return asked, [state for state, own in rows if own], [own for _, own in rows if own]


def _wording(spec: Any) -> str:
    """The order of a question's keys does not count; that of its options does."""
    return json.dumps(sorted(spec.items()))


def as_text(report: dict[str, Any]) -> str:
    rows, notes = [], []
    for key, found in report["questions"].items():
        seen = ", ".join(f"{share:.1%} of {name}" for name, share in found["agreement"].items())
        rows.append([repr(key), f"{found['passed_on']:.1%}", seen])
        notes += [
            f"\n{key!r} has {count:,} held-out {name}, and needs {found['needed']:,}: log more traffic."
            for name, count in found["held_out"].items()
            if count < found["needed"]
        ]
    table = tabulate(
        rows, ["question", "passed on", "agreement on held-out decisions"], disable_numparse=True
    )
    promise = (
        f"With 95% confidence, every agreement on such traffic is at least {100 * report['agreement']:g}%"
    )
    return f"{table}\n{promise}.{''.join(notes)}"
