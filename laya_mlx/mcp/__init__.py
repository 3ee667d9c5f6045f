"""The model as tools for an MCP client."""

from ..errors import needs_extra

with needs_extra("mcp"):
    from .server import DecisionServer

__all__ = ["DecisionServer"]
