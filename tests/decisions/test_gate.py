import json

import pytest

from laya_mlx import InputError, gate


def result(usage=None, **answers):
    return {"answers": answers, "usage": usage or {}}


def noul(p, **more):
    return {"type": "noul", "noul": p, **more}


@pytest.mark.parametrize(
    ("p", "risk", "action"),
    [
        (0.75, "low", "act"),
        (0.75, "medium", "review"),
        (0.75, "high", "escalate"),
        (0.9, "medium", "act"),
        (0.98, "high", "act"),
        (0.1, "low", "escalate"),
        (0.65, (0.6, 0.2), "act"),
        (float("nan"), "low", "escalate"),
    ],
)
def test_thresholds_scale_with_risk(p, risk, action):
    verdict = gate(result(ok=noul(p)), {"ok": True}, risk)
    assert verdict.action == action and bool(verdict) == (action == "act")
    assert gate(result(bad=noul(1 - p)), {"bad": False}, risk).action == action


def test_the_worst_question_decides_and_allowed_answers_add_up():
    found = result(ok=noul(0.99), harm={"type": "score", "probabilities": {"0": 0.6, "1": 0.35, "2": 0.05}})
    assert gate(found, {"ok": True, "harm": [0, 1]}).action == "act"
    verdict = gate(found, {"ok": True, "harm": 0})
    assert (verdict.action, verdict.question, verdict.probability) == ("review", "harm", 0.6)


@pytest.mark.parametrize("found", [{}, result(), result(ok=None), result(ok={"type": "noul"})])
def test_a_missing_answer_escalates(found):
    assert gate(found, {"ok": True}, "low").action == "escalate"


@pytest.mark.parametrize(
    "found",
    [
        result(ok=noul(1.0, low_confidence=True)),
        result(ok=noul(1.0, abstention="unevaluated")),
        result({"truncated": True}, ok=noul(1.0)),
        result({"truncated": True, "truncated_questions": ["ok"]}, ok=noul(1.0)),
        result({"cut_questions": ["ok"]}, ok=noul(1.0)),
        result(ok=noul(1.0)) | {"shortlist": {"ok": {"passthrough": False}}},
    ],
)
def test_certainty_is_not_enough_after_an_abstention_or_a_cut(found):
    assert gate(found, {"ok": True}, "low").action == "review"


def test_the_worst_window_decides(agent, questions):
    state = "Thank you for the quick reply. " * 20 + "12345 ERROR 67890 " * 9
    found = agent.predict(state, questions, max_len=96)
    answer = found["answers"]["refund"]
    worst = answer["window"]["lowest"]["true"]
    assert worst < answer["noul"]
    assert gate(found, {"refund": True}).probability == worst
    assert agent.gate(state, questions, {"refund": True}, max_len=96) == gate(found, {"refund": True})


def test_a_real_truncated_result_is_never_acted_on(agent, questions):
    anything = {"refund": [True, False]}
    assert agent.gate("word " * 20, questions, anything, overflow="truncate").action == "act"
    assert "unread" in agent.gate("word " * 600, questions, anything, overflow="truncate").reason


def test_a_result_reads_the_same_after_json(agent):
    found = agent.predict(
        "two", {"n": {"type": "choice", "instructions": "How many?", "criteria": [2, 3, True]}}
    )
    assert gate(json.loads(json.dumps(found)), {"n": [2, True]}) == gate(found, {"n": [2, True]})


@pytest.mark.parametrize(
    ("require", "risk"),
    [
        ({}, "low"),
        ("ok", "low"),
        ({"ok": "yes"}, "low"),
        ({"ok": True}, "hihg"),
        ({"ok": True}, (0.6, 0.9)),
        ({"ok": True}, (0.3, 0.1)),
    ],
)
def test_a_mistaken_policy_is_an_error(require, risk):
    with pytest.raises(InputError):
        gate(result(ok=noul(1.0)), require, risk)
