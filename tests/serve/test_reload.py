"""Swapping a model while serving, and what lets clients follow the swap."""

import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from laya_mlx.log import read_log
from laya_mlx.serve.models import Models
from laya_mlx.serve.run import reload
from tests.support import tiny
from tests.support.http import ask
from tests.support.serving import engine_held, queued, running, spawned, until

STATE = {"state": "My card was charged twice"}
OLD = {"stars": {"type": "choice", "instructions": "How many stars?", "criteria": [1, 2]}}
NEW = {"stars": OLD["stars"] | {"criteria": [1, 2, 3]}}


@pytest.fixture(scope="module")
def students(tmp_path_factory):
    folder = tmp_path_factory.mktemp("students")
    return tiny.build(folder / "old", questions=OLD), tiny.build(folder / "new", seed=1, questions=NEW)


def test_sighup_swaps_the_model_and_no_request_fails(students, tmp_path):
    current, log, replies, done = tmp_path / "current", tmp_path / "log.db", [], threading.Event()

    def swap(target):
        current.unlink()
        current.symlink_to(target)
        http.process.send_signal(signal.SIGHUP)

    def keep_asking():
        while not done.is_set():
            replies.append(http.post("/v1/systemone", json=STATE))

    current.symlink_to(students[0])
    with spawned("--model", current, "--log", log) as http, ThreadPoolExecutor(2) as pool:
        old = http.get("/health").json()["digest"]
        clients = [pool.submit(keep_asking) for _ in range(2)]
        try:
            swap(tmp_path / "absent")
            until(lambda: "reload_error" in http.get("/health").json())
            health = http.get("/health").json()
            assert (health["status"], health["digest"]) == ("ready", old) and "current" in health[
                "reload_error"
            ]
            assert http.post("/v1/systemone", json=STATE).json()["x_digest"] == old
            swap(students[1])
            until(lambda: replies and replies[-1].json()["x_digest"] != old)
        finally:
            done.set()
        assert [client.result() for client in clients] == [None, None]
        health = http.get("/health").json()
        assert "reload_error" not in health and (new := health["digest"]) != old
        assert http.get("/v1/models").json()["models"][-1]["x_digest"] == new
        http.process.terminate()
        assert http.process.wait() == 0 and f"Reloaded {current} ({new})" in http.process.stderr.read()
    found = [reply.json() for reply in replies]
    assert {(one["x_digest"], len(one["answers"]["stars"]["probabilities"])) for one in found} == {
        (old, 2),
        (new, 3),
    }
    given = {reply.headers["x-request-id"]: reply.headers["x-laya-digest"] for reply in replies}
    assert given.items() <= {one.request_id: one.digest for one in read_log(log)}.items()


def test_a_request_ends_on_the_model_that_it_began_on_which_is_then_freed(students):
    with running(None, models=f"english={students[0]}") as http, ThreadPoolExecutor(1) as pool:
        service = http.service
        old, digest = weakref.ref(service.models.agents["english"]), service.models.digests["english"]
        new = Models(str(students[1]), {}, service.settings)
        with engine_held():
            waiting = pool.submit(http.post, "/v1/systemone", json=STATE)
            until(lambda: queued() == 1)
            reload(service, lambda: new)
        assert waiting.result().json()["x_digest"] == digest
        assert http.post("/v1/systemone", json=STATE).json()["x_digest"] == new.runner.digest
        assert old() is None


def test_questions_may_be_left_out_on_every_route_of_a_model_that_has_its_own(students):
    with running(students[1]) as http:
        expected = http.post("/v1/systemone", json=STATE | {"questions": NEW}).json()
        assert http.post("/v1/systemone", json=STATE).json() == expected
        assert ask(http, questions=None).json() == expected
        assert http.post("/v1/systemone/batch", json={"states": [STATE["state"]]}).json()["results"] == [
            expected
        ]
        assert list(http.post("/predict", json=STATE).json()["answers"]) == ["stars"]
        assert ask(http, questions={}).status_code == 422
        (problem,) = ask(http).json()["detail"]
    assert problem["type"] == "unknown_question" and "agent.questions" not in problem["msg"]


def test_with_several_models_the_request_says_whose_questions(students):
    with running(None, models=f"english={students[0]},mine={students[1]}") as http:
        named = http.post("/v1/systemone", json=STATE | {"model": "mine"}).json()
        unnamed = http.post("/v1/systemone", json=STATE)
    assert len(named["answers"]["stars"]["probabilities"]) == 3
    assert unnamed.status_code == 422 and "'model' is one that has its own" in unnamed.text
