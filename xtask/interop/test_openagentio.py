"""Calls, streams and events both ways with OpenAgentIO's Python SDK, over real NATS servers."""

import asyncio
import json
from collections import Counter

import pytest
from openagentio import Envelope, InvalidRequestError, WithQueue

from harness.lab import PATIENCE
from harness.node import ECHO, Node
from harness.peers import binary, start_library_peer

pytestmark = pytest.mark.anyio

TRACE = "0af7651916cd43dd8448eb211c80319c"
TRACEPARENT = f"00-{TRACE}-b7ad6b7169203331-01"

# Pillion's clients block, and the SDK's handlers need the event loop meanwhile.
aside = asyncio.to_thread


@pytest.fixture
def node(lab, nats):
    return Node(lab, {"bridges": [ECHO]}, "--nats", nats)


async def handle(bus, target, handler, stream=False):
    await (bus.handle_stream if stream else bus.handle_invoke)(target, handler)
    await bus.transport.flush()


async def listen(bus, event_type, *options):
    """Subscribes, and gives a function that waits for the next event."""
    events = asyncio.Queue()
    await bus.subscribe(event_type, events.put, *options)
    await bus.transport.flush()
    return lambda: asyncio.wait_for(events.get(), PATIENCE)


def event(event_type, payload):
    return Envelope(event_type=event_type, payload=json.dumps(payload).encode())


async def context_of(request):
    return {"session": request.session_id, "traceparent": request.traceparent}


async def test_we_invoke_the_sdk(node, sdk):
    async def double(request):
        return 2 * request.payload_json()

    await handle(sdk, "double", double)
    assert await aside(node.invoke, "double", 21) == 42
    assert json.loads(await aside(node.cli, "invoke", "double", '"ß世"', "--json")) == "ß世ß世"


async def test_session_and_trace_reach_the_sdk(node, sdk):
    await handle(sdk, "context", context_of)
    headers = {"x-session-id": "s7", "traceparent": TRACEPARENT}
    seen = await aside(node.invoke, "context", {}, headers)
    assert seen["session"] == "s7"
    assert TRACE in seen["traceparent"]


async def test_an_sdk_error_keeps_its_code(node, sdk):
    async def refuse(_):
        raise InvalidRequestError("no such order")

    await handle(sdk, "refuse", refuse)
    reply = await aside(node.http.post, "/v1/agents/refuse/invoke")
    assert reply.status_code == 400
    assert (reply.json()["code"], reply.json()["message"]) == ("INVALID_REQUEST", "no such order")


async def test_we_stream_from_the_sdk(node, sdk):
    # Far more frames than any window of ours: the SDK knows no flow control.
    deltas = [{"delta": f"word{number} "} for number in range(2000)]

    async def recite(_, writer):
        await writer.started()
        for delta in deltas:
            await writer.delta(delta)
        await writer.final({"text": "done"})

    await handle(sdk, "recite", recite, stream=True)
    frames = await aside(node.stream, "recite", {})
    assert [frame.get("payload") for frame in frames] == [None, *deltas, {"text": "done"}]
    assert frames[-1]["is_final"]
    assert await aside(node.invoke, "recite", {}) == {"text": "done"}
    assert "word1999" in await aside(node.cli, "invoke", "recite", "{}", "--stream")


async def test_the_sdk_invokes_us(node, sdk):
    request = event("agent.message.received", {"text": "Grüße 🛵"})
    request.session_id, request.metadata = "s7", {"shop": "north"}
    reply = await sdk.invoke("echo", request)
    assert reply.payload_json() == {"text": "Grüße 🛵"}
    assert (reply.event_type, reply.is_final) == ("agent.response.final", True)
    assert (reply.correlation_id, reply.to, reply.session_id) == (request.event_id, "sdk", "s7")
    assert reply.metadata == {"shop": "north"}


async def test_the_sdk_streams_from_us(lab, nats, sdk):
    start_library_peer(lab, nats)
    word = "pillion" * 300
    frames = [frame async for frame in await sdk.stream_invoke("spell", word)]
    assert [frame.payload_json() for frame in frames] == [
        {"meta": {}},
        *({"delta": letter} for letter in word),
        {"text": word},
    ]


async def test_our_failed_stream_ends_in_an_error_for_the_sdk(lab, nats, sdk):
    start_library_peer(lab, nats)
    delta, last = [frame async for frame in await sdk.stream_invoke("stumble")]
    assert delta.payload_json() == {"delta": "so far"}
    assert last.event_type == "agent.response.error"
    assert last.payload_json()["code"] == "INVALID_REQUEST"


