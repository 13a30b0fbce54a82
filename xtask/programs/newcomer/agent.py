"""A LangGraph agent that knows nothing of Pillion. Its argument is the task."""

import asyncio
import sys

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient


async def main() -> None:
    shop = {"transport": "stdio", "command": "python", "args": ["shop.py"]}
    tools = await MultiServerMCPClient({"shop": shop}).get_tools()
    agent = create_agent("openai:gpt-4o-mini", tools, system_prompt="Help the shop's customers.")
    state = await agent.ainvoke({"messages": [("user", sys.argv[1])]})
    print(state["messages"][-1].text)


asyncio.run(main())
