import asyncio
import copy

import pytest

import laya_mlx
from laya_mlx import BaseHook, InputError

TEXT = "My card was charged twice"


class Recorder(BaseHook):
    def __init__(self):
        self.seen = []

    def on_predict_start(self, ctx):
        self.seen.append(("start", ctx))

    def on_predict_end(self, ctx):
        self.seen.append(("end", ctx))

    def on_error(self, ctx):
        self.seen.append(("error", ctx))

    @property
    def events(self):
        return [event for event, _ in self.seen]


@pytest.fixture(params=["agent", "router"])
def runner(request, checkpoint):
    if request.param == "agent":
        return laya_mlx.load(checkpoint, dtype="float32")
    return laya_mlx.Router({"english": checkpoint, "multilingual": checkpoint}, dtype="float32")


def test_an_end_hook_sees_the_final_results(runner, questions):
    seen = []
    result = runner.predict(
        TEXT,
        questions,
        min_confidence=1,
        on_predict_end=lambda ctx: seen.append(
            (copy.deepcopy(ctx.results), ctx.elapsed_ms, ctx.usage, ctx.model)
        ),
    )
    ((results, elapsed, usage, model),) = seen
    assert results == [result] and results[0]["answers"]["team"]["abstention"] == "abstained"
    assert elapsed > 0 and usage["input_tokens"] == result["usage"]["input_tokens"]
    assert model == (result["routing"]["model"] if "routing" in result else runner.name)


def test_a_start_hook_redacts_without_touching_the_callers_list(agent, questions):
    def redact(ctx):
        ctx.states[0] = ctx.states[0].replace("4111", "x")

    states = ["card 4111"]
    assert agent.predict_batch(states, questions, on_predict_start=redact) == [
        agent.predict("card x", questions)
    ]
    assert states == ["card 4111"]


def test_redacted_text_is_nowhere_in_the_result(runner, questions):
    def redact(ctx):
        ctx.states = ["removed"]

    state = ["Thank you for contacting our support team, we are happy to help", "Mein Passwort ist geheim"]
    assert "geheim" not in repr(runner.predict(state, questions, explain=True, on_predict_start=redact))


def test_a_start_hook_changes_the_questions_and_the_row_length(runner, questions):
    def narrow(ctx):
        ctx.questions, ctx.max_len = {"refund": questions["refund"]}, 96

    result = runner.predict(TEXT * 20, questions, explain=True, on_predict_start=narrow)
    assert list(result["answers"]) == ["refund"]
    assert max(row["tokens"] for row in result["explain"]) == 96


def test_skip_leaves_the_model_out_and_the_cache_unmarked(agent, questions):
    cached = agent.predict(TEXT, questions)
    before, recorder = copy.deepcopy(cached), Recorder()
    router = laya_mlx.Router({"english": "no/such/folder"}, on_predict_start=lambda ctx: ctx.skip([cached]))
    result = router.predict(TEXT, questions, min_confidence=1, hooks=recorder)
    assert result["answers"]["team"]["low_confidence"] and cached == before
    assert recorder.events == ["start", "end"] and router.loaded == []


def test_an_end_hook_replaces_the_results(runner, questions):
    def replace(ctx):
        ctx.results = [{"answers": {}}]

    assert runner.predict(TEXT, questions, on_predict_end=replace) == {"answers": {}}


@pytest.mark.parametrize("event", ["on_predict_start", "on_predict_end"])
def test_a_failing_hook_stops_the_call(runner, questions, event):
    def refuse(ctx):
        raise PermissionError("no")

    recorder = Recorder()
    with pytest.raises(PermissionError):
        runner.predict(TEXT, questions, hooks=recorder, **{event: refuse})
    assert recorder.events[-1] == "error" and isinstance(recorder.seen[-1][1].error, PermissionError)


def test_a_failed_call_fires_on_error_and_no_end(runner):
    recorder = Recorder()
    with pytest.raises(InputError):
        runner.predict(TEXT, {"q": {"type": "rank"}}, hooks=[recorder])
    assert recorder.events == ["start", "error"]


def test_installed_hooks_run_first_until_removed(runner, questions):
    recorder, order = Recorder(), []
    assert runner.add_hook(recorder) is runner
    runner.predict(TEXT, questions, on_predict_start=lambda ctx: order.append(recorder.events))
    assert order == [["start"]]
    assert runner.remove_hook(recorder) and not runner.remove_hook(recorder)
    runner.predict(TEXT, questions)
    assert recorder.events == ["start", "end"]


def test_every_kind_of_call_runs_the_hooks_once(runner, questions):
    recorder = Recorder()
    runner.add_hook(recorder)
    asyncio.run(runner.apredict(TEXT, questions))
    runner.predict_long(TEXT * 40, questions)
    runner.decide(TEXT, questions=questions)
    runner.rank(TEXT, ["one", "two"])
    runner.gate(TEXT, questions, {"refund": True})
    assert recorder.events == ["start", "end"] * 5
    assert len({ctx.run_id for _, ctx in recorder.seen}) == 5


def test_a_fallback_does_not_run_the_calls_hooks_again(checkpoint, runner, questions):
    mine, teachers = Recorder(), Recorder()
    student = laya_mlx.load(checkpoint, fallback=runner.add_hook(teachers), fallback_below=1.0)
    student.predict(TEXT, questions, hooks=mine)
    assert mine.events == teachers.events == ["start", "end"]


@pytest.mark.parametrize("hook", [print, BaseHook, object(), "audit"])
def test_what_is_not_a_hook_is_refused(agent, questions, hook):
    with pytest.raises(InputError, match="on_predict_start="):
        agent.predict(TEXT, questions, hooks=hook)


def test_an_async_hook_is_refused_since_it_would_never_run(agent, questions):
    async def refuse(ctx):
        raise PermissionError

    with pytest.raises(InputError, match="async"):
        agent.predict(TEXT, questions, on_predict_start=refuse)


@pytest.mark.parametrize("hook", [lambda ctx: ctx.skip([]), lambda ctx: ctx.states.append("more")])
def test_a_hook_cannot_break_one_result_for_each_state(runner, questions, hook):
    with pytest.raises(InputError, match="one for each state"):
        runner.predict(TEXT, questions, on_predict_start=hook)
