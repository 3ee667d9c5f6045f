import json
import shlex
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import InputError
from ..frames import some
from ..log.replay import Outcome, ReplayModels, outcome, replay
from ..log.store import Decision, read_log, with_states
from ..questions import Questions, read_questions
from ..text import escape_terminal
from .shared import ModelFlags, model_flags, questions_flag

if TYPE_CHECKING:
    from ..log.compare import Tally
    from ..log.review import ToLabel

_UNCHECKED = "These labels are the model's own answers, unchecked. For a table to label, export --as review."


@click.group("log")
def command() -> None:
    """List, export and replay logged decisions.

    \b
    Examples:
      laya-mlx log list decisions.db
      laya-mlx log replay decisions.db --min-confidence 0.8
      laya-mlx log export decisions.db --as states -o traffic.jsonl
      laya-mlx log export decisions.db --as review --with examples.csv -o review.csv
      laya-mlx log replay decisions.db --model new-model --labels sample.csv
    """


def _selection(last: int | None = None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def add(function: Callable[..., None]) -> Callable[..., None]:
        function = click.option(
            "--last",
            type=click.IntRange(1, 2**62),
            default=last,
            show_default=True,
            help="Only the newest N.",
        )(function)
        function = click.option(
            "--since", type=click.DateTime(), metavar="TIME", help="From this local date, or date and time."
        )(function)
        return click.argument("file", type=click.Path(path_type=Path))(function)

    return add


@command.command("list")
@_selection(last=20)
def list_decisions(file: Path, since: datetime | None, last: int) -> None:
    """Show the newest decisions, one a line."""
    for one in read_log(file, since, last):
        time = datetime.fromisoformat(one.time).astimezone()
        answers = " ".join(f"{key}={outcome(found)}" for key, found in one.answers.items())
        _show(f"{one.id:>6}  {time:%F %T}  {one.model}  {one.latency_ms:.1f} ms  {answers}{_glimpse(one)}")


@command.command("export")
@_selection()
@click.option(
    "--as",
    "shape",
    type=click.Choice(["records", "states", "labels", "review", "sample"]),
    default="records",
    show_default=True,
    help="Whole records; states alone, or with the model's answers, for `distill`; or a table for you to "
    "label: the texts most worth it, for `fit`, or a random sample, for `replay --labels`.",
)
@click.option("--rows", "count", type=click.IntRange(1, 10_000), help="Texts to label.  [default: 100]")
@click.option(
    "--with",
    "earlier",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Add these labelled examples to a review, so that `fit` learns from both.",
)
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="[default: stdout]")
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
def export(
    file: Path,
    since: datetime | None,
    last: int | None,
    shape: str,
    count: int | None,
    earlier: Path | None,
    output: Path | None,
    overwrite: bool,
) -> None:
    """Write decisions as JSON Lines, or as the output's name says: .json, .csv, .tsv, .xlsx or .parquet."""
    from ..data.write import json_lines
    from ..log.export import examples, write_rows
    from ..log.review import to_label

    if (earlier and shape != "review") or (count and shape not in ("review", "sample")):
        raise click.UsageError("--with needs --as review, and --rows needs --as review or --as sample")
    if output and output.resolve() == file.expanduser().resolve():
        raise InputError("--output names the log itself; give another file")
    decisions = read_log(file, since, last)
    rows: Iterable[dict[str, Any]]
    if shape in ("review", "sample"):
        as_text = output is not None and output.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet")
        table = to_label(decisions, shape, count or 100, earlier, as_text)
        rows, notes = table.rows, list(_next_steps(table, shape, earlier, output))
    else:
        rows = map(vars, decisions) if shape == "records" else examples(decisions, shape == "labels")
        notes = [_UNCHECKED] if shape == "labels" else []
    if output:
        write_rows(rows, output, overwrite)
    else:
        sys.stdout.buffer.writelines(json_lines([row]) for row in rows)
    for note in notes:
        _show(note, err=True)


def _next_steps(table: "ToLabel", shape: str, earlier: Path | None, output: Path | None) -> Iterator[str]:
    added = f", and added {len(table.rows) - table.chosen:,} labelled rows from {earlier}" if earlier else ""
    chosen = f"{table.chosen:,} of {table.texts:,} different texts"
    yield f"Chose {chosen} (one in five is kept for samples){added}."
    name = str(output or "FILE")
    if shape == "review":
        flags = [word for key in table.question_ids for word in ("--labels", key)]
        step = ["fit", name, *flags, "--output", "NEW"]
    else:
        step = ["log", "replay", "LOG", "--model", "NEW", "--labels", name]
    yield f"Fill in {some(table.question_ids)}; a row left blank is not used."
    yield f"Then: laya-mlx {shlex.join(step)}"
    if table.lost_values:
        yield "The table has only the states' strings. If their numbers matter too, write .jsonl."


