import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypedDict

import pytest
from langchain_core.decisions import Box, Choice, Noul, NoulCriteria, Score
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.graph import END, START, MessagesState, StateGraph
from langsmith import tracing_context

import laya_mlx
from laya_mlx.langchain import LayaDecisionModel
from laya_mlx.runner import Runner
from tests.support import tiny

TEXT = "My card was charged twice for one order and I want my money back."
TYPED = {
    "team": Choice(**tiny.QUESTIONS["team"]),
    "urgency": Score(**tiny.QUESTIONS["urgency"]),
    "refund": Noul(**tiny.QUESTIONS["refund"], criteria=NoulCriteria()),
}
ASK = {"state": TEXT, "questions": TYPED}


@pytest.fixture(autouse=True)
def tracing_off():
    with tracing_context(enabled=False):
        yield


@pytest.fixture
def model(agent):
    return LayaDecisionModel(runner=agent)


def test_answers_are_the_librarys_with_jevs_confidence(checkpoint, questions):
    response = LayaDecisionModel(model=str(checkpoint)).invoke(ASK)
    result = laya_mlx.load(checkpoint).predict(TEXT, questions)
    team, urgency, refund = result["answers"].values()
    assert response.choices["team"].choice == team["choice"]
    shares = response.choices["team"].probabilities  # one last digit may move, so that they sum to 1
    assert shares == pytest.approx(team["probabilities"], abs=1.01e-4)
    assert sum(shares.values()) == pytest.approx(1, abs=1e-6)
    assert response.choices["team"].confidence == laya_mlx.jev_confidence(team) != team["confidence"]
    assert response.scores["urgency"].score == urgency["score"]
    assert response.scores["urgency"].legend == {0: "low", 1: "today", 2: "now"}
    assert response.nouls["refund"].noul == refund["noul"]
    assert response.usage["total_tokens"] == result["usage"]["input_tokens"]
    assert response.model == str(checkpoint)


def test_plain_questions_and_async_calls_give_the_same_response(model, questions):
    expected = model.invoke(ASK)
    assert model.invoke({"state": TEXT, "questions": questions}) == expected
    assert asyncio.run(model.ainvoke(ASK)) == expected


def test_abstentions_are_listed(agent, model):
    strict = LayaDecisionModel(runner=agent, min_confidence=1)
    assert strict.invoke(ASK).low_confidence == asyncio.run(strict.ainvoke(ASK)).low_confidence == list(TYPED)
    assert model.invoke(ASK).low_confidence == []


def test_a_router_is_the_default_and_the_response_names_its_choice(checkpoint, monkeypatch):
    monkeypatch.setattr("laya_mlx.checkpoint.ranker.locate", lambda *_: checkpoint)
    model = LayaDecisionModel()
    assert model.invoke({"state": [HumanMessage(TEXT)], "questions": TYPED}).model == "english"
    assert (
        model.invoke({"state": [HumanMessage("Где моя посылка?")], "questions": TYPED}).model
        == "multilingual"
    )


def test_a_waiting_async_call_holds_no_thread(agent):
    class Together(Runner):
        """Answers nobody until three calls are waiting."""

        arrivals, everyone = threading.Semaphore(2), Future()

        def _answer(self, states, questions, options):
            if not self.arrivals.acquire(blocking=False):
                self.everyone.set_result(None)
            yield self.everyone
            return (yield from agent.steps(states, questions, options))

    async def three_calls_on_one_thread():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        return await LayaDecisionModel(runner=Together()).abatch([ASK] * 3)

    assert [set(found.answers) for found in asyncio.run(three_calls_on_one_thread())] == [set(TYPED)] * 3


def test_messages_at_any_depth_become_text_with_their_tool_calls(checkpoint):
    seen = []
    agent = laya_mlx.load(checkpoint, on_predict_start=lambda ctx: seen.extend(ctx.states))
    call = {"type": "tool_call", "id": "1", "name": "refund", "args": {"amount": 40}}
    messages = (
        HumanMessage([{"type": "text", "text": "Grüße"}, "again"]),
        AIMessage("", tool_calls=[call]),
        ToolMessage("done", tool_call_id="1", name="refund"),
    )
    LayaDecisionModel(runner=agent).invoke({"state": {"case": {"chat": messages}}, "questions": TYPED})
    assert seen[0]["case"]["chat"] == [
        {"role": "human", "content": "Grüße\nagain"},
        {"role": "ai", "content": [call]},
        {"role": "tool", "name": "refund", "content": "done"},
    ]


def test_what_laya_cannot_read_is_refused(model):
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    inline = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    cycle = []
    cycle.append(cycle)
    for state, questions, cause in [
        ({"photo": image}, TYPED, "text only"),
        (HumanMessage(["Is this safe?", inline]), TYPED, "text only"),
        (TEXT, {"same": Noul(instructions=["Is it this?", image])}, "text only"),
        (TEXT, {"where": Box(instructions="the logo")}, "question 'where': unknown type 'box'"),
        (cycle, TYPED, "contains itself"),
    ]:
        with pytest.raises(laya_mlx.InputError, match=cause):
            model.invoke({"state": state, "questions": questions})


def test_settings_that_would_be_ignored_are_refused(agent):
    with pytest.raises(laya_mlx.InputError, match="not both"):
        LayaDecisionModel(model="english", runner=agent)
    with pytest.raises(ValueError, match="base_url"):
        LayaDecisionModel(runner=agent, base_url="http://127.0.0.1:8000")


def test_a_langgraph_conditional_edge_follows_the_answer(agent, model, questions):
    class Ticket(MessagesState):
        least: float

    class Handled(TypedDict):
        by: str

    def route(found):
        team = found["response"].choices["team"]
        return team.choice if team.confidence >= found["ticket"]["least"] else "person"

    def ask(ticket):
        return {"state": ticket["messages"], "questions": TYPED}

    teams = [*TYPED["team"].criteria, "person"]
    graph = StateGraph(Ticket, output_schema=Handled)
    for team in teams:
        graph.add_node(team, lambda _, *, team=team: {"by": team}).add_edge(team, END)
    edge = {"response": ask | model, "ticket": lambda ticket: ticket} | RunnableLambda(route)
    app = graph.add_conditional_edges(START, edge, teams).compile()

    chosen = agent.predict([{"role": "human", "content": TEXT}], questions)["answers"]["team"]["choice"]
    for least, by in [(0.0, chosen), (1.0, "person")]:
        ticket = {"messages": [HumanMessage(TEXT)], "least": least}
        assert app.invoke(ticket) == asyncio.run(app.ainvoke(ticket)) == {"by": by}
