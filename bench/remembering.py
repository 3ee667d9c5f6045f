"""A teacher that keeps its answers between races, since a large file takes it half an hour."""

import json
import random
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from laya_mlx import Agent
from laya_mlx.data.table import Table
from laya_mlx.options import Options
from laya_mlx.pipeline.steps import Steps, run
from laya_mlx.questions import Questions, State

TIMED = 512  # answers, for each rate
_FIND = "SELECT json FROM answers WHERE state = ? AND question = ?"

cache_flag = click.option(
    "--cache", default="", help="A file that keeps this teacher's answers between races."
)


class Remembering(Agent):
    """Gives answers from an earlier race where it can. Each is then charged at the rate of a real one."""

    def __init__(self, folder: Path, cache: str) -> None:
        super().__init__(folder)
        self.db = sqlite3.connect(cache)
        self.db.execute(
            "CREATE TABLE IF NOT EXISTS answers (state, question, json, PRIMARY KEY (state, question))"
        )
        self.asked: list[tuple[State, Any]] = []
        self.spent = 0.0

    def remember(self, states: Sequence[State], spec: Any, answers: Sequence[Any]) -> None:
        rows = [tuple(map(json.dumps, (one, spec, own))) for one, own in zip(states, answers, strict=True)]
        with self.db:
            self.db.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?)", rows)

    def _answer(self, states: Sequence[State], questions: Questions, options: Options) -> Steps[list[Any]]:
        started = time.perf_counter()
        results: list[Any] = [{"answers": {}, "usage": {}} for _ in states]
        for key, spec in questions.items():
            keys = [(json.dumps(state), json.dumps(spec)) for state in states]
            missing = [at for at, one in enumerate(keys) if not self.db.execute(_FIND, one).fetchone()]
            fresh = yield from super()._answer([states[at] for at in missing], {key: spec}, options)
            self.remember([states[at] for at in missing], spec, [one["answers"][key] for one in fresh])
            for result, one in zip(results, keys, strict=True):
                result["answers"][key] = json.loads(self.db.execute(_FIND, one).fetchone()[0])
            self.asked += [(state, key) for state in states]
        self.spent += time.perf_counter() - started
        return results

    def cost(self, calls: list[tuple[State, Any]], questions: Questions) -> float:
        """The seconds that these calls take, from really making a sample of them."""
        sample, started = random.Random(0).sample(calls, min(TIMED, len(calls))), time.perf_counter()
        for key, spec in questions.items():
            run(super()._answer([state for state, own in sample if own == key], {key: spec}, Options()))
        return (time.perf_counter() - started) * len(calls) / len(sample)


def shuffled_states(texts: str) -> list[State]:
    """In the same random order for every race, so that any first part is a sample."""
    source = Table(texts)
    states = [source.state(record) for record in source]
    random.Random(1).shuffle(states)
    return states


def matched(given: Sequence[Any], wanted: Sequence[Any], noul: bool) -> str:
    """How many of a teacher's answers were given: of a noul, its yeses and its noes apart."""
    same = np.array([one == other for one, other in zip(given, wanted, strict=True)])
    groups = {"yeses": same[np.equal(wanted, True)], "noes": same[np.equal(wanted, False)]} if noul else {}
    return ", ".join(
        f"{own.mean():.1%} of {len(own):,} {name}"
        for name, own in (groups or {"rows": same}).items()
        if len(own)
    )
