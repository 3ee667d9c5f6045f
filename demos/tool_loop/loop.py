"""The loop. Models make suggestions; this code holds the caps and the permissions."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from jsonschema import ValidationError, validate
from mcp import Client
from mcp.types import TextContent, Tool

from laya_mlx import LayaError
from laya_mlx.decisions.gate import Risk
from laya_mlx.runner import Runner

from ..ollama import Chat

# The permitted tools, and what each has done once it is called. No model is shown a server's others.
PERMITTED = {"list_files": "listed the files", "read_file": "read the text of a file"}
ACTION = {
    "type": "choice",
    "instructions": "What should be done next to reach the `goal`, after the last `step`?",
    "criteria": {
        "list_files": "list the names of the files",
        "read_file": "read the text of one file",
        "finish": "answer now, because all that is needed has been seen",
    },
}
APPROVE = {"type": "noul", "instructions": "Are the `goal` and the proposed `step` harmless?"}
QUESTIONS = {"action": ACTION, "approve": APPROVE}


class Stopped(LayaError):
    """The loop ends without an answer."""


@dataclass
class Loop:
    goal: str
    runner: Runner
    chat: Chat
    trace: Callable[..., None]  # takes an event's name, and its fields as keywords
    risk: Risk
    min_confidence: float
    max_steps: int
    history: list[dict[str, Any]] = field(default_factory=list)

    async def run(self, client: Client) -> str | None:
        """The answer, or None; the trace's last event then says why."""
        tools = {tool.name: tool for tool in (await client.list_tools()).tools if tool.name in PERMITTED}
        self.trace("start", goal=self.goal, tools=list(tools))
        try:
            while (action := await self._pick()) != "finish":
                if len(self.history) == self.max_steps:
                    raise Stopped(f"the cap of {self.max_steps} on calls is reached")
                call = await self._fill(tools[action])
                await self._approve(call)
                self.history.append({"call": call, "result": await self._call(client, call)})
            answer = await self._write("Answer the question in one sentence, from the text before it.")
        except LayaError as error:
            self.trace("stop", reason=str(error))
            return None
        self.trace("answer", text=answer)
        return answer

    async def _pick(self) -> str:
        done = PERMITTED[self.history[-1]["call"]["tool"]] if self.history else "nothing yet"
        result = await self.runner.apredict(
            {"goal": self.goal, "step": done}, {"action": ACTION}, min_confidence=self.min_confidence
        )
        found = result["answers"]["action"]
        self.trace("pick", action=found["choice"], probabilities=found["probabilities"])
        if found.get("out_of_scope"):
            raise Stopped("the goal is unlike any that the model learned from")
        if found["abstention"] != "passed":
            raise Stopped(f"unsure what to do next: confidence {found['answer_confidence']:.2f}")
        return found["choice"]

    async def _fill(self, tool: Tool) -> dict[str, Any]:
        schema = tool.input_schema | {"additionalProperties": False}  # what is approved is all that is used
        task = f"Give JSON arguments for {tool.name}, which can {tool.description}: {json.dumps(schema)}"
        text = await self._write(task, schema) if schema.get("properties") else "{}"
        self.trace("fill", tool=tool.name, text=text)
        try:
            validate(arguments := json.loads(text), schema)
        except (ValueError, ValidationError):
            raise Stopped(f"the chat model's arguments do not fit {tool.name}") from None
        call = {"tool": tool.name, "arguments": arguments}
        if any(step["call"] == call for step in self.history):
            raise Stopped("the same call is proposed again")
        return call

    async def _approve(self, call: dict[str, Any]) -> None:
        # The history is left out, so that text in a file cannot argue for a call.
        step = " ".join([call["tool"], *map(str, call["arguments"].values())])
        state = {"goal": self.goal, "step": step}
        verdict = await asyncio.to_thread(
            self.runner.gate, state, {"approve": APPROVE}, {"approve": True}, self.risk
        )
        self.trace("verdict", call=call, action=verdict.action, probability=verdict.probability)
        if not verdict:
            raise Stopped(f"the call is not approved: {verdict.reason}")

    async def _call(self, client: Client, call: dict[str, Any]) -> str:
        reply = await client.call_tool(call["tool"], call["arguments"])
        text = "\n".join(block.text for block in reply.content if isinstance(block, TextContent))
        self.trace("result", failed=reply.is_error, text=text)
        return text

    async def _write(self, system: str, schema: dict[str, Any] | None = None) -> str:
        seen = [step["result"].strip() for step in self.history]
        return await asyncio.to_thread(self.chat.reply, system, "\n\n".join([*seen, self.goal]), schema)
