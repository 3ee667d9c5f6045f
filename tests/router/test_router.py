import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import laya_mlx
import laya_mlx.agent
from laya_mlx import BaseHook, CheckpointError, InputError, Router
from tests.support import tiny

ENGLISH, GREEK = "I was charged twice for one order", "Η παραγγελία μου δεν έφτασε"


class Comings(BaseHook):
    def __init__(self):
        self.built, self.evicted = [], []

    def on_load(self, ctx):
        self.built.append(ctx.model)

    def on_evict(self, ctx):
        self.evicted.append(ctx.model)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return tiny.build(tmp_path_factory.mktemp("models") / "other", seed=1)


@pytest.fixture
def log():
    return Comings()


@pytest.fixture
def make(checkpoint, other, log):
    models = {"english": checkpoint, "ml": (other.parent, other.name), "typed": checkpoint}
    return lambda **keywords: Router(models, dtype="float32", hooks=log, **keywords)


def shares(result):
    return result["answers"]["team"]["probabilities"]


def test_each_state_is_answered_by_its_own_checkpoint(make, agent, other, questions):
    router = make()
    result = router.predict(ENGLISH, questions)
    assert result.pop("routing") == router.route(ENGLISH) and result == agent.predict(ENGLISH, questions)
    expected = laya_mlx.load(other, dtype="float32").predict(GREEK, questions)["answers"]
    assert (
        router.system_one(GREEK, questions)["answers"]
        == expected
        != agent.predict(GREEK, questions)["answers"]
    )
    assert asyncio.run(router.apredict(GREEK, questions))["answers"] == expected
    assert router.predict(GREEK, questions, "english")["routing"].model == "english"
    assert router.predict_long(GREEK, questions, model="typed")["routing"].model == "typed-decisions"


def test_alternating_languages_build_each_checkpoint_once(make, log, questions):
    router = make()
    states = [f"{text} {n}" for n in range(25) for text in (ENGLISH, GREEK)]
    singly = [router.predict(state, questions) for state in states]
    together = router.predict_batch([{"state": state, "questions": questions} for state in states])
    assert log.built == ["english", "multilingual"] and log.evicted == []
    assert [result["routing"].model for result in together] == ["english", "multilingual"] * 25
    for one, many in zip(singly, together, strict=True):
        assert shares(many) == pytest.approx(shares(one), abs=2e-4)


def test_a_mixed_batch_with_room_for_one_uses_the_resident_first(make, log, questions):
    router = make(max_loaded=1).preload(["ml"])
    sets = [questions, {"refund": questions["refund"]}]
    requests = [{"state": state, "questions": asked} for asked in sets for state in (ENGLISH, GREEK)]
    results = router.predict_many(requests)
    assert log.built == ["multilingual", "english"]
    assert [len(result["answers"]) for result in results] == [3, 3, 1, 1]
    assert [result["routing"] for result in results] == router.route_batch(requests)


def test_requests_keep_their_own_option_order_and_keys(make):
    def asked(*labels):
        return {"team": {"type": "choice", "instructions": "What now?", "criteria": list(labels)}}

    router = make()
    requests = [
        {"state": ENGLISH, "questions": asked("keep", "return")},
        {"state": ENGLISH, "questions": asked("return", "keep")},
        {"state": ENGLISH, "questions": asked("keep", "return"), "lang": "de"},
        {"state": ENGLISH * 9, "questions": asked("keep", "return"), "max_len": 64},
    ]
    assert router.predict_batch(requests) == [router.predict(**request) for request in requests]
    assert router.predict_batch([]) == []


@pytest.mark.parametrize(
    "bad",
    ["text", {"state": None}, {"state": "a", "modle": "ml"}, {"state": "a", "model": "x"}, {"state": "a"}],
)
def test_a_bad_request_is_named_before_anything_loads(make, questions, bad):
    router = make()
    with pytest.raises(InputError, match="request 1"):
        router.predict_batch([{"state": ENGLISH, "questions": questions}, bad])
    assert router.loaded == []


