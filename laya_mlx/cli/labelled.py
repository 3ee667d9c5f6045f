"""What the commands that read tables share: the file, its labels, its questions, and the model."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..frames import some
from ..questions import parse_questions, read_questions
from ..text import escape_terminal
from .shared import ModelFlags, own_questions, questions_flag

if TYPE_CHECKING:
    from ..agent import Agent
    from ..data.labelled import Example, Labelled
    from ..data.table import Table

Command = Callable[..., None]

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_TABLE_FLAGS = [
    click.option(
        "--column",
        metavar="NAME",
        multiple=True,
        help="The text's column, by name or number. Repeat for more.  [default: text, or state]",
    ),
    click.option("--sheet", metavar="NAME", help="The sheet of a spreadsheet, by name or number."),
    click.option("--encoding", metavar="NAME", help="Such as cp1250.  [default: Unicode or Windows-1252]"),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
]
_labels_flag = click.option(
    "--labels",
    metavar="[QUESTION=]COLUMN",
    multiple=True,
    help="A column of labels, where it is not named for its question. Repeat for more; * is every noul.",
)
first_level_flag = click.option(
    "--first-level", type=click.IntRange(0, 1), help="The number that stands for a score's lowest level."
)


@dataclass
class ExampleFlags:
    file: Path | None
    keywords: dict[str, Any]  # those of `open_labelled` that were given, `questions` and `labels` included

    def open(self, **keywords: Any) -> "Labelled":
        """Read the table, and say which columns were read."""
        from ..data.labelled import open_labelled

        found = open_labelled(self.file, **self.keywords, **keywords)
        if found.note:
            click.echo(escape_terminal(found.note), err=True)
        return found


def example_flags(file_required: bool = True) -> Callable[[Command], Command]:
    """Add FILE, its questions, its labels and how to read it. A command receives them as `data`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(file: Path | None, **given: Any) -> None:
            names = ("questions", "labels", "first_level", "column", "sheet", "encoding", "header")
            keywords = {name: value for name in names if (value := given.pop(name)) not in (None, ())}
            if not file and keywords.keys() - {"questions"}:
                raise click.UsageError("the flags that say how to read a table need its FILE")
            command(data=ExampleFlags(file, keywords), **given)

        file = click.argument("file", type=_FILE, required=file_required)
        return _with_flags(gathered, [file, *_TABLE_FLAGS, questions_flag, _labels_flag, first_level_flag])

    return decorate


def _with_flags(command: Command, flags: list[Any]) -> Command:
    for flag in reversed(flags):
        command = flag(command)
    return command


def table_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add FILE and how to read it. A command receives them as `open_table`, which returns the `Table`."""

    @functools.wraps(command)
    def gathered(file: Path, column: tuple[str, ...], **given: Any) -> None:
        from ..data.table import Table

        keywords = {name: given.pop(name) for name in ("sheet", "encoding", "header")}
        command(open_table=functools.partial(Table, file, column, **keywords), **given)

    return _with_flags(gathered, [click.argument("file", type=_FILE), *_TABLE_FLAGS])


def labelled_flags(command: Callable[..., None]) -> Callable[..., None]:
    return table_flags(questions_flag(_labels_flag(first_level_flag(command))))


def label_columns(labels: tuple[str, ...], asked: dict[str, Any]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for given in labels:
        key, _, name = given.partition("=")
        if key == "*" and name:
            columns = {key: name for key, spec in asked.items() if spec["type"] == "noul"} | columns
        elif key in asked and name:
            columns[key] = name
        else:
            raise click.UsageError(f"--labels takes QUESTION=COLUMN, and the questions are {some(asked)}")
    return columns


def read_labelled(
    table: "Table", asked: dict[str, Any], labels: tuple[str, ...], first_level: int | None, required: bool
) -> list["Example"]:
    """Say which columns are read, and read them."""
    from ..data.labelled import find_labels, read_examples

    questions = parse_questions(asked)
    columns = find_labels(table, questions, label_columns(labels, asked), required)
    found = f"labels from {some(dict.fromkeys(columns.values()))}" if columns else "no labels"
    missing = [key for key in asked if key not in columns] if columns else []
    click.echo(f"{table.describe()}, and {found}{f' (none for {some(missing)})' * bool(missing)}.", err=True)
    return read_examples(
        table, questions, None, required, label_columns(labels, asked), first_level=first_level
    )


def load_labelled(
    model: ModelFlags,
    open_table: Callable[[], "Table"],
    questions: str | None,
    labels: tuple[str, ...],
    first_level: int | None,
) -> tuple["Agent", list["Example"], dict[str, Any]]:
    """Unless the questions are the model's own, a mistake in the table shows before the model loads."""
    from ..data.labelled import find_labels

    table = open_table()
    given = read_questions(questions) if questions else table.questions
    agent = None if given or questions else model.load()
    asked = own_questions(agent) if agent else given
    if not questions:
        present = find_labels(table, parse_questions(asked), label_columns(labels, asked))
        if not present:
            raise click.UsageError(
                f"{table} has no column for any question of {agent.name if agent else 'its rows'} "
                f"({some(asked)}); name one of {some(table.columns)} with --labels QUESTION=COLUMN"
            )
        asked = {key: asked[key] for key in present}
    examples = read_labelled(table, asked, labels, first_level, required=True)
    return agent or model.load(), examples, asked
