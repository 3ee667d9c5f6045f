import click

from .shared import ModelFlags, model_flags


@click.command("mcp")
@model_flags
def command(model: ModelFlags) -> None:
    """Offer the model as MCP tools over stdio. An MCP client starts this command for you.

    Without --model, each text's language picks a published checkpoint, which loads when first needed.

    \b
    Example, in a client's settings:
      {"mcpServers": {"laya": {"command": "laya-mlx", "args": ["mcp", "--model", "starter"]}}}
    """
    if not model.model and (model.subfolder or model.calibration or model.fallback):
        raise click.UsageError("--subfolder, --calibration and --fallback need --model")
    from ..mcp import DecisionServer
    from ..router import Router

    DecisionServer(model.load() if model.model else Router(agent_kwargs=model.keywords)).run()
