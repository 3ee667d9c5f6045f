import math

import click

from .. import __version__
from .shared import ModelFlags, model_flags


@click.command("info")
@model_flags
def command(model: ModelFlags) -> None:
    """Show the device, precision, BLAS and checkpoint in use. Downloads nothing."""
    import mlx.core as mx

    from ..checkpoint import DEFAULT_MODEL, Checkpoint, locate
    from ..engine import choose
    from ..engine.linux_cpu import blas
    from ..errors import CheckpointError

    device, dtype = choose(model.device, model.dtype)
    facts = {"laya-mlx": __version__, "MLX": mx.__version__, "device": device, "precision": dtype}  # type: ignore[attr-defined]
    facts |= {"BLAS": blas.describe(), "checkpoint": model.model or DEFAULT_MODEL}
    try:
        folder = locate(facts["checkpoint"], model.subfolder, model.revision, local_files_only=True)
    except CheckpointError as error:
        if not error.__cause__:
            raise
        facts["folder"] = "not downloaded yet"
    else:
        checkpoint = Checkpoint(folder)
        config = checkpoint.config
        size = sum(map(math.prod, config.shapes().values())) / 1e6
        facts["folder"] = str(folder)
        facts["size"] = f"{size:,.1f}M parameters, {len(config.local)} layers, {config.width} wide"
        facts["row"] = f"{checkpoint.limits.max_len} tokens"
        facts["questions"] = ", ".join(checkpoint.cfg.get("questions", ["any"]))
    for name, value in facts.items():
        click.echo(f"{name:<11}{value}")
