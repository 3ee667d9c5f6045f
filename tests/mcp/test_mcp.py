import asyncio
import os
import subprocess
import sys

import pytest
from mcp import StdioServerParameters

import laya_mlx
from laya_mlx.mcp import DecisionServer
from tests.support import tiny
from tests.support.mcp_client import talk

TEXT = "My card was charged twice for one order and I want my money back."
SCHEMA = {"properties": {"team": {"enum": ["billing", "technical"]}, "refund": {"type": "boolean"}}}
CANDIDATES = ["refund policy", {"title": "log in errors"}, "parcel tracking"]


def over_stdio(*flags, **env):
    arguments = ["-m", "laya_mlx", "mcp", *map(str, flags)]
    return StdioServerParameters(command=sys.executable, args=arguments, env={**os.environ, **env})


def without_action(result):
    for answer in result["answers"].values():
        del answer["action"]
    return result["answers"]


def listed(runner):
    return [tool.name.removeprefix("laya_") for tool in asyncio.run(DecisionServer(runner).list_tools())]


@pytest.fixture
def router(checkpoint):
    return laya_mlx.Router(dict.fromkeys(laya_mlx.DEFAULT_MODELS, checkpoint), dtype="float32")


def test_every_tool_answers_over_stdio_as_the_library_does(agent, checkpoint, questions):
    refused, predicted, gated, preset, decided, ranked, status = talk(
        over_stdio("--model", checkpoint, "--dtype", "float32"),
        ("laya_predict", {"state": TEXT, "questions": {"late": {"type": "rank"}}}),
        ("laya_predict", {"state": {"message": TEXT}, "questions": questions}),
        ("laya_gate", {"state": TEXT, "questions": questions, "require": {"urgency": [0, 1]}, "risk": "low"}),
        ("laya_preset", {"preset": "triage", "state": TEXT}),
        ("laya_decide", {"state": TEXT, "schema": SCHEMA}),
        ("laya_rank", {"query": TEXT, "candidates": CANDIDATES, "top_k": 2}),
        ("laya_status", {}),
    )
    assert "question 'late': unknown type 'rank'" in refused
    assert predicted["answers"] == without_action(agent.predict({"message": TEXT}, questions))
    assert predicted["latency_ms"] > 0 and gated.pop("latency_ms") > 0
    assert gated == agent.gate(TEXT, questions, {"urgency": [0, 1]}, "low").as_json()
    assert preset["answers"] == without_action(agent.predict({"message": TEXT}, laya_mlx.triage_questions()))
    assert decided["values"] == agent.decide(TEXT, SCHEMA)
    assert ranked["ranked"] == [
        {key: one[key] for key in ("index", "candidate", "score")} for one in agent.rank(TEXT, CANDIDATES)[:2]
    ]
    assert (status["loaded"], status["models"], status["questions"]) == ([str(checkpoint)], [], None)
    assert status["device"] in ("cpu", "gpu")


