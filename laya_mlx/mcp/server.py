"""An MCP server that offers the tools, and tells the caller what is wrong with a call."""

import inspect
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.types import CallToolResult, InputRequiredResult, Tool, ToolAnnotations

from .. import __version__
from ..agent import Agent
from ..errors import LayaError
from ..router import Router
from .tools import TOOLS, Tools

_READ_ONLY = ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False)


class DecisionServer(MCPServer):
    """The tools over one agent or a Router. `run()` serves them on stdio."""

    def __init__(self, runner: Agent | Router) -> None:
        tools = Tools(runner)
        super().__init__("laya", version=__version__, instructions=tools.instructions(), log_level="WARNING")
        self._arguments: dict[str, list[str]] = {}
        self._unlisted = {f"laya_{tool}" for tool in TOOLS if tool not in tools.offered()}
        for name, tool in {f"laya_{tool}": getattr(tools, tool) for tool in TOOLS}.items():
            self.add_tool(tool, name, description=inspect.getdoc(tool), annotations=_READ_ONLY)
            self._arguments[name] = list(inspect.signature(tool).parameters)

    async def list_tools(self) -> list[Tool]:
        """A tool that is not listed can still be called, with a question worded as the model learned it."""
        return [tool for tool in await super().list_tools() if tool.name not in self._unlisted]

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        # The SDK drops arguments that it does not know, so a misspelt threshold would gate nothing.
        known = self._arguments.get(name)
        if known is not None and (unknown := arguments.keys() - known):
            raise ToolError(
                f"{name} has no argument {min(unknown)!r}; it takes: {', '.join(known) or 'none'}"
            )
        try:
            return await super().call_tool(name, arguments, context)
        except UnexpectedToolError as error:  # the SDK hides the text of every error but its own
            if isinstance(error.__cause__, LayaError):
                raise ToolError(str(error.__cause__)) from None
            raise
