import shlex
from functools import partial
from pathlib import Path
from typing import Any

import click

from ..frames import some
from ..questions import read_questions
from .labelled import first_level_flag, label_columns, table_flags
from .shared import print_json, questions_flag


@click.command("fit")
@table_flags
@click.option("--output", "-o", required=True, type=click.Path(path_type=Path), help="A new folder.")
@click.option(
    "--labels",
    metavar="[QUESTION=]COLUMN",
    multiple=True,
    help="A column of labels: a choice, yes or no, or several labels. Repeat for more.",
)
@questions_flag
@first_level_flag
@click.option(
    "--model",
    "-m",
    help="A ModernBERT embedder, or a checkpoint.  [default: IBM's granite-embedding-small-english-r2]",
)
@click.option("--teacher", metavar="MODEL", help="Answers wherever FILE has no label.")
@click.option(
    "--precision",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="Save the thresholds that assure this precision. The model abstains under them.",
)
@click.option(
    "--agreement",
    type=float,
    metavar="SHARE",
    help="FILE is a decision log. Save the thresholds at which, with the logged model as --fallback, "
    "this share of the answers are that model's.",
)
@click.option("--device", help="gpu or cpu.  [default: a GPU if there is one]")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
def command(
    open_table: partial[Any], labels: tuple[str, ...], questions: str | None, as_json: bool, **keywords: Any
) -> None:
    """Make a model for your own questions from FILE, a table of texts and their labels.

    Ten examples of each label go a long way. A table of two columns needs no other flag.

    \b
    Example:
      laya-mlx fit examples.csv --output my-model
    """
    from ..data.infer import open_examples
    from ..training.fit.fit import fit
    from ..training.fit.review import as_text

    given = {name: value for name, value in keywords.items() if value is not None}
    if "agreement" in given:
        from ..training.agreement import traffic

        (log, column), reading = open_table.args, open_table.keywords
        report = fit(
            log, questions=questions, labels=labels, column=column, progress=True, **reading, **given
        )
        if as_json:
            return print_json(report)
        saved = f"Saved. Try: laya-mlx serve --model {shlex.quote(report['output'])} --fallback TEACHER"
        return click.echo(f"{traffic.as_text(report)}\n\n{saved}")
    table = open_examples(*open_table.args, **open_table.keywords)
    asked = read_questions(questions) if questions else None
    columns: Any = labels
    if any("=" in given and not table.find(given) for given in labels):
        pairs = ((given.partition("=")[0], given.split("=", 1)[-1]) for given in labels)
        columns = label_columns(labels, asked) if asked else dict(pairs)
    click.echo(f"{table.describe()}{f', and labels from {some(labels)}' * bool(labels)}.", err=True)
    report = fit(table, questions=asked, labels=columns, progress=True, **given)
    if as_json:
        return print_json(report)
    click.echo(as_text(report).encode("utf-8", "backslashreplace"))
    return click.echo(f'\nSaved. Try: laya-mlx predict --model {shlex.quote(report["output"])} "a text"')
