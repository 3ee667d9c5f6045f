"""An MCP server that reads one folder's visible files: `python -m demos.tool_loop.file_server FOLDER`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import WithJsonSchema

from laya_mlx import InputError

MAX_FILES = 200
MAX_CHARACTERS = 2000


def visible_files(root: Path) -> list[str]:
    """Ordinary files, by their paths from `root`. Links are left out, since they can lead anywhere."""
    names = []
    for folder, below, files in os.walk(root):
        below[:] = [name for name in below if not name.startswith(".")]
        paths = (Path(folder, name) for name in files if not name.startswith("."))
        names += [str(path.relative_to(root)) for path in paths if path.is_file() and not path.is_symlink()]
        if len(names) > MAX_FILES:
            raise InputError(f"{root} has over {MAX_FILES} files; give a smaller folder")
    if not names:
        raise InputError(f"{root} has no files to read")
    return sorted(names)


def build(root: Path) -> MCPServer:
    server, names = MCPServer("files", log_level="WARNING"), visible_files(root)

    @server.tool()
    def list_files() -> str:
        """list the names of the files"""
        return _capped("\n".join(names))

    # The names are in the schema, because a small chat model otherwise invents paths.
    @server.tool()
    def read_file(path: Annotated[str, WithJsonSchema({"type": "string", "enum": names})]) -> str:
        """read the text of one file"""
        if path not in names:
            raise ToolError(f"{path!r} is not one of the files")
        with (root / path).open(encoding="utf-8", errors="replace") as file:
            return _capped(file.read(MAX_CHARACTERS + 1))

    return server


def _capped(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}\n(the rest is cut)"


if __name__ == "__main__":
    build(Path(sys.argv[1])).run()
