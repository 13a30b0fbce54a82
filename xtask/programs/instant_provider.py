"""A model provider that takes no time. Arguments: a port, a folder and a number of streams.

It answers `/v1/API` with the file `API`, which holds a whole HTTP response, or with `API.next` if
there is one and the request has a tool's result. What follows a NUL byte is held back until that
number of requests wait for it.
"""

import asyncio
import re
import sys
from pathlib import Path
from typing import cast

PORT, TOGETHER = int(sys.argv[1]), int(sys.argv[3])
REPLIES = {file.name: file.read_bytes().split(b"\0") for file in Path(sys.argv[2]).iterdir()}
HEAD = re.compile(rb"POST \S*/(\w+) .*?content-length: (\d+).*?\r\n\r\n", re.I | re.S)
waiting: list[asyncio.Transport] = []


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self.read = cast(asyncio.Transport, transport), bytearray()

    def data_received(self, data: bytes) -> None:
        self.read += data
        head = HEAD.match(self.read)
        if not head or len(self.read) < head.end() + int(head[2]):
            return
        api = head[1].decode()
        if f"{api}.next" in REPLIES and b"tool_call_id" in self.read:
            api += ".next"
        self.read = bytearray()
        first, *rest = REPLIES[api]
        self.transport.write(first)
        if rest:
            waiting.append(self.transport)
        if len(waiting) == TOGETHER:
            while waiting:
                waiting.pop().write(rest[0])


async def serve() -> None:
    loop = asyncio.get_running_loop()
    await (await loop.create_server(Connection, "127.0.0.1", PORT, backlog=4096)).serve_forever()


asyncio.run(serve())
