"""The tools. Their docstrings and descriptions are all that a calling model knows of them."""

import time
from collections.abc import Mapping
from importlib.metadata import version
from typing import Annotated, Any, Literal

from pydantic import Field, SkipValidation, WithJsonSchema

from .. import __version__, engine, presets
from ..agent import Agent
from ..decisions.rank import RELEVANT
from ..errors import InputError
from ..options import Options
from ..questions import Questions, parse_questions
from ..router import Router
from ..text import state_text
from ..types import Result

# Declared as `str`, or the SDK would parse a text that looks like JSON and could lose part of it.
State = Annotated[
    str,
    SkipValidation,
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "object"}, {"type": "array", "items": {}}]}),
    Field(description="Text or JSON. A long one is read in full."),
]
Model = Annotated[
    str | None, Field(description="One of laya_status's `models`. Leave out to route by language.")
]
Lang = Annotated[str | None, Field(description="The text's language, such as 'de'. Leave out to detect it.")]
MinConfidence = Annotated[
    float | None, Field(strict=True, ge=0, le=1, description="Abstain from answers less likely than this.")
]
Risk = Annotated[
    Literal["low", "medium", "high"] | list[float],
    Field(description="Act from a probability of 0.7, 0.9 or 0.98; or give [act, review] thresholds."),
]
Reply = dict[str, Any]
TOOLS = ("predict", "gate", "preset", "decide", "rank", "status")
_SHORT = 2048  # characters that take less time to tokenise than to hand to a thread


