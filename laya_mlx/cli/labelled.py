"""What the commands that read tables share: the file, how to read it, its labels and its questions."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..text import escape_terminal
from .shared import questions_flag

if TYPE_CHECKING:
    from ..data.labelled import Labelled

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
    click.option("--encoding", metavar="NAME", help="Such as cp1250.  [default: detected]"),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
]
_labels_flag = click.option(
    "--labels",
    metavar="[QUESTION=]COLUMN",
    multiple=True,
    help="A column of labels, where it is not named for its question. Repeat for more; * is every noul.",
)
_first_level_flag = click.option(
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
        return _with_flags(gathered, [file, *_TABLE_FLAGS, questions_flag, _labels_flag, _first_level_flag])

    return decorate


def _with_flags(command: Command, flags: list[Any]) -> Command:
    for flag in reversed(flags):
        command = flag(command)
    return command


def table_flags(command: Command) -> Command:
    """Add FILE and how to read it. A command receives them as `open_table`, which returns the `Table`."""

    @functools.wraps(command)
    def gathered(file: Path, column: tuple[str, ...], **given: Any) -> None:
        from ..data.table import Table

        keywords = {name: given.pop(name) for name in ("sheet", "encoding", "header")}
        command(open_table=functools.partial(Table, file, column, **keywords), **given)

    return _with_flags(gathered, [click.argument("file", type=_FILE), *_TABLE_FLAGS])
