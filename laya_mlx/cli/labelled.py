"""What the commands that read labels share: a labelled file, its questions, and the model."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..questions import read_questions
from .shared import ModelFlags, own_questions, questions_flag

if TYPE_CHECKING:
    from ..agent import Agent
    from ..data.labelled import Example

file_argument = click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
column_flag = click.option("--column", metavar="NAME", help="The column to read.  [default: text, or state]")
_labels_flag = click.option(
    "--labels",
    metavar="QUESTION=COLUMN",
    multiple=True,
    help="Where a question's labels are, if not in a column of its id. Repeat for more.",
)


def labelled_flags(command: Callable[..., None]) -> Callable[..., None]:
    return file_argument(questions_flag(column_flag(_labels_flag(command))))


def label_columns(labels: tuple[str, ...], asked: dict[str, Any]) -> dict[str, str]:
    from ..data.table import some

    columns = {}
    for given in labels:
        key, _, name = given.partition("=")
        if key not in asked or not name:
            raise click.UsageError(f"--labels takes QUESTION=COLUMN, and the questions are {some(asked)}")
        columns[key] = name
    return columns


def load_labelled(
    model: ModelFlags, file: Path, questions: str | None, column: str | None, labels: tuple[str, ...]
) -> tuple["Agent", list["Example"], dict[str, Any]]:
    """With a questions file, a mistake in the table shows before the model loads."""
    from ..data.labelled import read_examples
    from ..data.table import Table, some
    from ..questions import parse_questions

    table = Table(file, column)
    agent = None if questions else model.load()
    asked = own_questions(agent) if agent else read_questions(str(questions))
    columns = label_columns(labels, asked)
    if agent:
        present = {key: spec for key, spec in asked.items() if key in columns or table.find(key)}
        if not present:
            raise click.UsageError(
                f"{file} has no column for any question of {agent.name} ({some(asked)}); "
                f"name one of {some(table.columns)} with --labels QUESTION=COLUMN"
            )
        asked = present
    examples = read_examples(file, parse_questions(asked), column, label_columns=columns)
    return agent or model.load(), examples, asked
