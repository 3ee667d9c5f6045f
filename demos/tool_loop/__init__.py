"""A tool loop: Laya picks and approves each call, a chat model fills it in, and an MCP server runs it."""
