from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ..training.config import TrainConfig
from .shared import print_json
from .train_flags import train_flags


@click.command("train")
@train_flags(TrainConfig(), labels_required=True)
@click.option(
    "--model", "-m", default="english", show_default=True, help="A checkpoint or a ModernBERT encoder."
)
@click.option(
    "--layers", default="all", show_default=True, help="What learns: head, all, or the top N layers."
)
@click.option("--keep-layers", type=int, help="Drop the encoder's layers past the first N, for speed.")
@click.option("--max-len", type=click.IntRange(16, 8192), help="Tokens in a row.  [default: the model's]")
def command(
    examples: list[Any],
    questions: dict[str, Any],
    output: Path,
    recipe: TrainConfig,
    model: str,
    layers: str,
    keep_layers: int | None,
    max_len: int | None,
) -> None:
    """Fine-tune on FILE, a table with a text column and a column for each question.

    If the run is killed, the same command resumes it.

    \b
    Example:
      laya-mlx train tickets.csv --questions questions.json --layers 6 --output tuned
    """
    from ..training.base_model import open_base_model
    from ..training.train import train

    named = {"head": 0, "all": None}
    if layers not in named and not layers.isdecimal():
        raise click.BadParameter("use head, all or a number", param_hint="--layers")
    recipe = replace(recipe, layers=named[layers] if layers in named else int(layers))
    start = open_base_model(model, recipe.seed)
    if keep_layers is not None:
        start = start.shortened(keep_layers)
    if max_len:
        start.cfg["max_len"] = max_len
    print_json({"output": str(output)} | train(start, examples, questions, output, recipe))