async def test_context_passes_through_our_handler_to_a_nested_call(lab, nats, sdk):
    start_library_peer(lab, nats)
    await handle(sdk, "context", context_of)
    request = event("agent.message.received", "context")
    request.session_id, request.traceparent = "s7", TRACEPARENT
    seen = (await sdk.invoke("relay", request)).payload_json()
    assert seen["session"] == "s7"
    assert TRACE in seen["traceparent"]


async def test_a_target_that_nobody_serves_is_an_error_and_not_a_timeout(node):
    reply = node.http.post("/v1/agents/nobody/invoke")
    assert (reply.status_code, reply.json()["code"]) == (404, "NO_HANDLER")


async def test_the_sdk_hears_our_events(node, sdk):
    next_order = await listen(sdk, "order.*")
    assert node.http.post("/v1/events/order.placed", json={"id": 7}).status_code == 202
    node.cli("publish", "order.paid", '{"id": 8}')
    heard = [await next_order(), await next_order()]
    assert [(it.event_type, it.payload_json()) for it in heard] == [
        ("order.placed", {"id": 7}),
        ("order.paid", {"id": 8}),
    ]


async def test_pillion_tail_hears_the_sdk(lab, node, sdk):
    tail = lab.start(binary("pillion"), "tail", "order.*", "--json", "--data", node.data)
    # Events are delivered at most once, and nothing tells when the tail has subscribed.
    async with asyncio.timeout(PATIENCE):
        while "\n" not in tail.stdout:
            await sdk.publish(event("stock.low", {}))
            await sdk.publish(event("order.placed", {"id": 7}))
            await asyncio.sleep(0.05)
    heard = json.loads(tail.stdout.splitlines()[0])
    assert (heard["event_type"], heard["payload"]) == ("order.placed", {"id": 7})
    assert "stock.low" not in tail.stdout


async def test_a_queue_group_shares_events_between_us_and_the_sdk(lab, nats, sdk):
    done_by_sdk = []

    async def work(job):
        done_by_sdk.append(job)
        await sdk.publish(event("job.done", job.payload_json()))

    start_library_peer(lab, nats)
    await sdk.subscribe("job.ready", work, WithQueue("workers"))
    next_done = await listen(sdk, "job.done")
    for job in range(100):
        await sdk.publish(event("job.ready", job))
    assert sorted([(await next_done()).payload_json() for _ in range(100)]) == list(range(100))
    assert 0 < len(done_by_sdk) < 100


async def test_our_node_and_the_sdk_take_turns_serving_one_target(node, sdk):
    served_by_sdk = []

    async def echo(request):
        served_by_sdk.append(request.payload_json())
        return request.payload

    await handle(sdk, "echo", echo)
    replies = await asyncio.gather(*(sdk.invoke("echo", number) for number in range(100)))
    assert [reply.payload_json() for reply in replies] == list(range(100))
    responders = Counter(reply.from_ for reply in replies)
    assert responders.keys() == {"sdk", "pillion"}
    assert responders["sdk"] == len(served_by_sdk)


async def test_tenants_are_kept_apart(lab, nats, connect_sdk):
    nodes, sdks = {}, {}
    for tenant in ("north", "south"):
        config = {"tenant": tenant, "agent": f"{tenant}-node", "bridges": [ECHO]}
        nodes[tenant] = Node(lab, config, "--nats", nats)
        sdks[tenant] = await connect_sdk(tenant)
    await handle(sdks["north"], "context", context_of)
    next_order = await listen(sdks["north"], "order.placed")

    for tenant, sdk in sdks.items():
        assert {(await sdk.invoke("echo", 1)).from_ for _ in range(20)} == {f"{tenant}-node"}

    assert await aside(nodes["north"].invoke, "context", {})
    as_north = {"x-tenant-id": "north"}
    south = nodes["south"].http
    assert (await aside(south.post, "/v1/agents/context/invoke")).status_code == 404
    assert (await aside(south.post, "/v1/agents/context/invoke", headers=as_north)).is_client_error

    south.post("/v1/events/order.placed", json="south").raise_for_status()
    nodes["north"].http.post("/v1/events/order.placed", json="north").raise_for_status()
    assert (await next_order()).payload_json() == "north"
