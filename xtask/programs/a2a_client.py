"""The official A2A client, against a node whose agent is `a2a_server.py`. It prints what it saw.

Arguments: the node's URL, and for mutual TLS the client's certificate, its key and the CA.
"""

import asyncio
import json
import os
import ssl
import sys
from typing import Any
from uuid import uuid4

import httpx
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers.proto_helpers import get_artifact_text, get_message_text
from a2a.utils.errors import TaskNotCancelableError


def say(text: str, task: str | None = None) -> Any:
    message = types.Message(
        message_id=uuid4().hex, role="ROLE_USER", parts=[types.Part(text=text)], task_id=task
    )
    return types.SendMessageRequest(message=message)


def state(holder: Any) -> str:
    return str(types.TaskState.Name(holder.status.state)).removeprefix("TASK_STATE_")


async def main(url: str, *files: str) -> None:
    trust = ssl.create_default_context(cafile=files[2] if files else None)
    headers = {}
    if files:
        trust.load_cert_chain(*files[:2])
    else:
        headers["authorization"] = f"Bearer {os.environ['TOKEN']}"
    http = httpx.AsyncClient(headers=headers, verify=trust, trust_env=False, timeout=60)
    plain = await create_client(url, ClientConfig(httpx_client=http, streaming=False))
    streams = await create_client(url, ClientConfig(httpx_client=http))

    async def send(request: Any) -> Any:
        return [reply async for reply in plain.send_message(request)][-1]

    seen: dict[str, Any] = {}
    echoed = (await send(say("hello"))).task
    seen["echo"] = [state(echoed), get_artifact_text(echoed.artifacts[0])]
    direct = (await send(say("direct"))).message
    seen["direct"] = get_message_text(direct).endswith(f":{direct.context_id}")

    frames = [frame async for frame in streams.send_message(say("pieces"))]
    pieces = ""
    for frame in frames[1:-1]:
        update = frame.artifact_update
        pieces = (pieces if update.append else "") + get_artifact_text(update.artifact, "")
    seen["pieces"] = [state(frames[0].task), pieces, state(frames[-1].status_update)]

    asked = (await send(say("ask"))).task
    done = (await send(say("red", asked.id))).task
    done = await plain.get_task(types.GetTaskRequest(id=done.id))
    seen["ask"] = [state(asked), *map(get_message_text, done.history)]
    seen["ask"].append(get_artifact_text(done.artifacts[0]))

    request = say("hold")
    request.configuration.return_immediately = True
    held = (await send(request)).task
    async for frame in streams.subscribe(types.SubscribeToTaskRequest(id=held.id)):
        if frame.HasField("artifact_update"):
            await plain.cancel_task(types.CancelTaskRequest(id=held.id))
    seen["hold"] = [state(held), state(frame.status_update)]
    try:
        await plain.cancel_task(types.CancelTaskRequest(id=held.id))
    except TaskNotCancelableError:
        seen["hold"].append("not cancelable")

    listed = await plain.list_tasks(types.ListTasksRequest(page_size=2))
    seen["list"] = [listed.total_size, *map(state, listed.tasks)]
    print(json.dumps(seen))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
