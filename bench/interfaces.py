"""A model's own questions through each interface, on a short text, a long one and a file."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import click
from mcp import Client

import laya_mlx
from laya_mlx.mcp import DecisionServer
from parity.report import describe, machine, plain_errors, table

from .remembering import shuffled_states
from .serve import server

PROGRAM = [sys.executable, "-m", "laya_mlx"]
LONG = 50  # texts in a long state
Ask = Callable[[Any], object]


def command(*words: object) -> None:
    subprocess.run([*PROGRAM, *map(str, words)], check=True, capture_output=True)


@contextmanager
def interfaces(model: str) -> Iterator[dict[str, Ask]]:
    """For each, a function that asks about one state. HTTP and MCP keep their connections."""
    agent = laya_mlx.load(model)
    questions = agent.questions or {}
    with server([*PROGRAM, "serve", "--model", model]) as port, asyncio.Runner() as loop:
        http = HTTPConnection("127.0.0.1", port)

        def post(state: Any) -> None:
            http.request("POST", "/v1/systemone", json.dumps({"state": state}))
            reply = http.getresponse()
            assert reply.read() and reply.status == 200

        states: asyncio.Queue[Any] = asyncio.Queue()
        replies: asyncio.Queue[Any] = asyncio.Queue()

        async def mcp_session() -> None:
            async with Client(DecisionServer(agent)) as client:
                while True:
                    await replies.put(await client.call_tool("laya_predict", {"state": await states.get()}))

        def call_tool(state: Any) -> None:
            states.put_nowait(state)
            assert not loop.run(replies.get()).is_error

        session = loop.get_loop().create_task(mcp_session())
        yield {
            "Python": lambda state: agent.predict(state, questions),
            "asyncio": lambda state: loop.run(agent.apredict(state, questions)),
            "HTTP": post,
            "MCP": call_tool,
            "the command, started anew": lambda state: command("predict", state, "--model", model),
        }
        session.cancel()


def median_ms(ask: Ask, states: Iterator[Any]) -> str:
    """Over two seconds of calls, after one to warm up."""
    ask(next(states))
    times: list[float] = []
    while sum(times) < 2:
        state, started = next(states), time.perf_counter()
        ask(state)
        times.append(time.perf_counter() - started)
    return f"{1000 * median(times):,.2f}"


def rows_a_second(model: str, texts: list[Any]) -> Iterator[list[str]]:
    agent = laya_mlx.load(model)
    with tempfile.TemporaryDirectory() as work:
        (file := Path(work, "in.jsonl")).write_text(
            "".join(json.dumps({"text": one}) + "\n" for one in texts)
        )
        ways: dict[str, Callable[[], object]] = {
            "predict_batch": lambda: agent.predict_batch(texts, agent.questions or {}),
            "label_file": lambda: laya_mlx.label_file(agent, file, Path(work, "1.csv")),
            "laya-mlx label": lambda: command("label", file, "-m", model, "-o", Path(work, "2.csv")),
        }
        for name, way in ways.items():
            started = time.perf_counter()
            way()
            yield [name, f"{len(texts) / (time.perf_counter() - started):,.0f}"]


@click.command()
@click.argument("texts", type=click.Path(exists=True, dir_okay=False))
@click.option("--model", "-m", default="starter", show_default=True, help="A fitted model or a student.")
def main(texts: str, model: str) -> None:
    """TEXTS is a table with a text column, which the model did not learn from."""
    with plain_errors(), interfaces(model) as ways:
        states = shuffled_states(texts)
        long = [" ".join(islice(cycle(states), at, at + LONG)) for at in range(0, len(states), LONG)]
        lines = [
            [name, *(median_ms(ask, cycle(own)) for own in (states, long))] for name, ask in ways.items()
        ]
        click.echo(table(["through", "one text, median ms", f"{LONG} texts as one state"], lines) + "\n")
        click.echo(
            table([f"{len(states):,} rows through", "rows a second"], list(rows_a_second(model, states)))
        )
    click.echo(f"\n{describe(machine())}")


if __name__ == "__main__":
    main()
