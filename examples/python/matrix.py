"""A bot that answers a Matrix room until Ctrl-C.

It needs MATRIX_URL, MATRIX_USER, MATRIX_TOKEN and MATRIX_ROOM, a room that the user has joined.
"""

import asyncio
import os

from pillion import Node

CHAT = {
    "homeserver_url": "${MATRIX_URL}",
    "user_id": "${MATRIX_USER}",
    "access_token": "{{secret:MATRIX_TOKEN}}",
    "room_ids": ["${MATRIX_ROOM}"],
    "agent": "shout",
}


async def shout(text: str) -> str:
    return text.upper()


async def main() -> None:
    config = {"bridges": [{"name": "chat", "type": "matrix_event", "config": CHAT}]}
    async with Node(config, data=".pillion") as node:
        await node.serve_agent(shout, "shout")
        greeting = {"room_id": os.environ["MATRIX_ROOM"], "text": "I am listening."}
        await node.bus.publish("matrix.message.send", greeting)
        await node.wait_for_signal()


asyncio.run(main())
