"""Answer questions for every row of a table, in constant memory."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tqdm import tqdm

from ..data.records import Record
from ..data.table import Columns, Table
from ..data.write_text import output_format
from ..errors import InputError
from ..files import hash_file
from ..questions import Questions, State, parse_questions, read_questions
from ..types import Result
from .export import check_export, to_frame
from .fingerprint import ModelIdentity, hash_json
from .job import Job
from .writer import Piece, Writer

if TYPE_CHECKING:
    from ..agent import Agent

_MOST_ROWS = 4096  # in one piece
_MOST_CHARACTERS = 1_000_000


class Share(NamedTuple):
    """How one question's rows were shared between the checkpoint and a student."""

    checkpoint: float  # the share of the readable rows that it answered
    calls: int  # the distinct states among those
    agreement: dict[str, float]  # as the audit estimates it, on "rows" or on "yeses" and "noes"


class Summary(NamedTuple):
    rows: int
    failed: int  # rows with a reason in `error_column`, and no answers
    resumed: int  # rows that an earlier run had finished
    error_column: str
    shares: dict[Any, Share] | None = None  # with `agreement`, by question


class Work(Protocol):
    """All that a worker needs besides the model."""

    @property
    def piece_rows(self) -> int | None:
        """None leaves the size of a piece to the workers."""

    def label(self, agent: "Agent", records: list[Record]) -> Piece: ...


@dataclass(frozen=True)
class Task:
    """The work of answering rows and encoding them for the output."""

    writer: Writer
    questions: Questions
    per_row: bool = False  # each row is asked only the questions that it carries
    piece_rows: int | None = None

    def label(self, agent: "Agent", records: list[Record]) -> Piece:
        outcomes: dict[int, Result | InputError] = {}
        groups: dict[tuple[Any, ...], dict[int, State]] = {}  # by the questions to ask
        for record in records:
            try:
                state = self.writer.table.state(record)
                groups.setdefault(self._question_ids(record), {})[record.number] = state
            except InputError as error:
                outcomes[record.number] = error
        for ids, states in groups.items():
            questions = {key: self.questions[key] for key in ids}
            outcomes |= zip(states, answer_each(agent, list(states.values()), questions), strict=True)
        data = self.writer.encode((record, outcomes[record.number]) for record in records)
        return Piece(data, len(records), sum(isinstance(found, InputError) for found in outcomes.values()))

    def _question_ids(self, record: Record) -> tuple[Any, ...]:
        if not (ids := self.writer.table.question_ids(record).values() if self.per_row else self.questions):
            raise InputError("it has no questions")
        return tuple(ids)


def answer_each(agent: "Agent", states: list[State], questions: Questions) -> list[Result | InputError]:
    """Where the model refuses a batch, halving it finds the states to blame."""
    try:
        return list(agent.predict_batch(states, questions))
    except InputError as error:
        if len(states) <= 1:
            return [error] * len(states)
    half = len(states) // 2
    return answer_each(agent, states[:half], questions) + answer_each(agent, states[half:], questions)


Workers = Callable[["Agent", Work, Iterator[Record]], Iterable[Piece]]


def take(records: Iterator[Record], count: int) -> list[Record]:
    """The next `count` records, or fewer if they are long."""
    taken, size = [], 0
    for record in islice(records, count):
        taken.append(record)
        if (size := size + len(record.raw or str(record.cells))) >= _MOST_CHARACTERS:
            break
    return taken


def in_this_process(agent: "Agent", task: Work, records: Iterator[Record]) -> Iterator[Piece]:
    """Pieces grow to a few seconds of work: enough to hide the cost of saving, and little to lose."""
    count = 8
    while batch := take(records, task.piece_rows or count):
        started = time.monotonic()
        yield task.label(agent, batch)
        if time.monotonic() - started < 2:
            count = min(2 * count, _MOST_ROWS)


