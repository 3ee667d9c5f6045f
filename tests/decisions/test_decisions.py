"""Presets, `decide`, `rank`, shortlists and Jev's confidence."""

import enum
from typing import Literal

import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import laya_mlx
from laya_mlx import PRESETS, InputError, SchemaError, jev_confidence
from laya_mlx.decisions import jev
from laya_mlx.decisions.schema import fields_of
from laya_mlx.pipeline.answers import answer
from laya_mlx.questions import parse_questions

TEXT = "My card was charged twice for one order"
SCHEMA = {
    "type": "object",
    "properties": {
        "team": {"enum": ["billing", 7, None], "description": "Which team should own this ticket?"},
        "refund": {"type": "boolean"},
        "stars": {"type": "integer", "minimum": 1, "maximum": 5},
    },
}
MANY = {
    "pick": {"type": "choice", "instructions": "Which?", "criteria": {f"desk {n}": None for n in range(40)}}
}


@pytest.fixture(params=["agent", "router"])
def runner(request, agent):
    if request.param == "agent":
        return agent
    router = laya_mlx.Router()
    for name in ("english", "multilingual"):
        router.attach(name, agent)
    return router


def test_every_exported_name_resolves():
    assert all(getattr(laya_mlx, name) is not None for name in laya_mlx.__all__)
    assert laya_mlx.router.Router is laya_mlx.Router and laya_mlx.presets.PRESETS is PRESETS


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_has_the_references_ids_and_labels(agent, name):
    def outline(questions):
        return {
            key: (
                one["type"],
                list(one["criteria"])
                if one["type"] == "choice"
                else len(one["criteria"])
                if one["type"] == "score"
                else None,
            )
            for key, one in questions.items()
        }

    preset = PRESETS[name]
    questions = preset.questions()
    assert list(agent.predict(preset.state(TEXT), questions)["answers"]) == list(questions)
    assert all(f"`{preset.field}`" in one["instructions"] for one in questions.values())
    assert outline(questions) == outline(getattr(pytest.importorskip("laya"), f"{name}_questions")())


def test_email_categories_are_the_callers():
    assert laya_mlx.email_questions(["a", "b"])["category"]["criteria"] == ["a", "b"]


def test_decide_gives_the_likeliest_value_of_each_field(runner):
    found = runner.decide(TEXT, SCHEMA, return_details=True)
    likeliest = {key: max(p, key=p.get) for key, p in found.probabilities.items()}
    assert found.values == {
        "team": {"billing": "billing", "7": 7, "null": None}[likeliest["team"]],
        "refund": likeliest["refund"] == "true",
        "stars": int(likeliest["stars"]) + 1,
    }
    assert laya_mlx.decide(runner, TEXT, SCHEMA) == found.values
    assert (found.routing is not None) == isinstance(runner, laya_mlx.Router)


def test_decide_gives_none_where_the_model_abstains(runner):
    sure = runner.decide(TEXT, SCHEMA, return_details=True)
    bar = max(sure.answer_confidence.values())
    expected = {
        key: value if sure.answer_confidence[key] == bar else None for key, value in sure.values.items()
    }
    assert runner.decide(TEXT, SCHEMA, min_confidence=bar) == expected


def test_decide_batch_keeps_the_order(runner, questions):
    states = [TEXT, "Γεια σου", "The app shows an error"]
    assert runner.decide_batch(states, SCHEMA) == [runner.decide(state, SCHEMA) for state in states]
    assert runner.decide(TEXT, questions=questions) == runner.predict(TEXT, questions)["answers"]
    with pytest.raises(InputError, match="either"):
        runner.decide(TEXT)


def test_a_pydantic_class_accepts_what_decide_gives(agent):
    class Team(enum.Enum):
        BILLING = "billing"
        OTHER = "other"

    class Ticket(pydantic.BaseModel):
        team: Team | None = pydantic.Field(None, description="Whose is it?")
        mood: Literal["calm", "cross"]
        kind: Literal["ticket"]
        refund: bool
        stars: int = pydantic.Field(gt=10, lt=31, multiple_of=5)

    fields = fields_of(Ticket)
    assert fields["team"].question["instructions"] == "Whose is it?"
    assert list(fields["stars"].values.values()) == [15, 20, 25, 30]
    assert isinstance(Ticket(**agent.decide(TEXT, Ticket)).team, Team)


class Person(pydantic.BaseModel):
    angry: bool = pydantic.Field(description="Are they angry?")


