"""OpenAgentIO's side of the benchmarks. `serve` and `call` mirror the Rust driver's commands."""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable

import uvicorn
import uvloop
from bench_rate import BURST, rate
from openagentio import Bus, Envelope, InMemoryDriver, NATSDriver, StreamWriter
from openagentio.adapter.http import AuthContext, BearerAuth, ErrUnauthorized, New, WithAuth
from openagentio.bridge import BUILTIN_FACTORIES, BridgeConfig, BridgeRunner


async def serve(nats: str) -> None:
    bus = await connect("responder", nats)
    await register(bus)
    await bus.transport.flush()
    print("ready", flush=True)
    await asyncio.Future()


async def call(work: str, text: str, callers: str, seconds: str, nats: str = "") -> None:
    bus = await connect("caller", nats)
    if not nats:
        await register(bus)
    payload = text.encode()
    sent = 0

    async def invoke() -> None:
        assert (await bus.invoke("echo", payload)).payload == payload

    async def stream() -> None:
        frames = await bus.stream_invoke("frames", payload)
        assert sum([frame.payload == payload async for frame in frames]) == BURST
        await frames.close()

    async def publish() -> None:
        nonlocal sent
        for _ in range(BURST):
            await bus.publish(Envelope(event_type="tick", payload=payload))
        total = sent = sent + BURST
        assert (await bus.invoke("received", total)).payload_json() == total

    operation = {"invoke": invoke, "stream": stream, "publish": publish}[work]
    await rate(operation, int(callers), float(seconds) / 10)
    each = 1 if work == "invoke" else BURST
    print(await rate(operation, int(callers), float(seconds)) * each)


async def http(port: str, token: str, bridges: str) -> None:
    """Serves `echo` and the given bridges through the SDK's HTTP adapter."""

    async def authenticate(offered: str) -> AuthContext:
        if offered != token:
            raise ErrUnauthorized
        return AuthContext()

    bus = await connect("door", "")
    await register(bus)
    config = {"version": "openagentio.bridge/v1", "bridges": json.loads(bridges)}
    runner = BridgeRunner(bus, BridgeConfig.from_dict(config), BUILTIN_FACTORIES)
    await runner.start()
    app = New(bus, WithAuth(BearerAuth(authenticate))).app
    settings = uvicorn.Config(app, port=int(port), http="httptools", log_level="warning")
    await uvicorn.Server(settings).serve()


async def connect(name: str, nats: str) -> Bus:
    bus = Bus(agent_id=name, transport=NATSDriver(nats) if nats else InMemoryDriver())
    await bus.connect()
    return bus


async def register(bus: Bus) -> None:
    arrived = 0

    async def echo(request: Envelope) -> bytes | None:
        payload: bytes | None = request.payload
        return payload

    async def frames(request: Envelope, writer: StreamWriter) -> None:
        for _ in range(BURST):
            await writer.delta(request.payload)
        await writer.final()

    async def count(_: Envelope) -> None:
        nonlocal arrived
        arrived += 1

    async def received(request: Envelope) -> bytes | None:
        while arrived < request.payload_json():
            await asyncio.sleep(0)
        return await echo(request)

    await bus.handle_invoke("echo", echo)
    await bus.handle_stream("frames", frames)
    await bus.subscribe("tick", count)
    await bus.handle_invoke("received", received)


if __name__ == "__main__":
    commands: dict[str, Callable[..., Awaitable[None]]] = {
        "serve": serve,
        "call": call,
        "http": http,
    }
    uvloop.run(commands[sys.argv[1]](*sys.argv[2:]))
