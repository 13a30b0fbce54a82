"""A LangGraph agent. `MODEL PROMPT` answers once; `serve PORT COMMAND...` is a FastAPI service.

The service's tool is on the MCP server that COMMAND starts.
"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from langchain.agents import create_agent


def answer_once(model: str, prompt: str) -> None:
    def add(a: int, b: int) -> int:
        """Adds two numbers."""
        return a + b

    state = create_agent(model, tools=[add]).invoke({"messages": [("user", prompt)]})
    print(state["messages"][-1].text)


def serve(port: int, command: list[str]) -> None:
    import uvicorn
    from fastapi import FastAPI
    from mcp import ClientSession, StdioServerParameters
    from mcp.client.stdio import stdio_client

    @asynccontextmanager
    async def lifespan(app: Any) -> AsyncIterator[None]:
        server = StdioServerParameters(command=command[0], args=command[1:])
        async with stdio_client(server) as pipes, ClientSession(*pipes) as session:
            await session.initialize()

            async def echo(text: str) -> Any:
                """Repeats the text."""
                return (await session.call_tool("echo", {"text": text})).content[0].text

            app.state.agent = create_agent("openai:scripted", tools=[echo])
            yield

    app = FastAPI(lifespan=lifespan)

    @app.get("/ask")
    async def ask(prompt: str) -> Any:
        state = await app.state.agent.ainvoke({"messages": [("user", prompt)]})
        return state["messages"][-1].text

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(int(sys.argv[2]), sys.argv[3:])
    else:
        answer_once(sys.argv[1], sys.argv[2])
