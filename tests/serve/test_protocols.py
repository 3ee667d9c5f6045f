import gzip
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance
from typesafe_sdk import TypeSafeClient

import laya_mlx
from laya_mlx.serve import body as bodies
from laya_mlx.serve.app import ENDPOINTS
from laya_mlx.serve.body import zstd
from tests.support import tiny
from tests.support.serving import ASK, KEY, engine_held, running

NOUL = {"type": "noul", "instructions": "Is it late?"}
GERMAN = "Wo bleibt meine Lieferung? Ich warte seit einer Woche."


@pytest.fixture(scope="module")
def http(checkpoint):
    with running(checkpoint) as http:
        yield http


def post(http, path="/v1/systemone", **changes):
    return http.post(path, content=json.dumps(ASK | changes))


@pytest.mark.parametrize("key", [None, KEY])
def test_jevcompat_passes_every_must_and_should(checkpoint, tmp_path, key):
    with running(checkpoint, api_key=key) as http:
        command = [sys.executable, "-c", "from jevcompat.cli import main; raise SystemExit(main())", "test"]
        report = subprocess.run(
            [*command, http.url, *(["--key", key] if key else [])], capture_output=True, text=True
        )
    assert report.returncode == 0, report.stdout
    assert f"MUST 32/32, SHOULD {'15/15' if key else '13/13'}" in report.stdout


def test_the_sdk_works_unchanged_with_zstd_and_request_ids(http, agent, questions, monkeypatch):
    encodings, inflate = [], bodies.inflate
    monkeypatch.setattr(bodies, "inflate", lambda *given: encodings.append(given[1]) or inflate(*given))
    state = {"message": tiny.PROSE * 3}
    with TypeSafeClient(base_url=http.url, api_key="local", timeout=120) as sdk:
        response = sdk.system_one(state=state, questions=questions)
        names = [model.name for model in sdk.models.list().models]
    expected = agent.predict(state, questions)["answers"]
    assert set(encodings) == {"zstd"} and len(response.request_id) == 32
    assert response.answers["team"].probabilities == pytest.approx(
        expected["team"]["probabilities"], abs=2e-4
    )
    assert response.answers["refund"].noul == pytest.approx(expected["refund"]["noul"], abs=2e-4)
    assert names == ["jev-latest", agent.name]
    assert [post(http, model=name).status_code for name in [*names, "jev-1.13.0"]] == [200] * 3


def test_jev_routes_use_jevs_confidence_and_the_sidecar_layas(http, agent, questions):
    expected = agent.predict(ASK["state"], questions)
    signed = {"model": agent.name, "digest": agent.digest, "contractVersion": 1}
    assert post(http, "/predict").json() == expected | signed
    team = post(http).json()["answers"]["team"]
    assert team["confidence"] == pytest.approx((max(team["probabilities"].values()) - 1 / 3) * 1.5, abs=1e-3)
    assert team["x_confidence"] == expected["answers"]["team"]["confidence"]


def test_a_batch_keeps_its_order(http):
    states = ["one", {"two": tiny.PROSE}, ["three"]]
    found = http.post("/v1/systemone/batch", json={"states": states, "questions": {"q": NOUL}}).json()
    alone = [post(http, state=state, questions={"q": NOUL}).json() for state in states]
    assert [one["answers"]["q"]["noul"] for one in found["results"]] == pytest.approx(
        [one["answers"]["q"]["noul"] for one in alone], abs=2e-4
    )
    assert found["total_usage"]["input_tokens"] == sum(one["usage"]["input_tokens"] for one in alone)


def test_request_keywords_reach_the_library(http):
    long = tiny.PROSE * 6
    assert post(http, state=long).json()["usage"]["windows"] > 1
    assert post(http, state=long, overflow="truncate", max_len=100).json()["usage"]["input_tokens"] == 300
    assert post(http, min_confidence=1).json()["answers"]["team"]["x_low_confidence"] is True
    assert ASK["state"] in post(http, explain=True).json()["x_explain"][0]["text"]
    refused = post(http, state=long, overflow="error")
    assert (refused.status_code, refused.json()["detail"]["error_type"]) == (400, "max_tokens_exceeded")


def test_odd_ids_and_labels_come_back_as_they_went(http):
    labels = ["mug \ud83d", "<b>", "2", "1"]
    questions = {" ": NOUL, "0": NOUL, "a\ud83d": {"type": "choice", "criteria": labels}}
    answers = post(http, state="nice \ud83d", questions=questions).json()["answers"]
    assert list(answers) == list(questions) and list(answers["a\ud83d"]["probabilities"]) == labels


