from pathlib import Path
from typing import Any

import click

from ..files import check_absent, reserved
from .labelled import labelled_flags, load_labelled
from .shared import ModelFlags, model_flags, print_json


@click.command("calibrate")
@labelled_flags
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
def command(model: ModelFlags, output: Path, overwrite: bool, as_json: bool, **data: Any) -> None:
    """Fit temperatures on labelled rows that the model was not trained on.

    FILE is as for `eval`. Apply the output with --calibration, or with load(calibration=...).

    \b
    Example:
      laya-mlx calibrate held-out.csv --model starter --labels intent=category --output calibration.json
    """
    from ..evaluation.calibrate import calibrate
    from ..evaluation.printing import block

    with reserved(output):
        if not overwrite:
            check_absent(output)
        figures = calibrate(*load_labelled(model, **data), output, progress=True, overwrite=overwrite)
    if as_json:
        print_json({"output": str(output), "questions": figures})
        return
    for key, found in figures.items():
        rows = [
            (name.replace("_", " "), f"{before:.3f} -> {found['after'][name]:.3f}")
            for name, before in found["before"].items()
        ]
        click.echo(block(f"{key} ({found['rows']:,} rows)", rows).encode("utf-8", "backslashreplace"))
    click.echo(f"Wrote {output}. These figures are from the fitted rows; measure on others with `eval`.")
