"""`label --agreement` beside the same teacher answering every row, here and on ONNX Runtime."""

import json
import random
import sqlite3
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
import numpy as np

from laya_mlx import Agent
from laya_mlx.data.label import label_file
from laya_mlx.data.table import Table
from laya_mlx.engine import choose
from laya_mlx.pipeline.answers import answer_value
from laya_mlx.questions import Questions, State, read_questions
from parity.report import describe, machine, plain_errors, table

from .peers import contenders, installed
from .student import answer
from .workloads import Call

_TIMED = 512  # answers, for each rate


def clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


class Remembering(Agent):
    """Gives answers from an earlier race where it can. Each is then charged at the rate of a real one."""

    def __init__(self, folder: Path, cache: str) -> None:
        super().__init__(folder)
        self.db = sqlite3.connect(cache)
        self.db.execute(
            "CREATE TABLE IF NOT EXISTS answers (state, question, json, PRIMARY KEY (state, question))"
        )
        self.asked: list[tuple[State, Any]] = []
        self.spent = np.zeros(2)

    def predict_batch(self, states: Iterable[State], questions: Questions, *_: Any, **__: Any) -> list[Any]:
        started, states = clocks(), list(states)
        results: list[Any] = [{"answers": {}} for _ in states]
        for key, spec in questions.items():
            keys = [(json.dumps(state), json.dumps(spec)) for state in states]
            query = "SELECT json FROM answers WHERE state = ? AND question = ?"
            missing = [at for at, one in enumerate(keys) if not self.db.execute(query, one).fetchone()]
            fresh = self.run([states[at] for at in missing], {key: spec})
            rows = [
                (*keys[at], json.dumps(one["answers"][key])) for at, one in zip(missing, fresh, strict=True)
            ]
            with self.db:
                self.db.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?)", rows)
            for result, one in zip(results, keys, strict=True):
                result["answers"][key] = json.loads(self.db.execute(query, one).fetchone()[0])
            self.asked += [(state, key) for state in states]
        self.spent += clocks() - started
        return results

    def cost(self, calls: list[tuple[State, Any]], questions: Questions) -> np.ndarray:
        """The seconds that these calls take, by the clock and of CPU, from really making a sample of them."""
        sample, started = random.Random(0).sample(calls, min(_TIMED, len(calls))), clocks()
        for key, spec in questions.items():
            self.run([state for state, own in sample if own == key], {key: spec})
        return (clocks() - started) * len(calls) / len(sample)


def true_agreement(
    teacher: Agent, states: list[State], rows: list[Any], questions: Questions
) -> list[list[str]]:
    results, lines = teacher.predict_batch(states, questions), []
    for key, spec in questions.items():
        wanted = [answer_value(result["answers"][key]) for result in results]
        if spec["type"] == "score":
            wanted = [results[0]["answers"][key]["legend"][str(level)] for level in wanted]
        same = np.array([row[key] == one for row, one in zip(rows, wanted, strict=True)])
        groups = (
            {"yeses": same[np.equal(wanted, True)], "noes": same[np.equal(wanted, False)]}
            if spec["type"] == "noul"
            else {"rows": same}
        )
        lines.append([key, ", ".join(f"{own.sum()} of {len(own)} {name}" for name, own in groups.items())])
    return lines


@click.command()
@click.argument("texts", type=click.Path(exists=True, dir_okay=False))
@click.option("--teacher", required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--questions", "-q", "questions_file", required=True)
@click.option("--agreement", default=0.95, show_default=True)
@click.option("--cache", default="", help="A file that keeps this teacher's answers between races.")
@click.option("--check", default=1000, show_default=True, help="Random rows on which to compare the answers.")
def main(texts: str, teacher: Path, questions_file: str, agreement: float, cache: str, check: int) -> None:
    """TEXTS is a table with only a text column. Embedding, fitting and writing are timed whole."""
    with plain_errors(), tempfile.TemporaryDirectory() as scratch:
        questions, source, output = read_questions(questions_file), Table(texts), Path(scratch, "out.jsonl")
        agent, started = Remembering(teacher, cache), clocks()
        shares = label_file(agent, source, output, questions, agreement=agreement, progress=True).shares
        student = clocks() - started - agent.spent
        ours = student + agent.cost(agent.asked, questions)

        states = [source.state(record) for record in source]
        every = [(state, key) for state in states for key in questions]
        alone = agent.cost(every, questions)
        lines = [
            [f"--agreement {agreement}", f"{len(agent.asked):,}", *(f"{part:,.0f}" for part in ours), ""],
            ["  the student's part", "", *(f"{part:,.0f}" for part in student), ""],
            [
                "the teacher alone",
                f"{len(every):,}",
                *(f"{part:,.0f}" for part in alone),
                f"{alone[0] / ours[0]:.1f}",
            ],
        ]
        order = random.Random(1).sample(range(len(states)), len(states))
        call = Call([states[at] for at in order[: _TIMED // len(questions) + 1]], questions)
        for peer in contenders(teacher, {"onnx"} & set(installed(None)), None, *choose(None, None))[1:]:
            seconds = len(every) / answer(peer, teacher, call)[1]
            lines.append(
                [
                    f"the teacher on {peer.name}",
                    f"{len(every):,}",
                    f"{seconds:,.0f}",
                    "",
                    f"{seconds / ours[0]:.1f}",
                ]
            )
        click.echo(table(["", "teacher's calls", "seconds", "CPU seconds", "our gain"], lines) + "\n")

        rows, picked = list(map(json.loads, output.read_bytes().splitlines())), order[:check]
        found = true_agreement(agent, [states[at] for at in picked], [rows[at] for at in picked], questions)
        lines = [[key, f"{shares[key].checkpoint:.1%}", agreed] for key, agreed in found]
        click.echo(table(["question", "by the teacher", "agreement on random rows"], lines))
    click.echo(describe(machine()))


if __name__ == "__main__":
    main()
