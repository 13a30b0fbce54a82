"""Uses the door with the official client. It takes a URL, a mode and a scratch folder."""

import asyncio
import json
import os
import sys
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def appears(file: Path) -> None:
    while not file.exists():
        await asyncio.sleep(0.02)


async def main(url: str, mode: str, folder: str) -> None:
    headers = {"authorization": f"Bearer {os.environ['TOKEN']}"}
    http = httpx2.AsyncClient(headers=headers, timeout=None, trust_env=False)
    steps = []

    async def note(progress: float, total: float | None, message: str | None) -> None:
        steps.append([progress, total, message])

    async with http, Client(streamable_http_client(url, http_client=http), mode=mode) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        await client.call_tool("py__count", {"to": 3}, progress_callback=note)
        refused = await client.call_tool("py__add", {"a": "one", "b": 2})
        answer = await client.call_tool("bot", {"text": "hello"})

        held = asyncio.create_task(client.call_tool("py__hold", {"folder": folder}))
        await appears(Path(folder, "began"))
        held.cancel()
        await appears(Path(folder, "cancelled"))

        added = await client.call_tool("py__add", {"a": 2, "b": 3})
        seen = {
            "revision": client.protocol_version,
            "tools": tools,
            "progress": steps,
            "refused": refused.is_error,
            "answer": answer.content[0].text,
            "sum": added.structured_content,
        }
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
