"""The official A2A SDK of the 0.3 generation: `serve PORT` shouts, and `call URL` prints the task
that each of its two ways of sending ends with."""

import asyncio
import os
import sys

import httpx
import uvicorn
from a2a.client import ClientConfig, ClientFactory, create_text_message_object
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.apps import A2AStarletteApplication
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, Part, TextPart
from a2a.utils import new_task


class Agent(AgentExecutor):  # type: ignore[misc]
    async def execute(self, context: RequestContext, queue: EventQueue) -> None:
        await queue.enqueue_event(new_task(context.message))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        for number, letter in enumerate(context.get_user_input().upper()):
            await task.add_artifact([Part(TextPart(text=letter))], "answer", append=number > 0)
        await task.complete()

    async def cancel(self, context: RequestContext, queue: EventQueue) -> None:
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


def serve(port: str) -> None:
    card = AgentCard(
        name="old",
        description="Shouts.",
        version="1",
        url=f"http://127.0.0.1:{port}/",
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[],
    )
    app = A2AStarletteApplication(card, DefaultRequestHandler(Agent(), InMemoryTaskStore()))
    uvicorn.run(app.build(), port=int(port), log_level="warning")


async def call(url: str) -> None:
    headers = {"authorization": f"Bearer {os.environ['TOKEN']}"}
    http = httpx.AsyncClient(headers=headers, trust_env=False, timeout=60)
    for streaming in (True, False):
        config = ClientConfig(httpx_client=http, streaming=streaming)
        client = await ClientFactory.connect(url, config)
        message = create_text_message_object(content="hello")
        task, _ = [reply async for reply in client.send_message(message)][-1]
        print(task.status.state.value, "".join(part.root.text for part in task.artifacts[0].parts))


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2])
    else:
        asyncio.run(call(sys.argv[2]))