def test_the_sidecar_answers_abminds_80_questions(http):
    health = http.get("/health").json()
    assert (health["status"], health["contractVersion"]) == ("ready", 1) and health["model"]
    state = {
        "query": "refund",
        "candidates": [{"text": "charged"} for k in range(20)],
    }
    questions = {}
    for k in range(20):
        questions[f"relevance_{k}"] = {
            "type": "score",
            "instructions": f"Is {k} apt?",
            "criteria": ["no", "a bit", "yes"],
        }
        for name in ("injection", "contradiction", "stale"):
            questions[f"{name}_{k}"] = {"type": "noul", "instructions": f"Does {k} show {name}?"}
    response = http.post("/predict", json={"state": state, "questions": questions})
    found = response.json()
    assert len(response.content) < 256 * 1024 and found["usage"]["truncated"] is False
    assert {key: one["type"] for key, one in found["answers"].items()} == {
        k: q["type"] for k, q in questions.items()
    }
    assert all(0 <= one["confidence"] <= 1 for one in found["answers"].values())


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"{", 400), (b'{"state": {}, "questions": {}}', 400), (b"", 413), (b" " * (256 * 1024 + 1), 413)],
    ids=["broken", "no questions", "empty", "large"],
)
def test_the_sidecars_errors(http, body, status):
    response = http.post("/predict", content=body)
    assert (response.status_code, list(response.json())) == (status, ["error"])


def test_a_cold_server_says_so(http, monkeypatch):
    monkeypatch.setattr(http.service, "models", None)
    health, sidecar = http.get("/health"), post(http, "/predict")
    assert (health.status_code, health.json()["status"]) == (503, "warming")
    assert sidecar.status_code == 503 and "busy" in sidecar.text
    assert post(http).headers["retry-after"] == "1"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"state": None}, "a string, an object or an array"),
        ({"questions": {"": NOUL}}, "non-blank"),
        ({"questions": {"q": {"type": "rank"}}}, "rank"),
        ({"questions": {"q": {"type": "noul"}}}, "instructions"),
        ({"questions": {"q": NOUL | {"criteria": {"late": "yes"}}}}, "late"),
        ({"questions": {"q": NOUL | {"critera": {}}}}, "did you mean"),
        ({"questions": {"q": {"type": "choice", "criteria": ["red", "red"]}}}, "repeats"),
        ({"questions": {"q": {"type": "score", "instructions": "How?", "criteria": []}}}, "levels"),
        ({"max_len": 10**6}, "positions"),
        ({"min_confidence": float("nan")}, "min_confidence"),
        ({"assets": [{"type": "image"}]}, "text only"),
    ],
)
def test_a_malformed_request_gets_422_with_the_reason(http, changes, reason):
    response = post(http, **changes)
    assert response.status_code == 422 and reason in response.text
    assert post(http).status_code == 200


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (gzip.compress(json.dumps(ASK).encode()), {"content-encoding": "gzip"}, 200),
        (gzip.compress(json.dumps(ASK).encode())[:-20], {"content-encoding": "gzip"}, 422),
        (zstd.compress(json.dumps(ASK).encode())[:-5], {"content-encoding": "zstd"}, 422),
        (b"{}", {"content-encoding": "zstd"}, 422),
        (b"{}", {"content-encoding": "br"}, 415),
        (b"--a", {"content-type": "multipart/form-data; boundary=a"}, 415),
        (b"\xff\xfe\xfd", {}, 422),
        (b"[" * 100_000, {}, 400),
        (b'{"state": ' + b"[" * 500 + b"]" * 500 + b', "questions": {"q": {"type": "noul"}}}', {}, 400),
        (b"9" * 5000, {}, 422),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_bodies(http, body, headers, status):
    assert http.post("/v1/systemone", content=body, headers=headers).status_code == status


@pytest.mark.parametrize("path", [endpoint.path for endpoint in ENDPOINTS if endpoint.asked])
def test_no_generated_request_gets_a_5xx_or_leaves_the_spec(http, path):
    operation = schemathesis.openapi.from_dict(http.get("/openapi.json").json())[path]["POST"]

    @settings(max_examples=20, suppress_health_check=list(HealthCheck))
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode]))
    def check(case):
        wanted = [checks.not_a_server_error, status_code_conformance, response_schema_conformance]
        case.call_and_validate(base_url=http.url, checks=wanted, timeout=120)

    check()


def test_the_router_routes_among_what_it_holds_and_never_loads_more(checkpoint, monkeypatch):
    def model(**changes):
        return post(http, **changes).json()["model"]

    with running(None, models=f"en={checkpoint}, multilingual={checkpoint}", auto_task=True) as http:
        monkeypatch.setattr(
            laya_mlx.Agent, "__init__", lambda *_, **__: pytest.fail("a request loaded a model")
        )
        assert [model(), model(state=GERMAN), model(state="42")] == [
            "english",
            "multilingual",
            "multilingual",
        ]
        assert [model(model="ml"), model(task="ml"), model(lang="de"), model(lang_guess="de")] == [
            "multilingual"
        ] * 4
        workflow = dict.fromkeys(["action", "needs_review", "outcome", "risk", "urgency"], NOUL)
        assert "does not hold typed-decisions" in post(http, questions=workflow).json()["x_routing"]["reason"]
        for name in ("typed-decisions", "starter", "someone/model", "../folder", "mulitlingual"):
            assert post(http, model=name).status_code == post(http, task=name).status_code == 400


