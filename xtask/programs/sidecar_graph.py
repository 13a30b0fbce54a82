"""A LangGraph service whose calls cross its sidecar: `sidecar_graph.py PORT SIDECAR_URL TOKEN`."""

import sys

import httpx
import uvicorn
from fastapi import FastAPI, Request
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

PORT, SIDECAR, TOKEN = sys.argv[1:]

app = FastAPI()

# The sidecar is restarted all the time, so no connection is kept.
http = httpx.AsyncClient(trust_env=False, timeout=60, headers={"connection": "close"})


@app.post("/invoke")
async def invoke(request: Request) -> dict[str, str]:
    run = {"x-run-id": request.headers["x-run-id"]}

    async def lookup(query: str) -> str:
        """Looks a colour up."""
        url, token = f"{SIDECAR}/v1/agents/desk.lookup/invoke", {"authorization": f"Bearer {TOKEN}"}
        reply = await http.post(url, json={"query": query}, headers=run | token)
        return reply.raise_for_status().text

    model = ChatOpenAI(
        model="intelligence",
        base_url=f"{SIDECAR}/v1",
        api_key=TOKEN,
        default_headers=run,
        http_async_client=http,
        max_retries=0,
    )
    task = {"messages": [("user", (await request.json())["text"])]}
    state = await create_agent(model, [lookup]).ainvoke(task)
    return {"text": state["messages"][-1].text}


uvicorn.run(app, host="127.0.0.1", port=int(PORT), log_level="critical")
