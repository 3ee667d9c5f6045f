"""Call an MCP server in this process."""

import asyncio
import json

from mcp import Client


def talk(server, *calls):
    """The replies to `calls` in one session: JSON for a success, and the message for a failure."""

    async def session():
        async with Client(server) as client:
            return [await client.call_tool(name, arguments) for name, arguments in calls]

    replies = asyncio.run(session())
    for reply in replies:
        assert reply.is_error or json.loads(reply.content[0].text) == reply.structured_content
    return [reply.content[0].text if reply.is_error else reply.structured_content for reply in replies]
