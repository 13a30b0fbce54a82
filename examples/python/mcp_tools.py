"""An agent that uses the tools of an MCP server, and the run that it leaves in the record."""

import asyncio

from pillion import Node

# Any stdio MCP server will do. This one is a toy shop that comes with Pillion.
SHOP = {"command": "pillion", "args": ["sample-mcp"]}


async def main() -> None:
    async with Node({"bridges": [{"name": "shop", "type": "mcp_tool", "config": SHOP}]}) as node:

        async def support(order_id: str) -> str:
            result = await node.bus.invoke("shop.lookup_order", {"order_id": order_id})
            return f"{order_id} is {result['structuredContent']['status']}."

        await node.serve_agent(support, "support")
        print((await node.bus.invoke("support", {"text": "ORD-1002"}))["text"])

        for step in (await node.read_run("last"))["steps"]:
            print(step["kind"], step["name"], step["status"])


asyncio.run(main())