def test_names_of_the_whole_family_leave_the_choice_and_standalone_ids_pin(checkpoint):
    with running(None, models=f"english={checkpoint},multilingual={checkpoint}") as http:
        http.service.models.agents["english"].name = "convaiinnovations/laya"  # as when it is downloaded
        for path in ("/v1/systemone", "/v1/route"):
            for name in ("laya", "convaiinnovations/laya", "~typesafe/jev-latest", "typesafe-ai/jev", "auto"):
                found = [post(http, path, model=name, state=state).json() for state in (ASK["state"], GERMAN)]
                assert [one["model"] for one in found] == ["english", "multilingual"], name
            assert (
                post(http, path, model="convaiinnovations/laya-multilingual").json()["model"]
                == "multilingual"
            )
            assert post(http, path, model="english", state=GERMAN).json()["model"] == "english"
            assert post(http, path, model="convaiinnovations/laya-typed-decisions").status_code == 400


def test_route_gives_the_decision_and_runs_no_model(checkpoint, http):
    with running(None, models=f"english={checkpoint},multilingual={checkpoint}") as routed, engine_held():
        for body in ({"state": GERMAN}, {"state": GERMAN, "questions": {}, "lang": "en"}):
            assert routed.post("/v1/route", json=body).json() == routed.service.models.runner.route(**body)
        alone = http.post("/v1/route", json={"state": GERMAN}).json()
    assert alone["model"] == str(checkpoint) and list(alone) == list(laya_mlx.Router().route(GERMAN))


def test_probabilities_sum_to_one(http):
    questions = {str(n): {"type": "choice", "criteria": list(map(str, range(n)))} for n in (3, 7, 77, 255)}
    for answer in post(http, questions=questions).json()["answers"].values():
        assert abs(sum(answer["probabilities"].values()) - 1) < 1e-9


def test_a_student_lists_its_questions(tmp_path, questions, http):
    with running(tiny.build(tmp_path / "student", questions=questions)) as student:
        listed = student.get("/v1/models").json()["models"][-1]
        assert listed["x_questions"] == questions
        assert post(student, model=listed["name"], questions=listed["x_questions"]).status_code == 200
    assert "x_questions" not in http.get("/v1/models").text


def test_the_manuals_typescript_runs_on_the_official_sdk(http, agent):
    root = Path(__file__).parents[2]
    if not shutil.which("node") or not (root / "node_modules/@typesafe-ai/sdk").is_dir():
        pytest.skip("needs Node.js 20, and `npm install --no-save --prefix . @typesafe-ai/sdk@0.6.0`")
    (example,) = re.findall(r"```ts\n(.*?)```", (root / "docs/serving.md").read_text(), re.DOTALL)
    assert 'baseURL: "http://127.0.0.1:8000"' in example
    code = example.replace("http://127.0.0.1:8000", http.url)
    code += """
        const refused = await client.systemOne({ model: "absent", state, questions }).catch((error) => error);
        const models = await client.models.list();
        console.log(JSON.stringify({ state, questions, answers, models, refused: refused.constructor.name }));
    """
    done = subprocess.run(
        ["node", "--input-type=module", "-e", code], cwd=root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    expected = agent.predict(found["state"], found["questions"])["answers"]
    assert found["answers"]["team"]["choice"] == expected["team"]["choice"]
    assert found["answers"]["urgency"]["score"] == pytest.approx(expected["urgency"]["score"], abs=2e-4)
    assert found["answers"]["refund"]["noul"] == pytest.approx(expected["refund"]["noul"], abs=2e-4)
    assert [model["name"] for model in found["models"]] == ["jev-latest", agent.name]
    assert found["refused"] == "BadRequestError"


def test_the_english_checkpoint_never_stands_in_for_another(checkpoint):
    with running(None, models=f"english={checkpoint}") as http:
        assert post(http, state="42").json()["model"] == "english"
        assert "--models" in post(http, state=GERMAN).json()["detail"][0]["msg"]


def test_the_manuals_examples_run(http, capsys):
    manual = (Path(__file__).parents[2] / "docs/serving.md").read_text()
    jev, openai = re.findall(r"```python\n(# needs: laya-mlx serve\n.*?)```", manual, re.DOTALL)
    for example in (jev, openai):
        assert 'base_url="http://127.0.0.1:8000' in example
        exec(example.replace("http://127.0.0.1:8000", http.url), {})
    from_jev, from_openai = capsys.readouterr().out.splitlines()
    assert 0 < float(from_jev.split()[0]) < 1 and "probability=0." in from_openai
