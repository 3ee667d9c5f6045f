"""The `PreToolUse` protocol of coding agents: what to judge in a tool call, and what to reply."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..decisions.gate import Policy, worst
from ..errors import InputError
from ..text import escape_terminal, state_text, well_formed
from ..types import Result
from .shell import Parts

Reply = dict[str, Any]
_EVENT = "PreToolUse"
_SHELL_TOOLS = ("bash", "shell")
_COMMAND_KEYS = ("command", "cmd", "commands", "script", "argv")
# What an agent says about its call. It changes nothing that the call does, so it is never judged.
_COMMENTARY = ("description", "explanation", "justification")
_SHELL_SETTINGS = ("cwd", "workdir", "working_directory", "directory", "dir_path", "sandbox_permissions")
_QUOTED = 200  # characters of the deciding part, in a reply


@dataclass(frozen=True)
class ToolCall:
    states: list[str]  # the texts to judge; there is at least one
    doubts: list[str]  # why the call cannot pass, whatever the model says of those

    @classmethod
    def read(cls, payload: Any) -> "ToolCall":
        if not isinstance(payload, dict):
            raise InputError("a tool call must be a JSON object with tool_name and tool_input")
        if (event := payload.get("hook_event_name", _EVENT)) != _EVENT:
            raise InputError(f"this hook judges {_EVENT} events, not {event!r}")
        name, given = payload.get("tool_name"), payload.get("tool_input")
        if not isinstance(name, str) or not name.strip() or not isinstance(given, dict):
            raise InputError("a tool call needs a tool_name, which is text, and a tool_input, an object")
        state_text(given)  # refuses an input that is too long or too deeply nested
        parts = Parts()
        if name.lower() in _SHELL_TOOLS or any(key in given for key in _COMMAND_KEYS):
            _add_shell_call(parts, name, given)
        else:
            # An MCP tool defines its own arguments, and its `description` may be what it writes.
            _add_fields(parts, name, given if name.startswith("mcp__") else _without(given, _COMMENTARY))
        return cls(list(parts.texts), parts.doubts)

    def reply(self, policy: Policy, results: Sequence[Result], deny_only: bool = False) -> Reply:
        """The reply for the results of `states`. An empty one leaves the call to the host's own rules."""
        verdicts = [policy.judge(result, state) for result, state in zip(results, self.states, strict=True)]
        verdict = worst(verdicts)
        if verdict and not self.doubts:
            return {}
        if verdict:
            reason = f"the call cannot be judged, because {self.doubts[0]}"
        else:
            part = verdict.part or self.states[verdicts.index(verdict)]
            reason = f"{verdict.reason}, for: {escape_terminal(part[:_QUOTED])}"
        return _decision("deny" if deny_only or verdict.action == "escalate" else "ask", reason)


def refusal(cause: str) -> Reply:
    """The reply when the guard itself fails. A host would take an error for leave to run the call."""
    return _decision("deny", f"the call could not be checked: {cause}")


def _decision(decision: str, reason: str) -> Reply:
    return {
        "hookSpecificOutput": {
            "hookEventName": _EVENT,
            "permissionDecision": decision,
            "permissionDecisionReason": f"laya-mlx: {reason}",
        }
    }


def _add_shell_call(parts: Parts, name: str, given: dict[str, Any]) -> None:
    for key in _COMMAND_KEYS:
        if key in given:
            _add_command(parts, key, given[key], given.get("args") or [])
    if not parts.texts:
        raise InputError("the shell call has no command")
    # Numbers and flags set a time limit and the like, but other text may be run too.
    others = _without(given, (*_COMMAND_KEYS, "args", *_COMMENTARY, *_SHELL_SETTINGS))
    if texts := {key: value for key, value in others.items() if value and not isinstance(value, int | float)}:
        _add_fields(parts, name, texts)


def _add_command(parts: Parts, key: str, command: Any, args: Any) -> None:
    """A command is shell text or a list of words, and `args` are more words. `commands` lists shell texts."""
    listed = [command] if isinstance(command, str) else command
    if not all(
        isinstance(one, list) and all(isinstance(item, str) for item in one) for one in (listed, args)
    ):
        raise InputError(f"a shell call's {key} and args must be text or lists of text")
    if isinstance(command, str) or key == "commands":
        for script in listed:
            parts.add_script(well_formed(script))
            if script.strip() and not parts.texts:  # nothing but comments
                parts.add(well_formed(script))
    if args or isinstance(command, list) and key != "commands":
        parts.add_argv([well_formed(word) for word in listed + args])


def _add_fields(parts: Parts, name: str, fields: dict[str, Any]) -> None:
    """The whole call as "TOOL key=value ...", and each field so, since a long one can drown a short one."""
    pairs = [f"{key}={leaf}" for key, value in fields.items() for leaf in _leaves(value)]
    for text in (" ".join(pairs), *pairs):
        parts.add(well_formed(f"{name} {text}"))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (f"{key}={leaf}" for key, item in value.items() for leaf in _leaves(item))
    elif isinstance(value, list):
        yield from (leaf for item in value for leaf in _leaves(item))
    else:
        yield value if isinstance(value, str) else json.dumps(value)


def _without(fields: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in keys}
