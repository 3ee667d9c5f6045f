"""The flags that `train` and `distill` share."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ..questions import read_questions
from ..training.train.config import TrainConfig
from .labelled import labelled_flags, read_labelled

_FLAGS = {
    "epochs": (float, "Passes over the rows."),
    "learning_rate": (float, "At its peak."),
    "batch_rows": (int, "Rows in a step."),
    "validation": (float, "The share of texts kept for early stopping and calibration."),
    "patience": (int, "Checks without a gain before stopping, of 8 in a run."),
    "negatives": (float, "'No' rows for each 'yes' row of a noul, in an epoch.  [default: all]"),
    "dropout": (float, "The share of a text's tokens hidden at each step."),
    "haystack": (float, "The share of a noul's rows set among 'no' texts, to prepare it for long states."),
    "seed": (int, "Decides the split, the order and new weights."),
    "keep_weak": (bool, "Write the output even if it does no better than the commonest label."),
}
Command = Callable[..., None]


def train_flags(defaults: TrainConfig, labels_required: bool) -> Callable[[Command], Command]:
    """Add the files and the settings. A command receives `examples`, `questions`, `output` and `settings`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(
            open_table: Any, questions: str | None, labels: Any, first_level: int | None, **given: Any
        ) -> None:
            table = open_table()
            asked = read_questions(questions) if questions else table.questions
            if not asked:
                raise click.UsageError("give the questions to learn with --questions FILE")
            settings = replace(defaults, **{name: given.pop(name) for name in _FLAGS})
            examples = read_labelled(table, asked, labels, first_level, labels_required)
            command(examples=examples, questions=asked, settings=settings, **given)

        for name, (kind, text) in reversed(_FLAGS.items()):
            flag, default = "--" + name.replace("_", "-"), getattr(defaults, name)
            gathered = click.option(
                flag, type=kind, is_flag=kind is bool or None, default=default, show_default=True, help=text
            )(gathered)
        output = click.option(
            "--output", "-o", required=True, type=click.Path(path_type=Path), help="A new folder."
        )
        return labelled_flags(output(gathered))

    return decorate
