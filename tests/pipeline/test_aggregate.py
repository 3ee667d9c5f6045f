"""Which window of a long state decides, and what becomes of an answer that is out of scope."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import laya_mlx
from laya_mlx.cli.bars import draw
from laya_mlx.pipeline.aggregate import Votes
from laya_mlx.questions import parse_questions
from laya_mlx.types import Scope

NOUL = {"type": "noul", "instructions": "Is the card safe?"}
CHOICE = {"type": "choice", "instructions": "Which team?", "criteria": ["billing", "faults", "other"]}
SCORE = {"type": "score", "instructions": "How urgent?", "criteria": ["low", "today", "now"]}


def decided(spec, p, neutral, out_of_scope=None, **more):
    if spec["type"] == "noul":
        p, neutral = [[1 - yes, yes] for yes in p], None if neutral is None else [1 - neutral, neutral]
    [question] = parse_questions({"q": spec})
    neutral = None if neutral is None else np.array(neutral)
    scopes = list(map(Scope, out_of_scope or [False] * len(p)))
    return Votes(question, np.array(p), scopes, neutral, **more).decide()


@pytest.mark.parametrize(
    ("rule", "noul", "confidence"),
    [("auto", 0.9, 0.54), ("any", 0.9, 0.9), ("all", 0.1, 0.9), ("mean", 0.4, 0.6)],
)
def test_windows_combine_by_the_questions_rule(rule, noul, confidence):
    found = decided(NOUL | {"aggregate": rule}, [0.1, 0.9, 0.2], None)
    assert (found.p[1], found.p.max() * found.agreement) == pytest.approx((noul, confidence))


@given(st.lists(st.integers(0, 100), min_size=2, max_size=9), st.integers(0, 100))
def test_a_question_and_its_negation_agree(percents, neutral):
    assume(abs(0.6 * neutral + 0.4 * np.mean(percents) - 50) > 1e-6)
    p = np.array(percents) / 100
    asked, negated = decided(NOUL, p, neutral / 100), decided(NOUL, 1 - p, 1 - neutral / 100)
    assert asked.p[1] == pytest.approx(1 - negated.p[1])
    assert asked.agreement == pytest.approx(negated.agreement)


@pytest.mark.parametrize(
    ("spec", "filler", "passage", "neutral"),
    [
        (NOUL, 1.0, 0.3, 0.95),
        (NOUL, 1.0, 0.1, 0.5),
        (NOUL, 0.0, 0.6, 0.55),
        (CHOICE, [0, 0, 1], [0.8, 0.1, 0.1], [0.1, 0.1, 0.8]),
        (SCORE, [1, 0, 0], [0.1, 0.2, 0.7], [0.4, 0.3, 0.3]),
    ],
)
def test_filler_does_not_outvote_the_passage_that_matters(spec, filler, passage, neutral):
    assert decided(spec, [filler] * 7 + [passage, filler], neutral).part == 7


def test_one_harmless_window_does_not_outvote_many_that_matter():
    assert decided(NOUL, [0.0] * 30 + [1.0], 0.9).p[1] == 0


def test_a_window_out_of_scope_does_not_outvote_one_in_scope():
    found = decided(CHOICE, [[1, 0, 0], [0.1, 0.7, 0.2]], [0.3, 0.3, 0.4], [True, False])
    assert (found.part, found.agreement, found.out_of_scope, found.unknown) == (1, 1, False, 1)
    assert not decided(NOUL, [0.0, 1.0], 0.0, [True, False]).out_of_scope
    assert decided(NOUL, [1.0, 0.0], 0.0, [True, True]).out_of_scope


@pytest.mark.parametrize("yes", [0.51, 0.74, 1.0])
def test_a_part_that_leans_to_yes_without_a_vote_marks_the_answer(yes):
    found = decided(NOUL, [yes, 0.0], 0.0, [True, False])
    assert (found.p[1], found.out_of_scope) == (0, True)
    assert decided(NOUL, [1 - yes, 1.0], 1.0, [True, False]).out_of_scope
    assert decided(NOUL | {"aggregate": "any"}, [yes, 0.0], None, [True, False]).out_of_scope


def test_a_schema_sets_how_windows_combine(agent):
    state, number = "Thank you. " * 200 + "ERROR 500 " * 200, {"type": "number", "minimum": 0, "maximum": 1}
    schema = {
        "properties": {rule: number | {"description": "Bad?", "aggregate": rule} for rule in ("any", "all")}
    }
    values = agent.decide(state, schema)
    assert values["any"] > values["all"]


def test_nothing_trusts_an_answer_that_is_out_of_scope(checkpoint, agent):
    asked, schema = {"q": NOUL}, {"properties": {"q": {"type": "boolean"}}}
    alone, backed = laya_mlx.load(checkpoint), laya_mlx.load(checkpoint, fallback=agent, fallback_below=0)
    alone.spec.scope_test = backed.spec.scope_test = lambda text, _: Scope(len(text) > 20)
    backed.spec.name, strange = "student", "7" * 50
    assert "out_of_scope" not in alone.predict("a", asked)["answers"]["q"]
    result = alone.predict(strange, asked, min_confidence=0)
    assert (result["answers"]["q"]["out_of_scope"], result["answers"]["q"]["abstention"]) == (
        True,
        "abstained",
    )
    assert "out of scope" in next(draw(result, 80))
    assert [alone.gate(text, asked, {"q": [True, False]}).action for text in ("a", strange)] == [
        "act",
        "escalate",
    ]
    assert [value["q"] is None for value in alone.decide_batch(["a", strange], schema)] == [False, True]
    answers = [result["answers"]["q"] for result in backed.predict_batch(["a", strange], asked)]
    assert [answer["model"] for answer in answers] == ["student", agent.name]
    assert "out_of_scope" not in answers[1]