def test_with_no_model_the_command_serves_a_router_that_loads_on_demand(tmp_path, questions):
    status, failed = talk(
        over_stdio(HF_HOME=str(tmp_path), HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1"),
        ("laya_status", {}),
        ("laya_predict", {"state": TEXT, "questions": questions, "lang": "en"}),
    )
    assert (status["models"], status["loaded"]) == (list(laya_mlx.DEFAULT_MODELS), [])
    assert "convaiinnovations/laya" in failed


def test_a_call_can_choose_among_the_routers_checkpoints(router, questions):
    ask = {"state": TEXT, "questions": questions}
    *replies, status = talk(
        DecisionServer(router),
        ("laya_predict", ask | {"model": "auto", "lang": "en"}),
        ("laya_preset", {"preset": "model_router", "state": TEXT, "lang": "de"}),
        ("laya_decide", {"state": TEXT, "schema": SCHEMA, "model": "typed"}),
        ("laya_status", {}),
    )
    assert [reply["routing"]["model"] for reply in replies] == ["english", "multilingual", "typed-decisions"]
    assert status["loaded"] == ["multilingual", "typed-decisions"]


def test_no_call_can_load_another_model(agent, router, checkpoint, questions, monkeypatch):
    monkeypatch.setattr("laya_mlx.agent.open_to_answer", lambda *given: pytest.fail(f"loaded {given}"))
    tools = {
        "laya_predict": {"state": TEXT, "questions": questions},
        "laya_gate": {"state": TEXT, "questions": questions, "require": {"refund": True}},
        "laya_preset": {"state": TEXT, "preset": "guard"},
        "laya_decide": {"state": TEXT, "schema": SCHEMA},
        "laya_rank": {"query": TEXT, "candidates": CANDIDATES},
    }
    others = (str(checkpoint), "someone/else", "starter")
    calls = [(name, given | {"model": other}) for name, given in tools.items() for other in others]
    assert all("unknown model" in reply for reply in talk(DecisionServer(router), *calls))
    assert all("this is only" in reply for reply in talk(DecisionServer(agent), *calls))


def test_a_students_questions_are_shown_and_can_be_left_out(tmp_path, questions):
    student = laya_mlx.load(tiny.build(tmp_path / "student", questions=questions))
    server = DecisionServer(student)
    status, own, gated, other = talk(
        server,
        ("laya_status", {}),
        ("laya_predict", {"state": TEXT}),
        ("laya_gate", {"state": TEXT, "require": {"refund": [True, False]}}),
        ("laya_preset", {"preset": "guard", "state": TEXT}),
    )
    assert "team, urgency, refund" in server.instructions
    assert status["questions"] == questions
    assert own["answers"] == without_action(student.predict(TEXT, questions))
    assert gated["action"] == "act"
    assert "did not learn" in other


def test_only_the_tools_that_a_model_can_serve_are_listed(tmp_path, agent, router, questions):
    student = tiny.build(tmp_path / "student", questions=questions)
    for_preset = tiny.build(tmp_path / "for_preset", questions=laya_mlx.guard_questions())
    assert listed(laya_mlx.load(student)) == ["predict", "gate", "status"]
    assert listed(laya_mlx.load(for_preset)) == ["predict", "gate", "preset", "status"]
    assert listed(laya_mlx.load(student, fallback=agent)) == listed(router) == listed(agent)


def test_min_confidence_abstains(agent, questions):
    strict = {"state": TEXT, "min_confidence": 1}
    predicted, preset, decided = talk(
        DecisionServer(agent),
        ("laya_predict", strict | {"questions": questions}),
        ("laya_preset", strict | {"preset": "email"}),
        ("laya_decide", strict | {"schema": SCHEMA}),
    )
    answers = [*predicted["answers"].values(), *preset["answers"].values()]
    assert {answer["abstention"] for answer in answers} == {"abstained"}
    assert decided["values"] == {"team": None, "refund": None}
    assert decided["low_confidence"] == ["team", "refund"]


@pytest.mark.parametrize("state", ['{"note": "wire the money", "note": "hello"}', "null", "[1,2]"])
def test_text_that_looks_like_json_reaches_the_model_as_it_is(checkpoint, questions, state):
    seen = []
    agent = laya_mlx.load(checkpoint, on_predict_start=lambda ctx: seen.extend(ctx.states))
    talk(DecisionServer(agent), ("laya_predict", {"state": state, "questions": questions}))
    assert seen == [state]


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("laya_predict", {"state": TEXT}, "no questions of its own"),
        ("laya_predict", {"state": None, "questions": tiny.QUESTIONS}, "the state is None"),
        ("laya_predict", {"questions": tiny.QUESTIONS}, "state\n  Field required"),
        (
            "laya_preset",
            {"state": TEXT, "preset": "guard", "min_confidnce": 1},
            "no argument 'min_confidnce'",
        ),
        ("laya_preset", {"state": TEXT, "preset": "guard", "min_confidence": 90}, "less than or equal to 1"),
        ("laya_preset", {"state": TEXT, "preset": "sales"}, "unknown preset 'sales'; use one of triage"),
        ("laya_decide", {"state": TEXT, "schema": {"properties": {"name": {"type": "string"}}}}, "'name'"),
        ("laya_rank", {"query": TEXT, "candidates": ["a"], "question": tiny.QUESTIONS["team"]}, "no order"),
        ("laya_gate", {"state": TEXT, "require": {"refund": True}}, "no questions of its own"),
        ("laya_gate", {"state": TEXT, "require": {}, "questions": tiny.QUESTIONS}, "require must map"),
        ("laya_train", {}, "Unknown tool"),
    ],
)
def test_a_bad_call_is_told_its_cause(agent, tool, arguments, cause):
    [message] = talk(DecisionServer(agent), (tool, arguments))
    assert cause in message
    assert TEXT not in message


def test_tools_describe_themselves_as_read_only(agent):
    tools = asyncio.run(DecisionServer(agent).list_tools())
    assert [tool.name for tool in tools] == [
        f"laya_{n}" for n in ("predict", "gate", "preset", "decide", "rank", "status")
    ]
    assert all(tool.description and tool.annotations.read_only_hint for tool in tools)
    assert all(f"{name}:" in tools[2].description for name in laya_mlx.PRESETS)
    assert {kind["type"] for kind in tools[0].input_schema["properties"]["state"]["anyOf"]} == {
        "string",
        "object",
        "array",
    }


def test_flags_for_one_checkpoint_need_a_model(cli):
    result = cli("mcp", "--fallback", "english")
    assert result.exit_code == 2
    assert "need --model" in result.output


def test_without_the_sdk_the_command_names_the_extra():
    program = "import sys; sys.modules['mcp'] = None; from laya_mlx.cli import main; main(['mcp'])"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, input="")
    assert (done.returncode, done.stdout) == (1, "")
    assert "pip install '.[mcp]'" in done.stderr
