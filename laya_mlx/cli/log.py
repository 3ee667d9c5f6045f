import functools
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
from ..log.replay import Outcome, outcome, replay
from ..log.store import Decision, read_log
from ..pipeline.answers import answer_value
from ..pipeline.prose import is_all_text
from ..questions import read_questions
from ..text import escape_terminal
from .shared import ModelFlags, model_flags, questions_flag

if TYPE_CHECKING:
    from ..agent import Agent

_NO_STATES = "serve with --log-states, or use DecisionLog(path, states=True)"
_SAMPLE = "fill in a table from `log export --as sample`, and keep it out of `fit`"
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
    from ..log.export import json_lines, write_rows

    if (earlier and shape != "review") or (count and shape not in ("review", "sample")):
        raise click.UsageError("--with needs --as review, and --rows needs --as review or --as sample")
    if output and output.resolve() == file.expanduser().resolve():
        raise InputError("--output names the log itself; give another file")
    decisions = read_log(file, since, last)
    if shape in ("review", "sample"):
        rows, note = _to_label(decisions, shape, count or 100, earlier, output)
    else:
        rows = map(vars, decisions) if shape == "records" else _examples(decisions, shape == "labels")
        note = _UNCHECKED * (shape == "labels")
    if output:
        write_rows(rows, output, overwrite)
    else:
        sys.stdout.buffer.writelines(json_lines(rows))
    for line in note.splitlines():
        _show(line, err=True)


def _to_label(
    decisions: Iterable[Decision], shape: str, count: int, earlier: Path | None, output: Path | None
) -> tuple[Iterable[dict[str, Any]], str]:
    """The table's rows, and what to do with it."""
    from ..log import review

    if not (found := review.candidates(_with_states(decisions))):
        raise InputError("there are no decisions to export")
    keys = list(dict.fromkeys(key for one in found for key in one.guesses))
    known = review.earlier_examples(earlier, keys) if earlier else []
    name = shlex.quote(str(output or "FILE"))
    pool = [one for one in found if review.held_out(one) == (shape == "sample")]
    if shape == "review":
        chosen = review.most_worth_labelling(pool, count, (row["text"] for row in known))
        step = f"fit {name} {shlex.join(word for key in keys for word in ('--labels', key))} --output NEW"
    else:
        chosen, step = review.at_random(pool, count), f"log replay LOG --model NEW --labels {name}"
    note = f"Chose {len(chosen):,} of {len(found):,} different texts (one in five is kept for samples)"
    if not chosen:
        raise InputError(f"none of the log's {len(found):,} different texts is left for a {shape}; log more")
    note += f", and added {len(known):,} labelled rows from {earlier}" if earlier else ""
    note += f".\nFill in {some(keys)}; a row left blank is not used. Then: laya-mlx {step}"
    as_prose = output is not None and output.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet")
    if as_prose and not all(is_all_text(one.state) for one in chosen):
        note += "\nThe table has only the states' strings. If their numbers matter too, write .jsonl."
    return review.table_rows(chosen, keys, known, as_prose), note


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
    asks = bool(questions or model.model or model.keywords)
    if not asks and min_confidence is None:
        raise click.UsageError("say what to change: --questions, --min-confidence or --model")

    @functools.cache
    def load(name: str, **logged: Any) -> "Agent":
        from ..agent import Agent

        return Agent(name, **logged | model.keywords)

    asked = read_questions(questions) if questions else None
    decisions: Iterable[Decision] = read_log(file, since, last)
    if labels:
        from ..log.compare import Labels

        table = Labels(labels)
        decisions = table.decisions(decisions, whole_log=not (since or last))
    if asks:
        decisions = _with_states(decisions)
    if labels and model.model:
        decisions = _unseen(list(decisions), load(model.model))

    def questions_for(one: Decision) -> dict[str, Any]:
        """Fitting again can reword a question and add labels, so another fitted model is asked its own."""
        agent = load(model.model) if model.model and model.model != one.model else None
        own = agent.cfg["questions"] if agent and agent.checkpoint.config.fitted else {}
        shared = {key: own[key] for key in one.questions if key in own}
        return asked or (shared if shared and not model.fallback else one.questions | shared)

    def runner_for(one: Decision) -> "Agent":
        if model.model:
            return load(model.model)
        logged = one.options.get("load", {})
        return load(one.model.removesuffix(f"/{logged.get('subfolder', '')}"), **logged)

    outcomes = replay(
        decisions, runner_for if asks else None, questions_for if asks else None, min_confidence
    )
    if labels:
        _judge(((one, table.truth(one, questions_for(one.decision))) for one in outcomes), as_json)
    elif as_json:
        for one in outcomes:
            if one.before != one.after:
                _print_outcome(one)
    else:
        _summarise(outcomes)


def _print_outcome(one: Outcome, **more: Any) -> None:
    change = {"id": one.decision.id, "question": one.question, "before": one.before, "after": one.after}
    click.echo(json.dumps(change | more | {"state": one.decision.state}))


def _unseen(decisions: list[Decision], agent: "Agent") -> list[Decision]:
    """Without the model's own examples, on which any model looks good."""
    from ..log.compare import fitted_on

    if not (fitted := agent.cfg.get("fitted")) or fitted["landmarks"] < agent.cfg["training"]["texts"]:
        _show(
            f"If {agent.name} learned from any of these rows, they flatter it; that cannot be checked.", True
        )
    if not fitted or not decisions:
        return decisions
    unseen = [one for one, seen in zip(decisions, fitted_on(agent, decisions), strict=True) if not seen]
    if not unseen:
        raise InputError(f"{agent.name} was fitted on these rows, so they would flatter it; {_SAMPLE}")
    if seen := len(decisions) - len(unseen):
        _show(f"Left out {seen:,} of the rows: {agent.name} was fitted on them, so they flatter it.", True)
    return unseen


def _judge(judged: Iterable[tuple[Outcome, tuple[str, bool, bool] | None]], as_json: bool) -> None:
    from ..log.compare import Tally

    tallies: dict[str, Tally] = defaultdict(Tally)
    for one, truth in list(judged):  # a bad label shows before anything is printed
        if truth:
            label, before, after = truth
            tallies[one.question].add(one, before, after)
            if as_json:
                _print_outcome(one, label=label, before_right=before, after_right=after)
    if not tallies:
        raise InputError(f"no row left to compare on has a label under a question's id; {_SAMPLE}")
    for key, tally in {} if as_json else tallies.items():
        _show(f"{key}: {tally.rows:,} labelled rows")
        for name, right, silent in [
            ("logged", tally.before, tally.silent_before),
            ("replayed", tally.after, tally.silent_after),
        ]:
            rest = f"{tally.rows - right - silent:,} wrong, {silent:,} unanswered"
            _show(f"  {name:<9} {right / tally.rows:6.1%}  {right:,} right, {rest}")
        better = "The replay is" if tally.mended > tally.broken else "The logged answers are"
        verdict = f"{better} right more often" if tally.chance < 0.05 else "That could be chance"
        moved = f"{tally.mended:,} became right and {tally.broken:,} stopped being right"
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


def _show(line: str, err: bool = False) -> None:
    """Ids, labels and states come from callers, so none of their characters may steer the terminal."""
    click.echo(escape_terminal(line), err=err)