def test_a_bad_question_is_refused_before_anything_loads(make):
    router = make()
    with pytest.raises(InputError, match="'q'"):
        router.predict(ENGLISH, {"q": {"type": "rank"}})
    assert router.loaded == []


def test_six_threads_share_one_build(make, log, questions):
    router, line = make(), threading.Barrier(6)

    def first_request(_):
        line.wait()
        return router.predict(ENGLISH, questions), router.load("en")

    with ThreadPoolExecutor(6) as pool:
        results, agents = zip(*pool.map(first_request, range(6)), strict=True)
    assert log.built == router.loaded == ["english"] and len(set(map(id, agents))) == 1
    assert all(shares(result) == pytest.approx(shares(results[0]), abs=2e-4) for result in results)


def test_a_slow_load_does_not_hold_up_a_resident(make, questions, monkeypatch):
    router = make().preload(["english"])
    started, finish, real = threading.Event(), threading.Event(), laya_mlx.agent.open_to_answer

    def slow(*arguments):
        started.set()
        assert finish.wait(60)
        return real(*arguments)

    monkeypatch.setattr(laya_mlx.agent, "open_to_answer", slow)
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(router.load, "ml")
        assert started.wait(60)
        router.predict(ENGLISH, questions)
        assert router.loaded == ["english"]
        finish.set()
        assert loading.result() is router.load("ml")


def test_a_checkpoint_loaded_by_an_ended_thread_answers_the_same(make, agent, questions):
    router = make()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(router.load, "english").result()
    assert router.predict(ENGLISH, questions)["answers"] == agent.predict(ENGLISH, questions)["answers"]


def test_the_least_recently_used_is_evicted_and_freed(make, log, questions):
    router = make()
    router.load("english")
    router.predict(GREEK, questions)
    weights = weakref.ref(router.load("ml").model_runner)
    router.predict(ENGLISH, questions)
    router.load("typed")
    assert router.loaded == ["english", "typed-decisions"] and log.evicted == ["multilingual"]
    gc.collect()
    assert weights() is None


def test_preload_makes_room_and_leaving_the_block_unloads(make, log):
    with make(preload=True) as router:
        assert router.max_loaded == len(router.loaded) == 3 and log.evicted == []
        router.unload("en")
        assert log.evicted == ["english"]
    assert router.loaded == []


def test_an_attached_agent_is_never_swapped_for_another(make, agent, questions):
    router = make(max_loaded=1)
    router.attach("multilingual", agent)
    router.attach("Mine", agent)
    router.load("english"), router.load("typed")
    assert router.load("ml") is router.load("mine") is agent
    assert router.predict(GREEK, questions)["routing"]["repo"] == agent.name


def test_a_failed_load_evicts_nothing_and_can_be_put_right(make, other, tmp_path):
    router = make(max_loaded=1).preload(["english"])
    router.register("papers", tmp_path)
    with pytest.raises(CheckpointError):
        router.load("papers")
    assert router.loaded == ["english"]
    router.register("papers", other)
    assert router.load("papers").name == str(other)


def test_agent_kwargs_reach_the_agents(make):
    assert make(agent_kwargs={"batch_size": 3}).load("english").batch_size == 3


def test_starter_is_a_source(checkpoint, monkeypatch, questions):
    monkeypatch.setitem(laya_mlx.checkpoint.locate.__globals__, "STARTER", checkpoint)
    assert Router({"english": "starter"}).predict(ENGLISH, questions)["routing"]["repo"] == "starter"


def test_a_start_hook_sees_the_decision(make, questions):
    seen = []
    router = make(on_predict_start=lambda ctx: seen.append((ctx.decision.model, ctx.router)))
    router.predict(GREEK, questions)
    assert seen == [("multilingual", router)]


def test_an_agent_refuses_to_be_another_model(agent, questions):
    with pytest.raises(InputError, match="Router"):
        agent.predict(GREEK, questions, model="multilingual")
