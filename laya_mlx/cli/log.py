import functools
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from ..errors import InputError
from ..log.replay import Outcome, outcome, replay
from ..log.store import Decision, read_log
from ..pipeline.answers import answer_value
from ..questions import read_questions
from .bars import harmless
from .shared import ModelFlags, model_flags, questions_flag

_NO_STATES = "serve with --log-states, or use DecisionLog(path, states=True)"


@click.group("log")
def command() -> None:
    """List, export and replay logged decisions.

    \b
    Examples:
      laya-mlx log list decisions.db
      laya-mlx log replay decisions.db --min-confidence 0.8
      laya-mlx log export decisions.db --as states -o traffic.jsonl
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
    type=click.Choice(["records", "states", "labels"]),
    default="records",
    show_default=True,
    help="Whole records; states alone; or states with each question's answer. The last two feed `distill`.",
)
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="[default: stdout]")
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
def export(
    file: Path, since: datetime | None, last: int | None, shape: str, output: Path | None, overwrite: bool
) -> None:
    """Write decisions as JSON Lines, or as the output's name says: .json, .csv, .tsv, .xlsx or .parquet."""
    from ..log.export import json_lines, write_rows

    decisions = read_log(file, since, last)
    rows = map(vars, decisions) if shape == "records" else _examples(decisions, shape == "labels")
    if output is None:
        sys.stdout.buffer.writelines(json_lines(rows))
        return
    if output.resolve() == file.expanduser().resolve():
        raise InputError("--output names the log itself; give another file")
    write_rows(rows, output, overwrite)


def _examples(decisions: Iterable[Decision], labelled: bool) -> Iterator[dict[str, Any]]:
    for one in _with_states(decisions):
        labels = {
            key: answer_value(found)
            for key, found in one.answers.items()
            if labelled and not (found.get("low_confidence") or found.get("out_of_scope"))
        }
        if "state" in labels:
            raise InputError("a question is named 'state', as is the text's column; export --as states")
        yield {"state": one.state, **labels}


@command.command("replay")
@_selection()
@questions_flag
@click.option("--min-confidence", type=click.FloatRange(0, 1), help="Abstain below this answer_confidence.")
@click.option("--json", "as_json", is_flag=True, help="Print every change as a line of JSON.")
@model_flags
def replay_decisions(
    file: Path,
    since: datetime | None,
    last: int | None,
    questions: str | None,
    min_confidence: float | None,
    as_json: bool,
    model: ModelFlags,
) -> None:
    """Show what new questions, a new threshold or another model would change.

    Whatever you do not give stays as it was logged. A threshold alone needs no model and no stored states.
    """
    asks = bool(questions or model.model or model.keywords)
    if not asks and min_confidence is None:
        raise click.UsageError("say what to change: --questions, --min-confidence or --model")
    load = functools.cache(lambda name: ModelFlags(**vars(model) | {"model": name}).load())
    decisions = read_log(file, since, last)
    outcomes = replay(
        _with_states(decisions) if asks else decisions,
        (lambda logged: load(model.model or logged)) if asks else None,
        read_questions(questions) if questions else None,
        min_confidence,
    )
    if not as_json:
        _summarise(outcomes)
        return
    for one in outcomes:
        if one.before != one.after:
            change = {
                "id": one.decision.id,
                "question": one.question,
                "before": one.before,
                "after": one.after,
            }
            click.echo(json.dumps(change | {"state": one.decision.state}))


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


def _with_states(decisions: Iterable[Decision]) -> Iterator[Decision]:
    kept = missing = 0
    for one in decisions:
        if one.state is None:
            missing += 1
        else:
            kept += 1
            yield one
    if missing and not kept:
        raise InputError(f"these decisions were logged without their states; {_NO_STATES}")
    if missing:
        click.echo(f"Left out {missing:,} logged without a state.", err=True)


def _glimpse(decision: Decision) -> str:
    if decision.state is None:
        return ""
    text = json.dumps(decision.state, ensure_ascii=False)
    return "  " + (text if len(text) <= 60 else text[:59] + "…")


def _show(line: str) -> None:
    """Ids, labels and states come from callers, so none of their characters may steer the terminal."""
    click.echo(harmless(line))