class Dispute(pydantic.BaseModel):
    buyer: Person
    seller: Person | None
    topics: list[Literal["price", "delay", 7]]
    main: set[Literal["price", "delay", "damage"]] = pydantic.Field(min_length=1, max_length=2)
    risk: float = pydantic.Field(gt=0, le=1)


@pytest.mark.parametrize(
    ("main", "kept"), [((0.1, 0.3, 0.2), ["delay"]), ((0.8, 0.7, 0.9), ["price", "damage"])]
)
def test_decide_fills_lists_nested_objects_and_probabilities(agent, main, kept):
    nouls = {
        "buyer.angry": 0.9,
        "seller.angry": 0.1,
        "topics.price": 0.6,
        "topics.delay": 0.1,
        "topics.7": 0.9,
    }
    nouls |= dict(zip(["main.price", "main.delay", "main.damage"], main, strict=True)) | {"risk": 0.0}

    def script(ctx):
        asked = parse_questions(ctx.questions)
        assert len({one.prompt for one in asked}) == len(asked)
        ctx.skip(
            [{"answers": {q.id: answer(q, [1 - nouls[q.id], nouls[q.id]], 1) for q in asked}, "usage": {}}]
        )

    found = agent.decide(TEXT, Dispute, on_predict_start=script)
    people = {"buyer": {"angry": True}, "seller": {"angry": False}}
    assert found == people | {"topics": ["price", 7], "main": kept, "risk": 0.0001}
    assert agent.decide(TEXT, Dispute, on_predict_start=script, min_confidence=0.65) == found | {
        "topics": None
    }
    unscripted = agent.decide(TEXT, Dispute, return_details=True)
    assert Dispute(**unscripted.values).risk == unscripted.probabilities["risk"]["true"]


def test_a_schema_that_is_ambiguous_or_huge_is_refused():
    flag = {"type": "boolean"}
    with pytest.raises(SchemaError, match="also has the path 'a.b'"):
        fields_of({"properties": {"a.b": flag, "a": {"properties": {"b": flag}}}})
    levels = {
        str(n): {"properties": dict.fromkeys("abcdefgh", {"$ref": f"#/$defs/{n + 1}"})} for n in range(12)
    }
    with pytest.raises(SchemaError, match="over 4,096 questions"):
        fields_of(levels["0"] | {"$defs": levels | {"12": flag}})


@given(st.lists(st.sampled_from([1e-5, 1, 1.0001, 3, 700]), min_size=1, max_size=600))
def test_jevs_probabilities_sum_to_one_and_keep_the_choice(weights):
    [question] = parse_questions({"q": MANY["pick"] | {"criteria": list(range(len(weights)))}})
    p = np.divide(weights, sum(weights))
    result = {"answers": {"q": answer(question, p.tolist(), 1)}, "usage": {}}
    found = jev.response(result, strict=False)["answers"]["q"]
    shares = list(found["probabilities"].values())
    assert abs(sum(shares) - 1) < 1e-9 and min(shares) >= 0 and shares[found["choice"]] == max(shares)
    assert np.abs(shares - p).max() < 1.51e-4


@pytest.mark.parametrize(
    "spec",
    [
        {"type": "string"},
        {"type": "number"},
        {"type": "number", "minimum": 0, "maximum": 100},
        {"type": "array", "items": {"type": "string"}},
        {"type": "array", "items": {"enum": ["a"]}, "minItems": 2},
        {"type": "object"},
        {"$ref": "#"},
        {"type": "integer"},
        {"type": "integer", "minimum": 0},
        {"type": "integer", "minimum": 0, "maximum": 10},
        {"type": "integer", "minimum": "0", "maximum": 3},
        {"enum": []},
        {"enum": [1, "1"]},
        {"enum": [[1]]},
        {"anyOf": [{"type": "boolean"}, {"enum": ["a"]}]},
        {"$ref": "#/properties/bad"},
        {"$ref": "elsewhere.json"},
        True,
    ],
    ids=str,
)
def test_a_field_that_cannot_be_asked_is_named(agent, spec):
    with pytest.raises(SchemaError, match="field 'bad'"):
        agent.decide(TEXT, {"properties": {"bad": spec}})


