from functools import cache
from pathlib import Path

import click

from ..files import reserved
from .labelled import ExampleFlags, example_flags
from .shared import ModelFlags, model_flags, print_json


@click.command("calibrate")
@example_flags()
@click.option(
    "--output",
    "-o",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.",
)
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@model_flags
def command(data: ExampleFlags, model: ModelFlags, output: Path, overwrite: bool, as_json: bool) -> None:
    """Fit temperatures on labelled rows that the model was not trained on.

    FILE is as for `eval`. Apply the output with --calibration, or with load(calibration=...).

    \b
    Example:
      laya-mlx calibrate held-out.csv --model starter --labels intent=category --output calibration.json
    """
    from ..evaluation.calibrate import calibrate, check_output
    from ..evaluation.printing import block

    with reserved(output):
        check_output(output, [data.file, data.keywords.get("questions")], overwrite)
        load = cache(model.load)
        labelled = data.open(model_questions=lambda: load().questions)
        figures = calibrate(load(), labelled, labelled.questions, output, progress=True, overwrite=overwrite)
    if as_json:
        print_json({"output": str(output), "questions": figures})
        return
    for key, found in figures.items():
        rows = [
            (name.replace("_", " "), f"{before:.3f} -> {found['after'][name]:.3f}")
            for name, before in found["before"].items()
        ]
        click.echo(block(f"{key} ({found['rows']:,} rows)", rows))
    click.echo(f"Wrote {output}. These figures are from the fitted rows; measure on others with `eval`.")
