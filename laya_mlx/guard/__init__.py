"""A pre-tool hook for coding agents: judge a tool call before it runs."""
