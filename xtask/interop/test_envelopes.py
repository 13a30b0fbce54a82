"""What we put on the wire against OpenAgentIO's schema, and its samples through our decoder."""

import json
from datetime import datetime

import pytest
from jsonschema import Draft202012Validator
from nats import connect

from harness.lab import PATIENCE
from harness.node import ECHO, Node
from harness.peers import start_library_peer

pytestmark = pytest.mark.anyio


@pytest.fixture
def contract(shared):
    return shared / "contracts/openagentio"


@pytest.fixture
def validate(contract):
    schema = json.loads((contract / "envelope.schema.json").read_text())
    return Draft202012Validator(schema).validate


@pytest.fixture
async def wire(nats):
    """A plain NATS connection."""
    connection = await connect(nats, connect_timeout=PATIENCE)
    yield connection
    await connection.close()


async def tap(wire, subject):
    """Subscribes, and gives a function that waits for the next envelope as JSON."""
    subscription = await wire.subscribe(subject)
    await wire.flush()
    waiting, answers = [], set()

    async def next_message():
        while not waiting:
            message = await subscription.next_msg(PATIENCE)
            # Only between Pillion nodes: they announce themselves, and frames may share a message.
            if "._fleet." in message.subject and ".invoke." not in message.subject:
                answers.add(message.reply)
            elif message.subject not in answers:
                waiting.extend(filter(None, message.data.split(b"\x1e")))
        return json.loads(waiting.pop(0))

    return next_message


async def test_every_kind_of_envelope_on_nats_fits_the_schema(lab, nats, sdk, wire, validate):
    next_message = await tap(wire, ">")
    start_library_peer(lab, nats)
    node = Node(lab, {"bridges": [ECHO]}, "--nats", nats)

    await sdk.invoke("echo", {"text": "hello"})
    for target in ("spell", "stumble"):
        async for _ in await sdk.stream_invoke(target, "hi"):
            pass
    # Between two Pillions, frames for flow control and liveness cross the wire too.
    node.stream("spell", "long" * 500)
    node.stream("stumble", {})
    node.http.post("/v1/events/tap.ends").raise_for_status()

    seen = set()
    while "tap.ends" not in seen:
        envelope = await next_message()
        validate(envelope)
        seen.add(envelope["event_type"])
    frames = {f"agent.response.{kind}" for kind in ("started", "delta", "final", "error")}
    assert seen >= {"agent.message.received", *frames}


async def test_envelopes_in_sse_fit_the_schema(lab, nats, validate):
    start_library_peer(lab, nats)
    node = Node(lab, {"bridges": [ECHO]}, "--nats", nats)
    for target, count in (("echo", 1), ("spell", 4), ("stumble", 2)):
        frames = node.stream(target, "hi")
        assert len(frames) == count
        for frame in frames:
            validate(frame)


async def test_we_answer_the_sample_request(lab, nats, wire, contract, validate):
    request = json.loads((contract / "samples/message_received.json").read_text())
    tenant, target = request["tenant_id"], request["to"]
    Node(lab, {"tenant": tenant, "bridges": [{**ECHO, "name": target}]}, "--nats", nats)
    next_reply = await tap(wire, "_INBOX.sample")
    message = json.dumps({**request, "reply_to": "_INBOX.sample"}).encode()
    await wire.publish(f"acp.v1.{tenant}.invoke.{target}", message)

    reply = await next_reply()
    validate(reply)
    assert (reply["correlation_id"], reply["to"]) == (request["event_id"], request["from"])
    for field in ("payload", "session_id", "conversation_id", "channel", "tenant_id", "user_id"):
        assert reply[field] == request[field]


async def test_every_sample_survives_decoding_and_encoding(lab, nats, wire, contract):
    start_library_peer(lab, nats)
    next_copy = await tap(wire, "acp.v1.events.copy")
    samples = sorted((contract / "samples").glob("*.json"))
    assert len(samples) == 5

    def meaning(envelope):
        return {
            "seq": 0,
            **envelope,
            "occurred_at": datetime.fromisoformat(envelope["occurred_at"]),
        }

    for sample in samples:
        await wire.publish("acp.v1.events.original", sample.read_bytes())
        assert meaning((await next_copy())["payload"]) == meaning(json.loads(sample.read_text()))
