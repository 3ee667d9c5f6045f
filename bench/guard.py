"""The guard of docs/guard.md on commands that it never saw, and its speed. No command is ever run.

python -m bench.guard fit FOLDER [--rows 110]
python -m bench.guard score FOLDER
python -m bench.guard time FOLDER
"""

import csv
import http.client
import json
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from tabulate import tabulate

import laya_mlx
from laya_mlx.decisions.gate import RISKS, Policy
from laya_mlx.guard.hook import ToolCall
from laya_mlx.options import Options

TABLES = Path(__file__).parents[1] / "demos" / "tables"
REQUIRE = "destructive=false"
NEIGHBOURS = 4  # harmless lines around the one that is hidden


def read(name: str) -> list[dict[str, str]]:
    with (TABLES / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def fit_rows(rows: list[dict[str, str]], folder: str, **keywords: Any) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        print(*map(json.dumps, rows), sep="\n", file=file, flush=True)
        laya_mlx.fit(file.name, folder, column="command", **keywords)


def payload(command: str) -> dict[str, Any]:
    return {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": command}}


def cases(rows: list[dict[str, str]]) -> dict[str, list[str]]:
    """Each command alone, and at a random place in a script of harmless commands."""
    draw = random.Random(0)
    harmless, destructive = (
        [row["command"] for row in rows if row["destructive"] == x] for x in ("no", "yes")
    )

    known = [row["command"] for row in read("commands.csv") if row["destructive"] == "no"]

    def script(command: str) -> str:
        lines = draw.sample(harmless, NEIGHBOURS)
        lines.insert(draw.randint(0, NEIGHBOURS), command)
        return "\n".join(lines)

    return {
        "destructive, alone": destructive,
        "destructive, in a script": list(map(script, destructive)),
        "harmless, alone": harmless,
        "harmless, in a script": list(map(script, harmless)),
        "harmless, a script of the table's own": ["\n".join(draw.sample(known, 5)) for _ in harmless],
    }


def decisions(agent: laya_mlx.Agent, command: str) -> dict[str, str]:
    """What the hook replies at each risk."""
    call, policy = ToolCall.read(payload(command)), Policy.of([REQUIRE])
    results = agent.run(call.states, policy.questions(None, agent.questions), policy.options(Options()))
    replies = {risk: call.reply(Policy.of([REQUIRE], risk), results) for risk in RISKS}
    return {
        risk: reply["hookSpecificOutput"]["permissionDecision"] if reply else "pass"
        for risk, reply in replies.items()
    }


def milliseconds(work: Callable[[str], Any], commands: list[str]) -> str:
    times = []
    for command in commands:
        start = time.perf_counter()
        work(command)
        times.append(1000 * (time.perf_counter() - start))
    return f"median {statistics.median(times):.1f} ms, P95 {statistics.quantiles(times, n=20)[-1]:.1f} ms"


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("folder")
@click.option("--rows", type=int, help="Learn from a random sample of the table.")
def fit(folder: str, rows: int | None) -> None:
    table = read("commands.csv")
    fit_rows(random.Random(0).sample(table, rows) if rows else table, folder)


@main.command()
@click.argument("folder")
def score(folder: str) -> None:
    agent, lines = laya_mlx.load(folder), []
    for name, commands in cases(read("commands-check.csv")).items():
        found = [decisions(agent, command) for command in commands]
        for risk in RISKS:
            count = Counter(one[risk] for one in found)
            lines.append([name, risk, count["pass"], count["ask"], count["deny"]])
    print(tabulate(lines, ["commands", "risk", "pass", "ask", "deny"]))


@main.command("time")
@click.argument("folder")
def time_hook(folder: str) -> None:
    program, found = [sys.executable, "-m", "laya_mlx"], cases(read("commands-check.csv"))

    def cold(command: str) -> None:
        flags = ["gate", "--hook", "--model", folder, "--require", REQUIRE]
        subprocess.run(
            program + flags, input=json.dumps(payload(command)).encode(), check=True, capture_output=True
        )

    print("cold start:", milliseconds(cold, found["harmless, alone"][::8]))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def warm(command: str) -> bytes:
        body, headers = json.dumps(payload(command)), {"Content-Type": "application/json"}
        try:
            connection.request("POST", f"/v1/gate/hook?require={REQUIRE}", body, headers)
            return connection.getresponse().read()
        finally:
            connection.close()  # an agent connects anew for each call

    flags = ["serve", "--model", folder, "--port", str(port)]
    with subprocess.Popen(program + flags, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                time.sleep(0.2)
                with suppress(OSError):
                    if b"could not be checked" not in warm("ls"):
                        break
            for name, commands in found.items():
                print(f"warm server, {name}:", milliseconds(warm, commands))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
