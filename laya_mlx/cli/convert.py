from pathlib import Path

import click

from .shared import print_json


@click.command("convert")
@click.option("--model", "-m", default="english", show_default=True, help="A folder, hub id or short name.")
@click.option("--subfolder", help="The checkpoint's folder inside a bundle.")
@click.option("--revision", help="A hub branch, tag or commit.")
@click.option("--output", "-o", required=True, type=click.Path(path_type=Path), help="A new folder.")
@click.option("--dtype", type=click.Choice(["float16", "float32"]), default="float16", show_default=True)
@click.option("--quantize", type=click.Choice(["8"]), help="Store the layers' matrices in this many bits.")
def command(
    model: str, subfolder: str | None, revision: str | None, output: Path, dtype: str, quantize: str | None
) -> None:
    """Write a checkpoint in another precision. `load` never needs this first.

    \b
    Example:
      laya-mlx convert --model multilingual --quantize 8 --output multilingual-8bit
    """
    from ..checkpoint import Checkpoint, locate
    from ..checkpoint.write import convert, new_folder
    from ..engine.device import prepare

    prepare()
    with new_folder(output):
        convert(Checkpoint(locate(model, subfolder, revision)), output, dtype, bool(quantize))
    print_json({"output": str(output), "dtype": dtype} | ({"quantize": 8} if quantize else {}))
