"""Time every feature through the interfaces that users call, at a usual size and at ten times that."""

import asyncio
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import click
from mcp import Client

import laya_mlx
from laya_mlx.data.labelled import read_examples
from laya_mlx.engine.model_runner import ModelRunner
from laya_mlx.labelling.label import label_file
from laya_mlx.langchain import LayaDecisionModel
from laya_mlx.log import DecisionLog
from laya_mlx.mcp import DecisionServer
from laya_mlx.training.train.train import train
from laya_mlx.training.train.trainer import Trainer
from parity.report import describe, machine, plain_errors, table
from parity.stand_ins import find

from .serve import server
from .workloads import prose, questions

Job = Callable[[], object]


class ModelClock:
    """Adds up the time in forward passes, training steps and validation."""

    def __init__(self) -> None:
        self.seconds = 0.0
        for owner, name in ((ModelRunner, "__call__"), (Trainer, "step"), (Trainer, "logits")):
            setattr(owner, name, self._timed(getattr(owner, name)))

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            started = time.perf_counter()
            result = function(*arguments)
            self.seconds += time.perf_counter() - started
            return result

        return timed

    def measure(self, job: Job) -> tuple[float, float]:
        """The median run's seconds in all and in the model. A job that takes under a second is repeated."""
        runs: list[tuple[float, float]] = []
        while sum(wall for wall, _ in runs) < 1 and len(runs) < 25:
            self.seconds, started = 0.0, time.perf_counter()
            job()
            runs.append((time.perf_counter() - started, self.seconds))
        return sorted(runs)[(len(runs) - 1) // 2]


class Features:
    """Each method takes the scale, 1 or 10, and gives one job for each interface."""

    def __init__(self, folder: Path, work: Path, port: int, loop: asyncio.Runner) -> None:
        self.folder, self.work, self.loop = folder, work, loop
        self.agent, self.rng = laya_mlx.load(folder), random.Random(7)
        self.port, self.mcp = port, DecisionServer(self.agent)
        own = self.agent.questions
        self.one = {key: spec for key, spec in (own or questions(2)).items() if spec["type"] == "noul"}
        self.one = dict(list(self.one.items())[:1])
        self.rows = 300 if own else 16

    def _doors(self, state: str, asked: dict[str, Any]) -> dict[str, Job]:
        body, file = {"state": state, "questions": asked}, self._file("questions.json", [asked])
        chain = LayaDecisionModel(runner=self.agent)

        def post() -> None:
            http = HTTPConnection("127.0.0.1", self.port)
            http.request("POST", "/v1/systemone", json.dumps(body), {"Content-Type": "application/json"})
            reply = http.getresponse()
            assert reply.status == 200, reply.read()
            reply.read()

        return {
            "Python": lambda: self.agent.predict(state, asked),
            "async": lambda: self.loop.run(self.agent.apredict(state, asked)),
            "HTTP": post,
            "MCP": lambda: self._tool("laya_predict", body),
            "LangChain": lambda: chain.invoke(body),  # type: ignore[arg-type]
            "command": lambda: self._command("predict", state, "-q", file),
        }

    def _tool(self, name: str, arguments: dict[str, Any]) -> None:
        async def call() -> Any:
            async with Client(self.mcp) as client:
                return await client.call_tool(name, arguments)

        reply = self.loop.run(call())
        assert not reply.is_error, reply.content

    def _command(self, *words: object, model: bool = True) -> None:
        given = [*words, "-m", self.folder] if model else words
        subprocess.run([sys.executable, "-m", "laya_mlx", *map(str, given)], check=True, capture_output=True)

    def _file(self, name: str, lines: list[Any]) -> Path:
        (self.work / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
        return self.work / name

    def _table(self, count: int) -> tuple[Path, Path]:
        texts = [prose(2, self.rng) for _ in range(count)]
        rows = [{"text": text, **dict.fromkeys(self.one, "lost" in text or "late" in text)} for text in texts]
        return self._file("rows.jsonl", rows), self._file("questions.json", [self.one])

    def _fresh(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(dir=self.work)) / name

    def predict(self, scale: int) -> dict[str, Job]:
        return self._doors(prose(2 * scale, self.rng), self.one)

    def long_state(self, scale: int) -> dict[str, Job]:
        return self._doors(prose(120 * scale, self.rng), self.one)

    def many_options(self, scale: int) -> dict[str, Job]:
        """A student has only its own choice, so there the scale is in copies of it."""
        choice = {
            "type": "choice",
            "instructions": "Which desk?",
            "criteria": [f"desk {n}" for n in range(25 * scale)],
        }
        asked = {"q": choice}
        if own := [spec for spec in (self.agent.questions or {}).values() if spec["type"] == "choice"]:
            labels = own[0]["criteria"]
            asked = {f"q{n}": own[0] | {"criteria": labels[n:] + labels[:n]} for n in range(scale)}
        return self._doors(prose(2, self.rng), asked)

    def route(self, scale: int) -> dict[str, Job]:
        router, state = laya_mlx.Router(), prose(2 * scale, self.rng)
        return {
            "Python": lambda: router.route(state),
            "command": lambda: self._command("route", state, model=False),
        }

    def rank(self, scale: int) -> dict[str, Job]:
        given: dict[str, Any] = {
            "query": "a late order",
            "candidates": [prose(1, self.rng) for _ in range(8 * scale)],
        }
        jobs: dict[str, Job] = {
            "Python": lambda: self.agent.rank(**given),
            "MCP": lambda: self._tool("laya_rank", given),
        }
        return {} if self.agent.questions else jobs

    def decide(self, scale: int) -> dict[str, Job]:
        fields = {
            f"flag_{n}": {"type": "boolean", "description": f"Is order {n} late?"} for n in range(3 * scale)
        }
        given: dict[str, Any] = {
            "state": prose(2, self.rng),
            "schema": {"type": "object", "properties": fields},
        }
        jobs: dict[str, Job] = {
            "Python": lambda: self.agent.decide(**given),
            "MCP": lambda: self._tool("laya_decide", given),
        }
        return {} if self.agent.questions else jobs

    def label(self, scale: int) -> dict[str, Job]:
        rows, asked = self._table(self.rows * scale)
        states = [example.state for example in read_examples(rows, [], None, False)]
        return {
            "Python": lambda: label_file(self.agent, rows, self._fresh("out.csv"), self.one),
            "predict_batch, for comparison": lambda: self.agent.predict_batch(states, self.one),
            "command": lambda: self._command("label", rows, "-q", asked, "-o", self._fresh("out.csv")),
        }

    def eval(self, scale: int) -> dict[str, Job]:
        rows, asked = self._table(self.rows * scale // 2)
        return {
            "Python": lambda: laya_mlx.evaluate(self.agent, rows, self.one, robustness_rows=200),
            "command": lambda: self._command("eval", rows, "-q", asked),
        }

    def agreement(self, scale: int) -> dict[str, Job]:
        """A stand-in's answers cannot be learned, so this and the next two are timed beside a student."""
        rows, asked = self._table(4 * self.rows * scale)
        flags = ("-q", asked, "--agreement", 0.95)
        jobs: dict[str, Job] = {
            "Python": lambda: label_file(self.agent, rows, self._fresh("out.csv"), self.one, agreement=0.95),
            "command": lambda: self._command("label", rows, *flags, "-o", self._fresh("out.csv")),
        }
        return jobs if self.agent.questions else {}

    def fit(self, scale: int) -> dict[str, Job]:
        rows, _ = self._table(self.rows * scale)
        jobs: dict[str, Job] = {
            "Python": lambda: laya_mlx.fit(rows, self._fresh("out")),
            "command": lambda: self._command("fit", rows, "-o", self._fresh("out"), model=False),
        }
        return jobs if self.agent.questions else {}

    def distill(self, scale: int) -> dict[str, Job]:
        rows, _ = self._table(self.rows * scale)
        jobs: dict[str, Job] = {
            "Python": lambda: laya_mlx.distill(rows, self.one, self._fresh("out"), epochs=1, keep_weak=True)
        }
        return jobs if self.agent.questions else {}

    def train(self, scale: int) -> dict[str, Job]:
        rows, _ = self._table(self.rows * scale)
        settings: dict[str, Any] = {"model": self.folder, "layers": 1, "epochs": 1, "patience": 8}
        return {"Python": lambda: train(rows, self.one, self._fresh("out"), keep_weak=True, **settings)}

    def log(self, scale: int) -> dict[str, Job]:
        log, states = DecisionLog(self._fresh("log.db")), [prose(2, self.rng) for _ in range(scale)]
        return {"Python": lambda: [self.agent.predict(state, self.one, hooks=log) for state in states]}


NAMES = [name for name in vars(Features) if not name.startswith("_")]
_ELSEWHERE = (
    "HTTP",
    "command",
)  # the model runs in another process, so its time is taken from the Python run


@contextmanager
def opened(folder: Path) -> Iterator[Features]:
    command = [sys.executable, "-m", "laya_mlx", "serve", "--model", str(folder)]
    with tempfile.TemporaryDirectory() as work, server(command) as port, asyncio.Runner() as loop:
        yield Features(folder, Path(work), port, loop)


@click.command()
@click.option("--model", "-m", default="starter", show_default=True, help="A folder, hub id or name.")
@click.option("--stand-ins", is_flag=True, help="Use a stand-in for a published checkpoint.")
@click.option("--feature", "-f", "names", multiple=True, type=click.Choice(NAMES), help="[default: all]")
def main(model: str, stand_ins: bool, names: tuple[str, ...]) -> None:
    """Print each feature's time, and the share of it that is spent outside the model."""
    clock, rows = ModelClock(), dict[tuple[str, str], list[str]]()
    with plain_errors():
        title, folder = find(model, stand_ins)
        with opened(folder) as features:
            features.agent.predict("warm up", features.one)
            for name in names or NAMES:
                for scale in (1, 10):
                    inside = 0.0
                    for door, job in getattr(features, name)(scale).items():
                        wall, own = clock.measure(job)
                        inside = own if door == "Python" else inside
                        share = max(0, 1 - (inside if door in _ELSEWHERE else own) / wall)
                        rows.setdefault((name.replace("_", " "), door), []).extend(
                            [f"{1000 * wall:,.1f}", f"{share:.0%}"]
                        )
    header = [title, "through", "ms", "outside", "ms at 10 times", "outside"]
    click.echo(table(header, [[*key, *cells] for key, cells in rows.items()]))
    click.echo(f"\n{describe(machine())}")


if __name__ == "__main__":
    main()
