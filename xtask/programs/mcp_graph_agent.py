"""A LangGraph agent with an MCP server's tools. The arguments are `PROMPT COMMAND...`.

Its instruction is the file `instruction.txt` in the working folder.
"""

import asyncio
import sys
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from mcp import Client, StdioServerParameters


def as_tool(client: Any, listed: Any) -> Any:
    async def call(**arguments: Any) -> Any:
        return (await client.call_tool(listed.name, arguments)).content[0].text

    return StructuredTool(
        name=listed.name,
        description=listed.description,
        args_schema=listed.input_schema,
        coroutine=call,
    )


async def answer(instruction: str, prompt: str, command: list[str]) -> None:
    async with Client(StdioServerParameters(command=command[0], args=command[1:])) as client:
        tools = [as_tool(client, listed) for listed in (await client.list_tools()).tools]
        agent = create_agent("openai:scripted", tools=tools, system_prompt=instruction)
        state = await agent.ainvoke({"messages": [("user", prompt)]})
    print(state["messages"][-1].text)


if __name__ == "__main__":
    instruction = f"{Path('instruction.txt').read_text()} You work in {Path.cwd()}."
    asyncio.run(answer(instruction, sys.argv[1], sys.argv[2:]))
