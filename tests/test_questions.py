"""Bad questions, states and keywords are refused by name, before the model runs."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import laya_mlx
from laya_mlx import InputError, LayaError, TooLongError


def ask(kind="choice", **more):
    return {"mine": {"type": kind, "instructions": "Which one?", **more}}


@pytest.mark.parametrize(
    ("questions", "cause"),
    [
        (ask(), "needs 'criteria'"),
        (ask(criteria=None), "needs 'criteria'"),
        (ask(criteria={}), "needs 'criteria'"),
        (ask(criteria="red, blue"), "needs 'criteria'"),
        (ask("score", criteria=[]), "list of levels"),
        (ask("score", criteria={"0": "low"}), "list of levels"),
        (ask("score", criteria=["low", None]), "None"),
        (ask("noul", criteria="is it late"), "keyed 'true' and 'false'"),
        (ask("noul", criteria={"late": "a", "on time": "b"}), "keyed 'true' and 'false'"),
        (ask("noul", criteria={True: "a", "true": "b"}), "keyed 'true' and 'false'"),
        (ask("noul", labels={"true": "X", "false": " X "}), "two different"),
        (ask("noul", labels={"true": "X"}), "two different"),
        (ask("noul", critera={"true": "late"}), "did you mean 'criteria'"),
        (ask("noul", instructions=" "), "no 'instructions'"),
        (ask("noul", instructions={"at": object()}), "text or JSON"),
        (ask("noul", option_order=[0, 0]), "option_order"),
        (ask("rank"), "unknown type 'rank'"),
        (ask(criteria=["red", "red"]), "repeats"),
        (ask(criteria=[1, True]), "repeats"),
        (ask(criteria=[1, "1"]), "repeats"),
        (ask(criteria=[None, "red"]), "NoneType"),
        (ask(criteria=["a"], labels={}), "only a noul"),
        (ask(criteria=["a", "b"], aggregate="any"), "aggregate"),
        ({"mine": "Is it late?"}, "must be a dict"),
        ({"mine": {"instructions": "Is it late?"}}, "no 'type'; add one of 'choice'"),
        ({"mine": {"type": "noul", "question": "Is it late?"}}, "'question', so put the wording under"),
        (ask(options=["red", "blue"]), "'options', so put the options under 'criteria'"),
    ],
)
def test_a_bad_question_is_named(agent, questions, cause):
    with pytest.raises(ValueError, match=f"question 'mine'.*{cause}"):
        agent.predict("text", questions)


def test_a_callers_own_keys_beside_a_whole_question_change_nothing(agent):
    assert agent.predict("text", ask("noul", owner="billing")) == agent.predict("text", ask("noul"))


@pytest.mark.parametrize("state", [None, b"bytes", {"when": object()}, {(1, 2): "key"}])
def test_a_state_that_is_not_json_is_a_type_error(agent, questions, state):
    with pytest.raises(TypeError, match="state"):
        agent.predict(state, questions)


def test_a_misspelt_keyword_is_an_error(agent, checkpoint, questions):
    with pytest.raises(TypeError, match="did you mean 'max_len'"):
        agent.predict("text", questions, maxlen=64)
    with pytest.raises(TypeError, match="dtpye"):
        laya_mlx.load(checkpoint, dtpye="float32")


@pytest.mark.parametrize(
    "keywords",
    [{"overflow": "cut"}, {"max_len": 0}, {"max_len": 10**6}, {"min_confidence": math.nan}, {"window": 1.5}],
)
def test_a_bad_option_is_named(agent, questions, keywords):
    with pytest.raises(InputError, match=next(iter(keywords))):
        agent.predict("text", questions, **keywords)


def nested(depth, fan=1):
    value = "x"
    for _ in range(depth):
        value = [value] * fan
    return value


def test_limits_are_refused_before_the_model_runs(agent, questions, monkeypatch):
    monkeypatch.setattr("laya_mlx.engine.submit", lambda *_: pytest.fail("rows were queued"))
    loop = []
    loop.append(loop)
    for state in (
        "x" * 1_000_001,
        nested(101),
        nested(100_000),
        nested(30, fan=10),
        loop,
        {"k" * 1_000_001: 1},
    ):
        with pytest.raises(TooLongError, match="the state"):
            agent.predict(state, questions)
    with pytest.raises(TooLongError, match="4,096"):
        agent.predict("x", dict.fromkeys(range(4097), questions["refund"]))
    with pytest.raises(TooLongError, match="4,096"):
        agent.predict("x", ask(criteria=list(range(4097))))
    with pytest.raises(TooLongError, match="20,000,000 tokens"):
        agent.predict("the parcel " * 10_000, dict.fromkeys(range(4000), questions["refund"]))


def test_half_an_emoji_is_answered_wherever_it_stands(agent):
    bad, good = "nice mug \ud83d", "nice mug \ufffd"

    def answer(text):
        asked = {"q": {"type": "choice", "instructions": text, "criteria": {text: text, "no": None}}}
        return agent.predict({text: text}, asked)["answers"]["q"]["probabilities"][text]

    assert answer(bad) == answer(good)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=20),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner, max_size=4),
    max_leaves=10,
)
specs = st.fixed_dictionaries(
    {"type": st.sampled_from(["choice", "score", "noul"]), "instructions": values},
    optional={
        "criteria": values | st.lists(st.text(max_size=5), min_size=1),
        "labels": values,
        "aggregate": values,
    },
)


@given(values, st.dictionaries(st.text(min_size=1, max_size=3), specs, max_size=2) | values)
def test_any_json_gives_an_answer_or_a_named_error(agent, state, questions):
    try:
        answers = agent.predict(state, questions)["answers"]
    except LayaError as error:
        assert "question" in str(error) or "state" in str(error)
    else:
        assert list(answers) == list(questions)
        for answer in answers.values():
            assert sum(answer.get("probabilities", {"": 1}).values()) == pytest.approx(1, abs=5e-3)
            assert 0 <= answer["confidence"] <= 1
