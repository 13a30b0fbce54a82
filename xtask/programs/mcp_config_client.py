"""Calls `add` on each server of an `mcpServers` file, with the official Python client."""

import asyncio
import json
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client


async def main() -> None:
    for server in json.loads(Path(sys.argv[1]).read_text())["mcpServers"].values():
        way = server.get("url") or stdio_client(StdioServerParameters(**server))
        async with Client(way) as client:
            await client.list_resources()
            print((await client.call_tool("add", {"a": 2, "b": 3})).content[0].text)


asyncio.run(main())
