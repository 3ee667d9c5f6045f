"""Answer questions for every row of a table, in constant memory."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tqdm import tqdm

from ..errors import InputError
from ..files import hash_file
from ..questions import Questions, State, parse_questions
from ..types import Result
from .job import Job, Piece
from .table import Record, Table
from .writer import Writer

if TYPE_CHECKING:
    from ..agent import Agent

_MOST_ROWS = 4096  # in one piece
_MOST_CHARACTERS = 1_000_000


class Summary(NamedTuple):
    rows: int
    failed: int  # rows with a reason in `error_column`, and no answers
    resumed: int  # rows that an earlier run had finished
    error_column: str


@dataclass(frozen=True)
class Task:
    """All that a worker needs besides the model."""

    sheet: Writer
    questions: Questions

    def label(self, agent: "Agent", records: list[Record]) -> Piece:
        states: dict[int, State] = {}
        outcomes: dict[int, Result | InputError] = {}
        for record in records:
            try:
                states[record.number] = self.sheet.table.state(record)
            except InputError as error:
                outcomes[record.number] = error
        outcomes |= zip(states, self._answer(agent, list(states.values())), strict=True)
        data = self.sheet.encode(self.sheet.row(record, outcomes[record.number]) for record in records)
        return Piece(data, len(records), sum(isinstance(found, InputError) for found in outcomes.values()))

    def _answer(self, agent: "Agent", states: list[State]) -> list[Result | InputError]:
        """Where the model refuses a batch, halving it finds the states to blame."""
        try:
            return list(agent.predict_batch(states, self.questions))
        except InputError as error:
            if len(states) <= 1:
                return [error] * len(states)
        half = len(states) // 2
        return self._answer(agent, states[:half]) + self._answer(agent, states[half:])


Workers = Callable[["Agent", Task, Iterator[Record]], Iterable[Piece]]


def take(records: Iterator[Record], count: int) -> list[Record]:
    """The next `count` records, or fewer if they are long."""
    taken, size = [], 0
    for record in islice(records, count):
        taken.append(record)
        if (size := size + len(record.raw)) >= _MOST_CHARACTERS:
            break
    return taken


def in_this_process(agent: "Agent", task: Task, records: Iterator[Record]) -> Iterator[Piece]:
    """Pieces grow to a few seconds of work: enough to hide the cost of saving, and little to lose."""
    count = 8
    while batch := take(records, count):
        started = time.monotonic()
        yield task.label(agent, batch)
        if time.monotonic() - started < 2:
            count = min(2 * count, _MOST_ROWS)


def label_file(
    agent: "Agent",
    path: str | Path,
    output: str | Path,
    questions: Questions,
    *,
    column: str | None = None,
    probabilities: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    workers: Workers = in_this_process,
) -> Summary:
    """Write `path`'s rows to `output` with their answers. The same call resumes an unfinished job."""
    table, output = Table(path, column), Path(output).expanduser()
    if output.exists() and output.samefile(table.path):
        raise InputError(f"the output is the input, {path}; choose another name")
    if not (parsed := parse_questions(questions)):
        raise InputError("there are no questions to answer")
    agent.predict_batch([], questions)  # a student's refusal is no fault of any row
    extras = ["_probabilities"] * probabilities + ["_model"] * bool(agent._fallback)
    sheet = Writer(table, output, parsed, extras)
    identity = {
        "input": hash_file(table.path),
        "questions": _hash_json(questions),
        "model": fingerprint(agent),
        "columns": _hash_json([table.column, sheet.columns]),
    }
    if not (total := sum(1 for _ in table)):
        raise InputError(f"{path} has no rows")
    job = Job(output, identity)
    if not overwrite and job.is_finished(total):
        return Summary(job.progress.rows, job.progress.failed, job.progress.rows, sheet.error)
    with job.writing(sheet.header(), overwrite):
        resumed = job.progress.rows
        with tqdm(total=total, initial=resumed, unit=" rows", disable=None if progress else True) as bar:
            for piece in workers(agent, Task(sheet, questions), islice(table, resumed, None)):
                job.add(piece)
                bar.update(piece.rows)
        if hash_file(table.path) != identity["input"]:
            raise InputError(f"{path} changed while it was being labelled; give --overwrite to start again")
    return Summary(job.progress.rows, job.progress.failed, resumed, sheet.error)


def fingerprint(agent: "Agent") -> str:
    """What decides a model's answers, wherever its folder is. Job files store it, so it must not change."""
    from ..checkpoint.locate import FILES

    parts: list[object] = [hash_file(agent.checkpoint.folder / name) for name in sorted(FILES)]
    parts += [list(agent.temperatures.by_type), sorted(agent.temperatures.by_bucket.items())]
    if fallback := agent._fallback:
        teacher = fallback.teacher
        parts += [fallback.below, fingerprint(teacher) if isinstance(teacher, type(agent)) else None]
    return _hash_json(parts)


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()
