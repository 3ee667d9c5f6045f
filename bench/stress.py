"""Stress that takes too long for the test suite: many threads, many exits, kills, and the stated limits."""

import random
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import mlx.core as mx

import laya_mlx
from demos.recipes.data import write
from laya_mlx.questions import MAX_OPTIONS, MAX_QUESTIONS
from laya_mlx.text import MAX_CHARACTERS, MAX_DEPTH
from parity.report import describe, machine, table

from .workloads import prose

_LAYA = [sys.executable, "-m", "laya_mlx"]


def _peak_mib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def threads(agent: laya_mlx.Agent, calls: int) -> None:
    """Mixed calls from 32 threads: short, long, batched, many-option and bad."""
    own = agent.questions or {}

    def call(number: int) -> None:
        rng = random.Random(number)
        key = "intent" if number % 50 == 0 else rng.choice(list(own)[1:])
        state, asked = prose(40 if number % 200 == 1 else 1, rng), {key: own[key]}
        if number % 97 == 0:
            try:
                agent.predict(state, {key: {"type": "rank"}})
            except laya_mlx.InputError:
                return
            raise AssertionError("a bad question was answered")
        results = (
            agent.predict_batch([state, {"note": state}], asked)
            if number % 20 == 2
            else [agent.predict(state, asked)]
        )
        assert all(0 < result["answers"][key]["answer_confidence"] <= 1 for result in results)

    rows, step = [], calls // 5
    with ThreadPoolExecutor(32) as pool:
        for done in range(step, calls + 1, step):
            for start in range(done - step, done, 1000):
                list(pool.map(call, range(start, min(start + 1000, done))))
            held = (mx.get_active_memory() + mx.get_cache_memory()) >> 20
            rows.append([f"{done:,}", _peak_mib(), held, threading.active_count()])
    click.echo(table(["calls", "process peak MiB", "MLX MiB", "threads"], rows))


def exits(count: int) -> None:
    code = (
        "import laya_mlx, concurrent.futures as f; a = laya_mlx.load('starter');"
        "ask = lambda n: a.predict_batch([f'card {n} {m}' for m in range(4)], a.questions);"
        "f.ThreadPoolExecutor(4).map(ask, range(8))"
    )
    runs = [
        subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60) for _ in range(count)
    ]
    click.echo(f"clean exits: {sum(not run.returncode and not run.stderr for run in runs)} of {count}")


def kills(agent: laya_mlx.Agent, work: Path) -> None:
    """Kill a command later and later until it finishes. Its output must be absent until it is whole."""
    rng, asked = random.Random(0), {"refund": (agent.questions or {})["refund"]}
    rows = write(work / "rows.jsonl", [{"text": prose(2, rng), "refund": n % 2 == 0} for n in range(400)])
    commands: dict[str, list[object]] = {
        "convert": ["--dtype", "float32"],
        "train": [rows, "-q", write(work / "questions.json", asked), "--keep-weak"],
    }
    for name, words in commands.items():
        output, delay, killed = work / name, 0.1, 0
        while not output.exists():
            with subprocess.Popen(
                [*_LAYA, name, *map(str, words), "-m", "starter", "-o", output],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            ) as child:
                time.sleep(delay := delay * 1.1)
                child.kill()
            assert child.returncode in (0, -signal.SIGKILL), f"{name} failed after a kill"
            killed += bool(child.returncode)
        assert laya_mlx.load(output).predict("my refund", asked)["answers"]
        click.echo(f"{name}: whole after {killed} kills")


def limits(agent: laya_mlx.Agent) -> None:
    noul = (agent.questions or {})["refund"]

    def nested(depth: int) -> Any:
        return [nested(depth - 1)] if depth else "refund"

    many = {"q": {"type": "choice", "instructions": "Which?", "criteria": list(range(MAX_OPTIONS + 1))}}
    text = prose(MAX_CHARACTERS // 25, random.Random(0))
    cases: dict[str, tuple[Any, Any]] = {
        "state at the limit": (text[:MAX_CHARACTERS], {"q": noul}),
        "state past it": (text[: MAX_CHARACTERS + 1], {"q": noul}),
        "nesting at the limit": (nested(MAX_DEPTH), {"q": noul}),
        "nesting past it": (nested(MAX_DEPTH + 1), {"q": noul}),
        "questions at the limit": ("refund", dict.fromkeys(range(MAX_QUESTIONS), noul)),
        "questions past it": ("refund", dict.fromkeys(range(MAX_QUESTIONS + 1), noul)),
        "options past the limit": ("refund", many),
        "tokens past the limit": (text[:MAX_CHARACTERS], dict.fromkeys(range(100), noul)),
    }
    rows = []
    for name, (state, asked) in cases.items():
        started = time.perf_counter()
        try:
            outcome = f"{len(agent.predict(state, asked)['answers']):,} answered"
        except laya_mlx.TooLongError:
            outcome = "refused"
        rows.append([name, outcome, f"{time.perf_counter() - started:.2f}", _peak_mib()])
    click.echo(table(["input", "outcome", "seconds", "process peak MiB"], rows))


@click.command(context_settings={"show_default": True})
@click.option("--calls", default=100_000, type=click.IntRange(5))
@click.option("--exits", "count", default=50, type=click.IntRange(1))
def main(calls: int, count: int) -> None:
    """Stress the runtime, on the starter."""
    agent = laya_mlx.load("starter")
    threads(agent, calls)
    exits(count)
    with tempfile.TemporaryDirectory() as work:
        kills(agent, Path(work))
    limits(agent)
    click.echo(describe(machine()))


if __name__ == "__main__":
    main()
