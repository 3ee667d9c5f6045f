from functools import cache
from pathlib import Path

import click

from .labelled import ExampleFlags, example_flags
from .shared import ModelFlags, model_flags, print_json


@click.command("eval")
@example_flags()
@click.option(
    "--precision",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    help="Find the thresholds that give this precision.",
)
@click.option(
    "--order-rows",
    type=click.IntRange(0),
    default=100,
    show_default=True,
    help="Rows of each question to ask again with the options shuffled.",
)
@click.option(
    "--robustness-rows",
    type=click.IntRange(0),
    default=200,
    show_default=True,
    help="Rows of each question to ask again in a dict, with a signature and in a letter.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Picks those rows.")
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw reliability to this file."
)
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@model_flags
def command(
    data: ExampleFlags,
    model: ModelFlags,
    precision: float,
    order_rows: int,
    robustness_rows: int,
    seed: int,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Measure a model on labelled rows, and find the threshold for a wanted precision.

    FILE is any table that `label` reads, with a text column and a column for each question. Without
    --questions, a model that has questions of its own is asked those that have a column.

    \b
    Example:
      laya-mlx eval test.csv --model starter --labels intent=category --plot reliability.png
    """
    from ..evaluation.evaluate import evaluate
    from ..evaluation.printing import as_text

    if plot:  # a missing extra or a bad name is refused before the long part
        from ..evaluation.plot import check_name, plot_reliability

        check_name(plot)
    load = cache(model.load)
    labelled = data.open(model_questions=lambda: load().questions)
    report = evaluate(
        load(),
        labelled,
        labelled.questions,
        precision=precision,
        order_rows=order_rows,
        robustness_rows=robustness_rows,
        seed=seed,
        progress=True,
    )
    if as_json:
        print_json({"model": load().name, **report})
    else:
        click.echo(as_text(report))
    if plot:
        plot_reliability(report, plot)
