"""An agent on the official A2A SDK. Arguments: a port, `stream` or `poll`, and for mutual TLS the
server's certificate, its key and the clients' CA.

It echoes, except for the words `pieces`, `ask`, `hold`, `fail` and `direct`.
"""

import asyncio
import ssl
import sys
from typing import Any

import uvicorn
from a2a.helpers.proto_helpers import new_data_part, new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part
from starlette.applications import Starlette


class Agent(AgentExecutor):  # type: ignore[misc]
    async def execute(self, context: RequestContext, queue: EventQueue) -> None:
        text = context.get_user_input()
        if text == "direct":
            await queue.enqueue_event(new_text_message(f"in {context.context_id}"))
            return
        if context.current_task:
            text = f"you chose {text}"
        else:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        if text == "ask":
            await task.requires_input(task.new_agent_message([Part(text="Which one?")]))
        elif text == "fail":
            await task.failed(task.new_agent_message([Part(text="it broke")]))
        elif text == "hold":
            await task.add_artifact([Part(text="holding")])
            await asyncio.Event().wait()
        elif text == "pieces":
            for number, piece in enumerate(["one ", "two ", "three"]):
                await task.add_artifact([Part(text=piece)], "answer", append=number > 0)
            await task.add_artifact([new_data_part({"sum": 6})])
            await task.complete()
        else:
            await task.add_artifact([Part(text=text)])
            await task.complete()

    async def cancel(self, context: RequestContext, queue: EventQueue) -> None:
        print("cancelled", flush=True)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


def main(port: str, mode: str, *files: str) -> None:
    url = f"{'https' if files else 'http'}://127.0.0.1:{port}/rpc"
    card = AgentCard(
        name="sample",
        description="Echoes.",
        version="1",
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        capabilities=AgentCapabilities(streaming=mode == "stream"),
    )
    handler = DefaultRequestHandler(Agent(), InMemoryTaskStore(), card)
    routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")]
    tls: dict[str, Any] = {}
    if files:
        tls = dict(zip(("ssl_certfile", "ssl_keyfile", "ssl_ca_certs"), files, strict=True))
        tls["ssl_cert_reqs"] = ssl.CERT_REQUIRED
    uvicorn.run(Starlette(routes=routes), port=int(port), log_level="warning", **tls)


if __name__ == "__main__":
    main(*sys.argv[1:])
