import asyncio
import json
import os
import sys
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import click

from laya_mlx.errors import needs_extra

from .. import command
from ..ollama import Chat

with needs_extra("mcp"):
    from mcp import Client, StdioServerParameters

    from . import file_server
    from .loop import QUESTIONS, Loop


def record(file: TextIO, event: str, **fields: Any) -> None:
    """One line in the trace, written at once, and a short form of it for the person watching."""
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    print(json.dumps({"time": time, "event": event, **fields}), file=file, flush=True)
    line = f"{event:<8}{json.dumps(fields, ensure_ascii=False)}"
    click.echo(line if len(line) <= 200 else f"{line[:200]}...", err=True)


async def run(loop: Loop, folder: Path) -> str | None:
    server = StdioServerParameters(
        command=sys.executable, args=["-m", file_server.__name__, str(folder)], cwd=Path(__file__).parents[2]
    )
    async with Client(server, read_timeout_seconds=120) as client:
        return await loop.run(client)


@click.command(cls=command.Demo)
@click.argument("goal")
@click.option(
    "--folder",
    required=True,
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="All that the tools may read.",
)
@click.option("--chat", required=True, metavar="NAME", help="The Ollama model that fills in arguments.")
@click.option("--trace", default="trace.jsonl", metavar="FILE", help="Every event is added to this file.")
@click.option("--max-steps", type=click.IntRange(1), default=6, help="Tool calls, at most.")
@command.model_flag
@command.risk_flag
@command.min_confidence_flag
@command.port_flag
@command.max_tokens_flag
def main(
    goal: str, folder: Path, chat: str, trace: str, model: str | None, port: int, max_tokens: int, **caps: Any
) -> None:
    """Work towards GOAL by reading a folder, and print the answer. Exits with 3 if the loop stops short.

    \b
    Example:
      python -m demos.tool_loop --chat smollm2:1.7b --folder docs "What does agents.md cover?"
    """
    file_server.visible_files(folder)  # so that an unusable folder is refused here, and not by the server
    writer = Chat(chat, port, max_tokens)
    writer.check()
    runner = command.load(model, "tool_loop", QUESTIONS, ["goal", "step"])
    private = partial(os.open, mode=0o600)  # a trace quotes the goal and the files
    with open(trace, "a", encoding="utf-8", opener=private) as file:
        answer = asyncio.run(run(Loop(goal, runner, writer, partial(record, file), **caps), folder))
    if answer is None:
        sys.exit(command.NOT_ANSWERED)
    click.echo(answer)


if __name__ == "__main__":
    main()
