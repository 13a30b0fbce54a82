"""The Python package under work of a given size: `WORK SIZE SECONDS`, on the text in `text.txt`.

It prints the units of work in a second, the p50 and p99 of one repeat, and its peak memory.
"""

import asyncio
import json
import resource
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from pillion import Call, Node, Observer

TEXT = Path("text.txt").read_text()

# It gives the units of work that it has done.
Work = Callable[[], Awaitable[int]]


def conversation(size: int) -> object:
    """About `size` bytes of messages, each with a part that nests eight levels deep."""
    nested: object = {"score": 0.25, "tags": ["a", None, True]}
    for level in range(6):
        nested = {"level": level, "below": nested}
    message = {"role": "user", "content": TEXT, "state": nested}
    return {"messages": [message] * (size // len(json.dumps(message, ensure_ascii=False).encode()))}


async def invoke(node: Node, size: int) -> Work:
    payload = conversation(size)

    async def echo(call: Call) -> object:
        return call.payload

    async def work() -> int:
        assert await node.bus.invoke("echo", payload) == payload
        return 1

    await node.bus.serve("echo", echo)
    return work


async def recode(_: Node, size: int) -> Work:
    payload = conversation(size)

    async def work() -> int:
        there = json.loads(json.dumps(payload, ensure_ascii=False).encode())
        assert json.loads(json.dumps(there, ensure_ascii=False).encode()) == payload
        return 1

    return work


async def streams(node: Node, size: int) -> Work:
    all_open = asyncio.Barrier(size)

    async def speak(call: Call) -> None:
        await all_open.wait()
        for _ in range(10):
            await call.delta({"delta": TEXT})
            await asyncio.sleep(0)

    async def read() -> int:
        return sum([it.payload == {"delta": TEXT} async for it in node.bus.stream("speak")])

    async def work() -> int:
        assert await asyncio.gather(*(read() for _ in range(size))) == [10] * size
        return 10 * size

    await node.bus.serve("speak", speak, concurrency=2 * size)
    return work


async def observe(node: Node, size: int) -> Work:
    async def agent(text: str, observe: Observer) -> str:
        for order in range(size):
            observe.tool_result(observe.tool_call("lookup", {"order": order}), {"note": text})
        return text

    async def work() -> int:
        assert await node.bus.invoke("agent", {"text": TEXT}) == {"text": TEXT}
        return size

    await node.serve_agent(agent, "agent")
    await work()
    steps = (await node.read_run())["steps"]
    assert sum(step["kind"] == "tool" for step in steps) == size
    return work


async def main(name: str, size: int, seconds: float) -> None:
    prepare = {it.__name__: it for it in (invoke, recode, streams, observe)}[name]
    async with Node({"record": prepare is observe}, data=tempfile.mkdtemp(dir=".")) as node:
        work, done, times = await prepare(node, size), 0, list[float]()
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            started = time.perf_counter()
            done += await work()
            times.append(time.perf_counter() - started)
    times.sort()
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(done / sum(times), times[len(times) // 2], times[len(times) * 99 // 100], peak)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3])))
