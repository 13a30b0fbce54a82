"""An MCP server on the official Python SDK: over HTTP if a port is given, else over stdio."""

import asyncio
import sys
from pathlib import Path
from typing import Any

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("interop")


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
def inspect(context: Context) -> dict[str, Any]:
    """Tells which protocol revision and `_meta` this call came with."""
    return {"revision": context.protocol_version, "meta": dict(context.request_context.meta or {})}


@server.tool()
async def count(to: int, context: Context) -> str:
    """Reports each number up to `to` as progress."""
    for number in range(1, to + 1):
        await context.report_progress(number, to, f"at {number}")
    return "counted"


@server.tool()
async def hold(folder: str) -> str:
    """Creates `began` in the folder and waits for `release`; if cancelled, creates `cancelled`."""
    Path(folder, "began").touch()
    try:
        while not Path(folder, "release").exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        Path(folder, "cancelled").touch()
        raise
    return "released"


if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run("stdio")
