"""A handler, called and streamed."""

import asyncio

from pillion import Bus, Call


async def echo(call: Call) -> dict[str, str]:
    text = call.payload["text"]
    for word in text.split():
        await call.delta({"delta": word})
    return {"text": text}


async def main() -> None:
    async with Bus() as bus:
        await bus.serve("echo", echo)

        print(await bus.invoke("echo", {"text": "hello"}))
        async for frame in bus.stream("echo", {"text": "one two"}):
            print(frame.event_type, frame.payload)


asyncio.run(main())
