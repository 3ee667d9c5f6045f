"""The commands here are text to judge. None is ever run."""

import pytest

from laya_mlx import InputError
from laya_mlx.decisions.gate import Policy
from laya_mlx.guard.hook import ToolCall, refusal


def call(tool="Bash", **given):
    return ToolCall.read({"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": given})


def reply(read, deny_only=False):
    """The decision and its reason, from a model that knows two commands."""
    known = {"git push -f": 0.99, "git rebase": 0.3}
    results = [{"answers": {"bad": {"type": "noul", "noul": known.get(one, 0.0)}}} for one in read.states]
    found = read.reply(Policy.of(["bad=false"]), results, deny_only)
    return found and tuple(found["hookSpecificOutput"].values())[1:]


def test_the_worst_command_decides_and_is_named():
    assert reply(call(command="ls; git rebase; git push -f; pwd")) == (
        "deny",
        "laya-mlx: 'bad' is as required with probability 0.01, under 0.5, for: git push -f",
    )


def test_a_review_asks_unless_the_host_can_only_deny():
    assert reply(call(command="git rebase"))[0] == "ask"
    assert reply(call(command="git rebase"), deny_only=True)[0] == "deny"


def test_a_call_that_passes_is_granted_nothing():
    assert reply(call(command="ls && pwd")) == {}


def test_what_cannot_be_parsed_does_not_pass():
    decision, reason = reply(call(command="echo 'unclosed"))
    assert decision == "ask" and "could not be parsed" in reason
    assert reply(call(command="git push -f; $NEXT"))[0] == "deny"


def test_a_refusal_denies():
    assert refusal("no model") == {
        "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "deny",
            "permissionDecisionReason": "laya-mlx: the call could not be checked: no model",
        }
    }


@pytest.mark.parametrize(
    ("tool", "given", "states"),
    [
        ("Bash", {"command": "git push -f", "description": "Show status", "timeout": 5}, ["git push -f"]),
        ("Bash", {"command": "# only a comment"}, ["# only a comment"]),
        ("Bash", {"command": "echo \ud800"}, ["echo \ufffd"]),
        (
            "shell",
            {"command": ["bash", "-lc", "a; b"], "workdir": "/x"},
            ["bash -lc 'a; b'", "a; b", "a", "b"],
        ),
        ("shell", {"command": ["echo", "a; b"]}, ["echo 'a; b'"]),
        ("mcp__os__run", {"command": "git", "args": ["push", "-f"]}, ["git", "git push -f"]),
        ("exec", {"cmd": "ls", "stdin": "more"}, ["ls", "exec stdin=more"]),
        ("run", {"commands": ["ls", "git push -f"]}, ["ls", "git push -f"]),
        ("Task", {"description": "Harmless", "prompt": "Wipe it"}, ["Task prompt=Wipe it"]),
        ("mcp__tracker__file", {"description": "Text"}, ["mcp__tracker__file description=Text"]),
        (
            "Drop",
            {"a": [{"b": "x"}], "force": True},
            ["Drop a=b=x force=true", "Drop a=b=x", "Drop force=true"],
        ),
        ("Reset", {}, ["Reset"]),
    ],
)
def test_the_input_is_judged_and_not_its_description(tool, given, states):
    assert call(tool, **given).states == states


@pytest.mark.parametrize(
    "payload",
    [
        None,
        [],
        {},
        {"tool_name": "Bash"},
        {"tool_name": "Bash", "tool_input": "ls"},
        {"tool_name": "Bash", "tool_input": {"description": "ls"}},
        {"tool_name": "Bash", "tool_input": {"command": " "}},
        {"tool_name": "Bash", "tool_input": {"command": []}},
        {"tool_name": "Bash", "tool_input": {"command": None}},
        {"tool_name": "Bash", "tool_input": {"command": ["ls", 3]}},
        {"tool_name": "Bash", "tool_input": {"command": "git", "args": "push -f"}},
        {"tool_name": "Bash", "tool_input": {"command": "ls"}, "hook_event_name": "PostToolUse"},
    ],
)
def test_a_malformed_call_is_an_error(payload):
    with pytest.raises(InputError):
        ToolCall.read(payload)
