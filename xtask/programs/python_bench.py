"""The Python package's side of the benchmarks, with the same work as `openagentio_bench.py`.

The SDK is given bytes, which it passes on. Here each payload is encoded and decoded as well.
"""

import asyncio
import json
import sys

import uvloop
from bench_rate import BURST, rate

from pillion import Bus, Call, Message


async def serve(nats: str) -> None:
    async with Bus(nats) as bus:
        await register(bus)
        print("ready", flush=True)
        await asyncio.Future()


async def call(work: str, text: str, callers: str, seconds: str, nats: str = "") -> None:
    payload = json.loads(text)
    sent = 0

    async def invoke() -> None:
        assert await bus.invoke("echo", payload) == payload

    async def stream() -> None:
        frames = bus.stream("frames", payload)
        assert sum([frame.payload == payload async for frame in frames]) == BURST

    async def publish() -> None:
        nonlocal sent
        for _ in range(BURST):
            await bus.publish("tick", payload)
        total = sent = sent + BURST
        assert await bus.invoke("received", total) == total

    async with Bus(nats or None) as bus:
        if not nats:
            await register(bus)
        operation = {"invoke": invoke, "stream": stream, "publish": publish}[work]
        await rate(operation, int(callers), float(seconds) / 10)
        each = 1 if work == "invoke" else BURST
        print(await rate(operation, int(callers), float(seconds)) * each)


async def register(bus: Bus) -> None:
    arrived = 0
    awaited: dict[int, asyncio.Event] = {}

    async def echo(call: Call) -> object:
        return call.payload

    async def frames(call: Call) -> None:
        payload = call.payload
        for _ in range(BURST):
            await call.delta(payload)

    async def count(_: Message) -> None:
        nonlocal arrived
        arrived += 1
        if arrived in awaited:
            awaited.pop(arrived).set()

    async def received(call: Call) -> object:
        if arrived < call.payload:
            await awaited.setdefault(call.payload, asyncio.Event()).wait()
        return call.payload

    await bus.serve("echo", echo)
    await bus.serve("frames", frames)
    await bus.subscribe("tick", count)
    await bus.serve("received", received)


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[2]) if sys.argv[1] == "serve" else call(*sys.argv[2:]))
