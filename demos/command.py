"""What the gateway's and the tool loop's commands have in common."""

import os
from pathlib import Path
from typing import Any

import click

import laya_mlx
from laya_mlx.decisions.gate import RISKS
from laya_mlx.runner import Runner
from laya_mlx.training.run import digest

TABLES = Path(__file__).with_name("tables")  # model-written and model-labelled
model_flag = click.option("--model", help="A Laya checkpoint.  [default: one fitted to the demo's table]")
port_flag = click.option(
    "--port", type=click.IntRange(1, 65535), default=11434, help="Ollama's, on 127.0.0.1."
)
max_tokens_flag = click.option("--max-tokens", type=click.IntRange(1), default=256, help="In one chat reply.")
risk_flag = click.option(
    "--risk", type=click.Choice(list(RISKS)), default="medium", help="How sure the gate must be to pass."
)
min_confidence_flag = click.option(
    "--min-confidence", type=click.FloatRange(0, 1), default=0.6, help="A choice below this is unsure."
)
NOT_ANSWERED = 3  # click exits with 1 after an error and 2 after bad usage


class Demo(click.Command):
    def __init__(self, name: str, **keywords: Any) -> None:
        super().__init__(name, context_settings={"show_default": True}, **keywords)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (laya_mlx.LayaError, OSError) as error:
            raise click.ClickException(str(error)) from error


def load(model: str | None, name: str, questions: dict[str, Any], columns: list[str]) -> Runner:
    """`model`, or one fitted to the demo's table. That is kept until the table or a question changes."""
    if model:
        return laya_mlx.load(model)
    table = TABLES / f"{name}.csv"
    version = digest([table.read_bytes(), questions, laya_mlx.__version__])[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    if not (folder := cache / "laya-mlx" / "demos" / f"{name}-{version}").exists():
        click.echo(f"Fitting a model to {table}, once, into {folder}", err=True)
        laya_mlx.fit(table, folder, questions=questions, column=columns)
    return laya_mlx.load(folder)
