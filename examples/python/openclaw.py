"""Streams an answer from an OpenClaw gateway. It needs OPENCLAW_TOKEN."""

import asyncio

from pillion import Node

GATEWAY = {
    "base_url": "${OPENCLAW_URL:-http://localhost:18789/v1}",
    "token": "{{secret:OPENCLAW_TOKEN}}",
    "model": "openclaw/default",
}


async def main() -> None:
    config = {"bridges": [{"name": "claw", "type": "openclaw_chat_sse", "config": GATEWAY}]}
    async with Node(config) as node:
        question = {"text": "What is the capital of France?"}
        async for frame in node.bus.stream("claw", question, session="geography"):
            print("\n" if frame.is_final else frame.payload["delta"], end="", flush=True)


asyncio.run(main())