def test_rank_scores_each_candidate_alone(runner, questions):
    candidates = [f"memory {n} about the parcel" * (1 + n % 5) for n in range(40)]
    ranked = runner.rank(TEXT, candidates, questions["refund"])
    assert sorted(one["index"] for one in ranked) == list(range(40))
    assert [one["score"] for one in ranked] == sorted((one["score"] for one in ranked), reverse=True)
    for one in ranked[::13]:
        alone = runner.predict({"query": TEXT, "candidate": candidates[one["index"]]}, questions)
        assert one["score"] == pytest.approx(alone["answers"]["refund"]["noul"], abs=2e-4)
    assert runner.rank(TEXT, candidates, questions["refund"], top_k=3) == ranked[:3]
    assert runner.rank(TEXT, []) == []
    with pytest.raises(InputError, match="choice"):
        runner.rank(TEXT, candidates, questions["team"])


def test_a_router_ranks_on_one_checkpoint_so_that_scores_compare(checkpoint, questions):
    router = laya_mlx.Router({"english": checkpoint, "multilingual": checkpoint})
    ranked = router.rank(TEXT, ["the refund policy", "πολιτική επιστροφών"], questions["urgency"])
    assert router.loaded == ["multilingual"]
    assert ranked[0]["score"] == ranked[0]["result"]["answers"]["rank"]["score"]


def test_a_tournament_keeps_rows_to_the_group_size(runner, questions):
    result = laya_mlx.predict_tournament(runner, TEXT, MANY | questions, 8, explain=True)
    assert max(row["text"].count("[MASK]") for row in result["explain"]) == 8
    assert len(result["answers"]["pick"]["probabilities"]) == 40
    assert result["answers"]["pick"]["choice"] in result["tournament"]["pick"]["labels"]
    assert {key: one["rounds"] for key, one in result["tournament"].items()} == {"pick": 1, "team": 0}


def by_number(texts):
    angles = np.array([int(text.split()[-1]) / 40 for text in texts])
    return np.stack([np.cos(angles), np.sin(angles)], 1)


def test_a_shortlist_offers_only_the_nearest_options(runner, questions):
    result = laya_mlx.predict_shortlist(runner, "near 39", MANY | questions, by_number, 3)
    nearest = ["desk 39", "desk 38", "desk 37"]
    assert (
        list(result["answers"]["pick"]["probabilities"]) == result["shortlist"]["pick"]["labels"] == nearest
    )
    assert result["shortlist"]["team"]["passthrough"] and len(MANY["pick"]["criteria"]) == 40
    assert laya_mlx.shortlist_choice("near 39", MANY["pick"]["criteria"], by_number, 3) == nearest
    with pytest.raises(InputError, match="embed_fn"):
        laya_mlx.shortlist_choice(TEXT, MANY["pick"]["criteria"], lambda texts: [[1.0]])


def test_cached_vectors_are_embedded_once_and_bounded():
    asked = []
    cached = laya_mlx.cached_embed_fn(lambda texts: asked.extend(texts) or by_number(texts), maxsize=2)
    for texts in (["1", "2", "1"], ["1", "3"], ["2", "1"], ["4", "5", "6"]):
        assert np.array_equal(cached(texts), by_number(texts))
    assert asked == ["1", "2", "3", "2", "4", "5", "6"]


def test_an_agents_embeddings_are_the_references(agent, checkpoint):
    laya = pytest.importorskip("laya")
    texts = [TEXT, "ok", "The app shows an error " * 30]
    reference = laya.embed_fn_from_agent(laya.load(str(checkpoint), device="cpu"))
    expected = reference([f"[CLS]{text}[SEP]" for text in texts])  # the tiny tokenizer adds neither itself
    assert laya_mlx.embed_fn_from_agent(agent, batch_size=2)(texts) == pytest.approx(expected, abs=1e-4)


def test_an_embedding_reads_past_max_length(agent):
    first, second = laya_mlx.embed_fn_from_agent(agent, max_length=16)(
        [TEXT * 3 + end for end in (" yes", " no")]
    )
    assert np.abs(first - second).max() > 1e-3


@pytest.mark.parametrize(
    ("kind", "p", "expected"),
    [
        ("choice", [0.88, 0.12], 0.76),
        ("choice", [1.0], 1),
        ("score", [0.1, 0.7, 0.2], 0.55),
        ("score", [0.5, 0, 0.5], 0),
    ],
)
def test_jevs_confidence(kind, p, expected):
    assert jev_confidence({"type": kind, "probabilities": dict(enumerate(p))}) == expected


def test_jevs_confidence_falls_when_windows_disagree_and_a_noul_has_none():
    answer = {
        "type": "choice",
        "probabilities": {"a": 0.88, "b": 0.12},
        "answer_confidence": 0.44,
        "window": {},
    }
    assert jev_confidence(answer) == 0.38
    assert jev_confidence({"type": "noul", "noul": 0.9}) is None