@command.command("replay")
@_selection()
@questions_flag
@click.option("--min-confidence", type=click.FloatRange(0, 1), help="Abstain below this answer_confidence.")
@click.option(
    "--labels",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A table of decisions' ids and their right answers, to say which model is right.",
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print every change, or labelled answer, as JSON Lines."
)
@model_flags
def replay_decisions(
    file: Path,
    since: datetime | None,
    last: int | None,
    questions: str | None,
    min_confidence: float | None,
    labels: Path | None,
    as_json: bool,
    model: ModelFlags,
) -> None:
    """Show what new questions, a new threshold or another model would change.

    Whatever you do not give stays as it was logged. A threshold alone needs no model and no stored states.
    """
    from ..log.compare import Labels, tally, without_training_rows

    asks_again = bool(questions or model.model or model.keywords)
    if not asks_again and min_confidence is None:
        raise click.UsageError("say what to change: --questions, --min-confidence or --model")
    given = read_questions(questions) if questions else None
    table, models = Labels(labels) if labels else None, ReplayModels(model.model, model.keywords)
    decisions: Iterable[Decision] = read_log(file, since, last)
    if table:
        decisions = table.decisions(decisions, whole_log=not (since or last))

    def asked(one: Decision) -> Questions:
        return given or (models.questions(one) if asks_again else one.questions)

    if not asks_again:
        outcomes = replay(decisions, min_confidence=min_confidence)
    else:
        decisions = with_states(decisions)
        if table and model.model and (decisions := list(decisions)):
            decisions = without_training_rows(decisions, models.agent(decisions[0]))
        outcomes = replay(decisions, models.agent, asked, min_confidence)

    if table and as_json:
        for one, label, before, after in table.judge(outcomes, asked):
            _print_outcome(one, label=label, before_right=before, after_right=after)
    elif table:
        for key, counts in tally(table.judge(outcomes, asked)).items():
            _print_tally(key, counts)
    elif as_json:
        for one in outcomes:
            if one.before != one.after:
                _print_outcome(one)
    else:
        _summarise(outcomes)


def _print_outcome(one: Outcome, **more: Any) -> None:
    change = {"id": one.decision.id, "question": one.question, "before": one.before, "after": one.after}
    click.echo(json.dumps(change | more | {"state": one.decision.state}))


def _print_tally(key: str, tally: "Tally") -> None:
    _show(f"{key}: {tally.rows:,} labelled rows")
    for name, right, unanswered in [
        ("logged", tally.before, tally.unanswered_before),
        ("replayed", tally.after, tally.unanswered_after),
    ]:
        rest = f"{tally.rows - right - unanswered:,} wrong, {unanswered:,} unanswered"
        _show(f"  {name:<9} {right / tally.rows:6.1%}  {right:,} right, {rest}")
    better = "The replay is" if tally.fixed > tally.broken else "The logged answers are"
    verdict = f"{better} right more often" if tally.chance < 0.05 else "That could be chance"
    moved = f"{tally.fixed:,} became right and {tally.broken:,} stopped being right"
    _show(f"  {moved}. {verdict} (p = {tally.chance:.2g}).")


def _summarise(outcomes: Iterable[Outcome]) -> None:
    asked: Counter[str] = Counter()
    changes: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    examples: dict[tuple[str, str, str], str] = {}
    for one in outcomes:
        asked[one.question] += 1
        if one.before != one.after:
            changes[one.question][one.before, one.after] += 1
            examples.setdefault(
                (one.question, one.before, one.after), f"#{one.decision.id}{_glimpse(one.decision)}"
            )
    if not asked:
        _show("No decisions to replay.")
    for key, count in asked.items():
        _show(f"{key}: {changes[key].total():,} of {count:,} would change")
        for (before, after), times in changes[key].most_common():
            _show(f"{times:>8,}  {before} -> {after}  such as {examples[key, before, after]}")


def _glimpse(decision: Decision) -> str:
    if decision.state is None:
        return ""
    text = json.dumps(decision.state, ensure_ascii=False)
    return "  " + (text if len(text) <= 60 else text[:59] + "…")


def _show(line: str, err: bool = False) -> None:
    """Ids, labels and states come from callers, so none of their characters may steer the terminal."""
    click.echo(escape_terminal(line), err=err)
