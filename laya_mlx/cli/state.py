"""The ways to give one state on the command line."""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

import click

from ..errors import InputError, TooLongError
from ..files import MAX_BYTES, decode, parse_json, read_json
from ..text import state_text

_STDIN = "standard input"


def state_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add TEXT, --state and --state-file to a command, which passes them to `read_state`."""
    for flag in (
        click.option("--state-file", metavar="FILE", help="A JSON state; - reads it from standard input."),
        click.option("--state", metavar="TEXT", help="The text, if not given as the argument or piped in."),
        click.argument("text", required=False),
    ):
        command = flag(command)
    return command


def state_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the same flags to a command that always needs a state, and receives it as `state`."""

    @state_options
    @functools.wraps(command)
    def gathered(text: str | None, state: str | None, state_file: str | None, **given: Any) -> None:
        command(state=read_state(text, state, state_file), **given)

    return gathered


def read_state(text: str | None, state: str | None, state_file: str | None) -> Any:
    typed = [one for one in (text, state) if one is not None]
    if len(typed) + (state_file is not None) > 1:
        raise click.UsageError("give only one of TEXT, --state and --state-file")
    if state_file is not None:
        found = _json(state_file)
    else:
        found = typed[0] if typed and text != "-" else re.sub("\r\n?", "\n", _piped()).rstrip()
    if not state_text(found).strip():
        raise click.UsageError("the text is empty")
    return found


def piped_json() -> Any:
    return parse_json(_piped(), _STDIN)


def _json(path: str) -> Any:
    try:
        return piped_json() if path == "-" else read_json(path)
    except InputError as error:
        if path.lower().endswith((".txt", ".md", ".eml")):
            raise InputError(f"{error}. --state-file takes JSON; for plain text, use < {path}") from None
        raise


def _piped() -> str:
    if sys.stdin.isatty():
        raise click.UsageError("give a text, or --state-file FILE, or pipe a text in")
    if len(data := sys.stdin.buffer.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise TooLongError(f"{_STDIN} is over the limit of {MAX_BYTES >> 20} MiB")
    return decode(data, _STDIN)