class Tools:
    def __init__(self, runner: Agent | Router) -> None:
        self.runner = runner
        self.questions = runner.questions

    def offered(self) -> list[str]:
        """The tools that suit the model. One that learned its own questions can answer no others."""
        runner = self.runner
        if isinstance(runner, Router) or runner.spec.questions is None or runner.fallback:
            return list(TOOLS)

        def knows(questions: Questions) -> bool:
            return all(map(runner.spec.knows, parse_questions(questions)))

        suits = {
            "preset": any(knows(preset.questions()) for preset in presets.PRESETS.values()),
            "decide": False,
            "rank": knows({"rank": RELEVANT}),
        }
        return [tool for tool in TOOLS if suits.get(tool, True)]

    def instructions(self) -> str:
        about = "Laya answers closed questions about a text with probabilities, locally. It writes no text."
        if not self.questions:
            return about
        return (
            f"{about} This model learned its own questions ({', '.join(self.questions)}). Call laya_predict "
            "or laya_gate without `questions` to ask them; laya_status shows their wording."
        )

    async def predict(
        self,
        state: State,
        questions: dict[str, Any] | None = None,
        model: Model = None,
        lang: Lang = None,
        min_confidence: MinConfidence = None,
    ) -> Reply:
        """Answer closed questions about a state, with a probability for every option.

        `questions` maps ids of your choice to questions of three types:
        {"type": "choice", "instructions": "Which team?", "criteria": {"billing": "charges", "it": "faults"}}
        {"type": "score", "instructions": "How urgent?", "criteria": ["can wait", "today", "now"]}
        {"type": "noul", "instructions": "Is a refund asked for?"}, answered with the probability of yes.
        If laya_status lists `questions`, leave `questions` out to ask those.
        Do not trust an answer with `out_of_scope` (the state is unlike any that the model learned from)
        or `low_confidence` (the model abstains). To decide whether to go ahead, use laya_gate.
        """
        if (asked := self.questions if questions is None else questions) is None:
            raise InputError("this model has no questions of its own; give `questions`, or use laya_preset")
        start = time.perf_counter()
        # A Router may have to load a checkpoint first, which must not hold up the event loop.
        on_loop = isinstance(self.runner, Agent) and len(state_text(state)) < _SHORT
        options = Options.of(_keywords(model, lang, min_confidence))
        (result,) = await self.runner.arun([state], asked, options, on_loop)
        # The reference's `action.act_probability` says nothing about the answer, and reads as permission.
        answers = {key: _without(answer, "action") for key, answer in result["answers"].items()}
        return _timed(start, **{**result, "answers": answers})

    def gate(
        self,
        state: State,
        require: dict[str, Any],
        questions: dict[str, Any] | None = None,
        risk: Risk = "medium",
        model: Model = None,
        lang: Lang = None,
        min_confidence: MinConfidence = None,
    ) -> Reply:
        """Check a state before acting on it. Go ahead only if the reply's `action` is "act".

        On "review", ask a person first. On "escalate", stop. `part` quotes the line or field that decided.
        `require` maps question ids to the answer that allows acting, or to a list of them: true or false for
        a noul, a label for a choice, a level from 0 for a score. An example is {"destructive": false}.
        `questions` is as in laya_predict.
        """
        start = time.perf_counter()
        verdict = self.runner.gate(state, questions, require, risk, **_keywords(model, lang, min_confidence))
        return _timed(start, **verdict.as_json())

    async def preset(
        self,
        preset: str,
        state: State,
        model: Model = None,
        lang: Lang = None,
        min_confidence: MinConfidence = None,
    ) -> Reply:
        """Ask ready-made questions about a text. `preset` is one of:

        triage: a support request's intent, urgency and frustration.
        email: an email's department and urgency, and whether it is spam or phishing.
        guard: whether a prompt is a jailbreak, an injection, harmful or reveals secrets.
        moderation: whether a post is toxic, harassing, threatening or spam.
        router: a task's difficulty and domain, for choosing a language model.
        """
        chosen = presets.preset(preset)
        return await self.predict(chosen.state(state), chosen.questions(), model, lang, min_confidence)

    def decide(
        self,
        state: State,
        schema: dict[str, Any],
        model: Model = None,
        lang: Lang = None,
        min_confidence: MinConfidence = None,
    ) -> Reply:
        """Fill in a JSON Schema object from a state. A field is null in `values` if the model abstains.

        `low_confidence` lists the fields that it is unsure of, and `out_of_scope` those for which the state
        is unlike any that it learned from.
        Each property is an enum, an array of enum values, a boolean, an integer with `minimum` and `maximum`
        (10 values at most), a number with `minimum` 0 and `maximum` 1 (a probability), or an object of these.
        Put its question in `description`.
        """
        start = time.perf_counter()
        found = self.runner.decide(
            state, schema, return_details=True, **_keywords(model, lang, min_confidence)
        )
        unsure = [key for key, answer in found.answers.items() if answer.get("low_confidence")]
        return _timed(start, **_without(vars(found), "answers"), low_confidence=unsure)

    def rank(
        self,
        query: State,
        candidates: list[Any],
        question: dict[str, Any] | None = None,
        top_k: Annotated[int | None, Field(strict=True, ge=1)] = None,
        model: Model = None,
        lang: Lang = None,
    ) -> Reply:
        """Sort candidates, text or JSON, by how well each suits a query, best first. Each is read on its own.

        To rank by something else, give `question`: a noul or a score, as in laya_predict, that speaks of
        the `query` and the `candidate`.
        """
        start = time.perf_counter()
        ranked = self.runner.rank(query, candidates, question, top_k, **_keywords(model, lang))
        return _timed(start, ranked=[_without(one, "result") | _doubts(one["result"]) for one in ranked])

    def status(self) -> Reply:
        """Show the checkpoints on offer and loaded, and the model's own questions. Loads nothing."""
        runner = self.runner
        if isinstance(runner, Router):
            models, loaded = list(dict.fromkeys([*runner.models, *runner.loaded])), runner.loaded
            device = engine.choose(runner.agent_kwargs["device"], None)[0]
        else:
            models, loaded, device = [], [runner.name], runner.device
        return {
            "models": models,
            "loaded": loaded,
            "device": str(device),
            "questions": self.questions,
            "package_versions": {"laya-mlx": __version__, "mlx": version("mlx"), "mcp": version("mcp")},
        }


def _keywords(model: str | None, lang: str | None, min_confidence: float | None = None) -> dict[str, Any]:
    """A runner takes `model` only as the name of one of its checkpoints, never as a path or hub id."""
    return {"model": None if model == "auto" else model, "lang": lang, "min_confidence": min_confidence}


def _without(fields: Mapping[str, Any], name: str) -> Reply:
    return {key: value for key, value in fields.items() if key != name}


def _doubts(result: Result) -> Reply:
    """The marks on a result's answers that say not to trust them."""
    answers = result["answers"].values()
    return {
        mark: True for mark in ("out_of_scope", "low_confidence") if any(one.get(mark) for one in answers)
    }


def _timed(start: float, **fields: Any) -> Reply:
    return fields | {"latency_ms": round(1000 * (time.perf_counter() - start), 1)}
