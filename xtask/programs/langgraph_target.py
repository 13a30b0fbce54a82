"""A LangGraph agent as a web service: `langgraph_target.py PORT MODE PROVIDER_URL`.

MODE says what it does for Pillion, in words joined by `+`: `x-run-id` or `traceparent` sends its
model calls through the node with that header, and `report` posts the graph's raw updates. The
node's `url` and `token` are in `node.json`, in the working folder.
"""

import json
import sys
from pathlib import Path
from typing import Any

import httpx
import uvicorn
from fastapi import FastAPI, Request
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

PORT, MODES, PROVIDER = int(sys.argv[1]), sys.argv[2].split("+"), sys.argv[3]

app = FastAPI()


def lookup_order(order: int) -> dict[str, Any]:
    """Finds an order."""
    return {"order": order, "state": "shipped", "api_key": "hush-hush"}


def refund_order(order: int) -> str:
    """Refunds an order."""
    raise RuntimeError(f"the bank is closed for order {order}")


def build(model: Any) -> Any:
    """The agent as a subgraph, so that its parent's update repeats every message."""
    graph = StateGraph(MessagesState)
    graph.add_node("support", create_agent(model, [lookup_order, refund_order]))
    return graph.add_edge(START, "support").compile()


@app.post("/invoke")
async def invoke(request: Request) -> dict[str, str]:
    node = json.loads(Path("node.json").read_text())
    headers = {name: request.headers[name] for name in MODES if name in request.headers}
    base_url, key = (node["url"], node["token"]) if headers else (PROVIDER, "none")
    model = ChatOpenAI(model="gpt", base_url=f"{base_url}/v1", api_key=key, default_headers=headers)
    url = f"{node['url']}/v1/evidence/{request.headers['x-run-id']}/langgraph"
    sending = {"authorization": f"Bearer {node['token']}", "content-type": "application/json"}

    async with httpx.AsyncClient(headers=sending, trust_env=False, timeout=60) as http:

        async def report(offset: int, items: list[Any], more: bool) -> None:
            delivery = {"offset": offset, "items": items, "more": more}
            body = json.dumps(delivery, default=lambda message: message.model_dump())
            # Twice, as after a reply that was lost.
            for _ in range(2 if "report" in MODES else 0):
                (await http.post(url, content=body)).raise_for_status()

        task = {"messages": [("user", (await request.json())["text"])]}
        chunks: list[Any] = []
        try:
            async for chunk in build(model).astream(task, stream_mode="updates", subgraphs=True):
                await report(len(chunks), [chunk], more=True)
                chunks.append(chunk)
        finally:
            await report(len(chunks), [], more=False)
    return {"text": chunks[-1][1]["support"]["messages"][-1].text}


uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
