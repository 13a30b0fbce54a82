"""A bridge type of your own, which a config can then use like any other."""

import asyncio

from pillion import Bridge, BridgeContext, BridgeSpec, Call, Node


class Greeter(Bridge):
    def __init__(self, spec: BridgeSpec) -> None:
        # Only read the settings here, so that a wrong config is found before anything starts.
        self.greeting = spec.config["greeting"]

    async def start(self, context: BridgeContext) -> None:
        await context.bus.serve(context.name, self.greet, description="Says hello.")

    async def greet(self, call: Call) -> dict[str, str]:
        return {"text": f"{self.greeting}, {call.payload['text']}!"}


async def main() -> None:
    config = {"bridges": [{"name": "french", "type": "greeter", "config": {"greeting": "Bonjour"}}]}
    async with Node(config, bridge_types={"greeter": Greeter}) as node:
        print((await node.bus.invoke("french", {"text": "Ada"}))["text"])
        print(node.bridges()[0]["health"])


asyncio.run(main())