def label_file(
    agent: "Agent | str | Path",
    path: Any,
    output: str | Path | None = None,
    questions: Questions | str | Path | None = None,
    *,
    column: Columns = None,
    probabilities: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    workers: Workers = in_this_process,
    agreement: float | None = None,
    embedder: str | Path | None = None,
    save_student: str | Path | None = None,
    **table_keywords: Any,
) -> Any:
    """Write a table's rows to `output` with their answers, and return a `Summary`. The same call resumes.

    `path` is a file or a DataFrame. Given a DataFrame and no `output`, this returns a copy with the answers.
    `agent` is loaded already, or is what `load` takes. `questions` is a dict or a JSON file; by default, a
    student's own, or else those that the rows carry.

    With `agreement`, a student on `embedder` learns from `agent` and answers most rows in its place. With 95%
    confidence, that share of each question's answers are the ones that `agent` would have given.
    """
    from ..agent import as_agent

    if agreement is None and (embedder or save_student):
        raise InputError("--embedder and --save-student go with --agreement")
    if agreement is not None:
        check_agreement(agreement)
    table = path if isinstance(path, Table) else Table(path, column, **table_keywords)
    target = _target(table, output)
    given = None if questions is None else read_questions(questions)
    if not (total := sum(1 for _ in table)):
        raise InputError(f"{table} has no rows")
    agent = as_agent(agent)
    task = _task(agent, table, output_format(target) if target else "", given, probabilities, bool(agreement))
    identity, cascade = _identity(task) if target else {}, None
    if agreement:
        from .with_student import Labelling

        folder = Path(save_student).expanduser() if save_student else None
        cascade = Labelling(agent, task, workers, agreement, embedder, folder, progress)
        identity["agreement or embedder"] = hash_json([agreement, embedder])

    def pieces(done: int, work: Path | None = None) -> Iterator[Piece]:
        if cascade:
            yield from cascade.pieces(work)
            return
        with tqdm(total=total, initial=done, unit=" rows", disable=None if progress else True) as bar:
            for piece in workers(agent, task, islice(table, done, None)):
                yield piece
                bar.update(piece.rows)

    if not target:
        return to_frame(task.writer, (line for piece in pieces(0) for line in piece.data.splitlines()))
    check_export(task.writer)
    job = Job(target, task.writer, identity, ModelIdentity(agent), keeps_work=bool(cascade))
    resumed = total
    if overwrite or not job.is_finished(total):
        with job.writing(overwrite):
            for piece in pieces(resumed := job.progress.rows, job.work):
                job.add(piece)
                if job.progress.rows < total:
                    job.model.start_hashing_if_due()
            if _hash_input(table) != job.identity["input"]:
                raise InputError(
                    f"{table} changed while it was being labelled; give --overwrite to start again"
                )
    shares = cascade.shares if cascade else None
    return Summary(job.progress.rows, job.progress.failed, resumed, task.writer.error, shares)


def check_agreement(agreement: Any) -> None:
    if not isinstance(agreement, float) or not 0.5 <= agreement < 1:
        raise InputError(f"agreement must be at least 0.5 and below 1, such as 0.95, not {agreement!r}")


def _target(table: Table, output: str | Path | None) -> Path | None:
    if output is None:
        if table.path:
            raise InputError(f"give output=, the file to write the labelled rows of {table} to")
        return None
    if not isinstance(output, str | Path):
        raise InputError(f"the output is a file's name, not a {type(output).__name__}; is it questions=?")
    output_format(target := Path(output).expanduser())
    if table.path and target.exists() and target.samefile(table.path):
        raise InputError(f"the output is the input, {table}; choose another name")
    return target


def _task(
    agent: "Agent", table: Table, format: str, given: Questions | None, probabilities: bool, shared: bool
) -> Task:
    questions = (agent.questions or table.questions) if given is None else given
    if not (parsed := parse_questions(questions)):
        raise InputError(f"there are no questions for {agent.name} to answer; give --questions FILE")
    agent.predict_batch([], questions)  # a student's refusal is no fault of any row
    extras = ["_probabilities"] * probabilities + ["_model"] * bool(agent._fallback or shared)
    extras += ["_out_of_scope"] * bool(agent._scope)
    return Task(Writer(table, format, parsed, extras), questions, given is None and not agent.questions)


def _identity(task: Task) -> dict[str, str]:
    table = task.writer.table
    read = table.state_columns
    return {
        "input": _hash_input(table),
        "questions": hash_json([task.questions] if task.per_row else task.questions),
        "columns": hash_json([read if len(read) > 1 else read[0], task.writer.columns]),
        "table settings": hash_json([table.source.encoding, table.source.sheet, table.source.header_row]),
    }


def _hash_input(table: Table) -> str:
    if table.path:
        return hash_file(table.path)
    digest = hashlib.sha256()
    for record in table:
        digest.update(ascii(record).encode())
    return digest.hexdigest()
