import os
import sys
import warnings
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ..errors import needs_extra
from ..files import decode, read_bytes
from ..serve import units
from ..serve.settings import Settings
from .shared import ModelFlags, model_flags

# Other Laya servers read these. Models here stay loaded from the start, and no option needs a cap of its own.
_NO_EFFECT = (
    "PRELOAD",
    "MAX_LOADED",
    "IDLE_UNLOAD_SECONDS",
    "EXTRA_MODELS",
    "THREADS",
    "TOURNAMENT_GROUP",
    "MAX_TOKEN_BUDGET",
    "MAX_BATCH_TOKENS",
)


def _setting(flag: str, text: str, **more: Any) -> Any:
    default = getattr(Settings, flag.removeprefix("--").replace("-", "_"))
    return click.option(flag, default=default, show_default=bool(default), help=text, **more)


@click.command("serve", context_settings={"auto_envvar_prefix": "LAYA"})
@model_flags
@_setting("--host", "Any address but loopback needs an API key.")
@_setting("--port", "0 takes any free one.", type=click.IntRange(0, 65535))
@click.option(
    "--api-key-file", metavar="FILE", help="Require the bearer key in this file, or set LAYA_API_KEY."
)
@_setting(
    "--allow-host", "A further name, such as a proxy's, for Host and Origin.", multiple=True, metavar="NAME"
)
@_setting("--models", "With no --model, the Router's checkpoints, each NAME or NAME=FOLDER.", metavar="LIST")
@_setting("--default-model", "The Router's choice for a state with no words.", metavar="NAME")
@_setting("--auto-task", "Route known workflows to typed-decisions.", is_flag=True)
@_setting("--jev-strict", "Leave the x_ fields out of replies.", is_flag=True)
@_setting("--log", "Record every decision in this SQLite file.", metavar="FILE")
@_setting("--log-states", "Keep the states there too, for replay and distill.", is_flag=True)
@_setting("--max-concurrent", "Requests accepted at once; more get 503.", type=click.IntRange(1))
@_setting("--max-body", "Bytes in a body, before and after decompression.", type=click.IntRange(1))
@_setting("--max-work", "Characters in a request's states, times its questions.", type=click.IntRange(1))
@_setting(
    "--upload-seconds",
    "Time for a body to arrive, or a client to read on.",
    type=click.FloatRange(0, min_open=True),
)
@_setting("--root-path", "The prefix that a reverse proxy strips.", metavar="PATH")
@_setting(
    "--log-level",
    "debug adds a line for each request.",
    type=click.Choice(["debug", "info", "warning", "error", "critical"], case_sensitive=False),
)
@click.option(
    "--print-service",
    type=click.Choice(["launchd", "systemd"]),
    is_flag=False,
    flag_value="launchd" if sys.platform == "darwin" else "systemd",
    allow_from_autoenv=False,
    help="Print a service file for the other flags, and exit.",
)
def command(model: ModelFlags, api_key_file: str | None, print_service: str | None, **given: Any) -> None:
    """Serve Jev's and OpenAI's decision APIs, a gate for agents and a playground on this machine.

    Each flag is also a variable: LAYA_PORT for --port, and so on. SIGHUP loads the models again.

    \b
    Examples:
      laya-mlx serve --model starter
      laya-mlx serve --log decisions.db --print-service
    """
    key = os.environ.get("LAYA_API_KEY") or None
    if api_key_file:
        key = decode(read_bytes(api_key_file), api_key_file).strip()
    settings = Settings(api_key=key, **given)
    name = None if model.routed else model.model
    if print_service:
        if key and not api_key_file:
            raise click.UsageError("others can read a service file; put the key in --api-key-file instead")
        click.echo(getattr(units, print_service)(_command_line(), Path.cwd()), nl=False)
        return
    for variable in _NO_EFFECT:
        if os.environ.get(f"LAYA_{variable}"):
            warnings.warn(f"LAYA_{variable} has no effect on this server", stacklevel=1)
    with needs_extra("serve"):
        from ..serve.models import Models
        from ..serve.run import serve
    serve(lambda: Models(name, model.keywords, settings), settings)


def _command_line() -> list[str]:
    """This invocation, with what came from variables spelt out as flags."""
    ctx, words = click.get_current_context(), [sys.executable, "-m", "laya_mlx", "serve"]
    for flag in ctx.command.params:
        name = flag.name or ""
        if name != "print_service" and ctx.get_parameter_source(name) is not ParameterSource.DEFAULT:
            given = ctx.params[name]
            for value in given if isinstance(given, tuple) else [given]:
                if value is not False:
                    words.append(flag.opts[0] if value is True else f"{flag.opts[0]}={value}")
    return words
