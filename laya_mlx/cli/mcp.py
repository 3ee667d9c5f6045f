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
    from ..mcp import DecisionServer

    DecisionServer(model.runner()).run()
