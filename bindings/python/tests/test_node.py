import asyncio
import json
import urllib.request

import pytest

from pillion import Bridge, Client, Error, Node, current_call

pytestmark = pytest.mark.anyio

LESSON = {"knowledge_id": "k1", "proposition": "A refund needs the order id with its prefix."}


async def test_config_comes_from_a_file_or_a_dict(tmp_path):
    file = tmp_path / "pillion.yaml"
    file.write_text("\ufeffbridges:\r\n  - {name: echo, type: echo}\r\n")
    for config in [file, str(file), {"bridges": [{"name": "echo", "type": "echo"}]}]:
        async with Node(config) as node:
            assert await node.bus.invoke("echo", {"text": "hi"}) == {"text": "hi"}
            assert (await node.read_run())["run"]["status"] == "completed"
    for config, why in [({"brigdes": []}, "brigdes"), (tmp_path / "none.yaml", "none.yaml")]:
        with pytest.raises(Error, match=f"INVALID_REQUEST.*{why}"):
            await Node(config).start()


async def test_a_bridge_is_checked_supervised_and_stopped():
    log, second_life = [], asyncio.Event()

    class Flaky(Bridge):
        def __init__(self, spec):
            self.word = spec.config["word"]

        async def start(self, context):
            log.append("start")
            await context.bus.serve(context.name, lambda _: self.word)

        async def run(self, context):
            if log == ["start"]:
                raise ConnectionError("lost")
            second_life.set()
            try:
                await asyncio.Future()
            finally:
                await asyncio.sleep(0.01)
                log.append("cleaned")

        async def stop(self):
            log.append("stop")

    def node(**config):
        bridge = {"name": "flaky", "type": "flaky", "config": config}
        return Node({"bridges": [bridge]}, bridge_types={"flaky": Flaky})

    with pytest.raises(Error, match=r"bridges\[0\].config.*'word' is missing"):
        await node().start()
    async with node(word="${UNSET:-hi}", supervision={"base_delay_seconds": 0.01}) as running:
        await second_life.wait()
        assert await running.bus.invoke("flaky") == "hi"
        assert "ConnectionError: lost" in running.bridges()[0]["last_error"]
    assert log == ["start", "stop", "start", "cleaned", "stop"]


@pytest.mark.parametrize("remote", [False, True])
async def test_events_are_reported_and_hints_given(tmp_path, remote):
    async with Node({"project": "shop"}, data=tmp_path, listen="127.0.0.1:0") as node:
        record = Client(data=tmp_path) if remote else node
        await record.report("knowledge.proposed", LESSON)

        async def support(text):
            [hint] = (await record.hints(text))["hints"]
            await record.report("hint.used", {"hint_id": hint["hint_id"]})
            return hint["proposition"]

        await node.serve_agent(support, "support")
        reply = await node.bus.invoke("support", {"text": "refund an order"}, run="r1")
        assert reply == {"text": LESSON["proposition"]}
        types = {event["type"] for event in (await record.read_run("r1"))["events"]}
        assert {"agent.started", "hint.offered", "hint.used"} <= types

        assert not (await record.hints("refund an order", project="other"))["hints"]
        assert not (await Client(data=tmp_path, project="other").hints("refund an order"))["hints"]
        with pytest.raises(Error, match=r"INVALID_REQUEST.*hint_id"):
            await record.report("hint.used", {})
        with pytest.raises(Error, match=r"INVALID_REQUEST.*topic"):
            await record.hints("refund", topic="misspelt")
        with pytest.raises(Error, match="AUTH_FAILURE"):
            await Client(node.url, "not-a-token").hints("refund")
    with pytest.raises(Error, match="pillion serve"):
        await Client(data=tmp_path).hints("refund")


async def test_a_subscriber_goes_on_after_one_event_is_cancelled():
    seen = asyncio.Queue()

    async def take(event):
        seen.put_nowait(current_call().run if event.payload == 0 else event.payload)
        if event.payload == 0:
            await asyncio.Future()

    async with Node(listen="127.0.0.1:0", no_auth=True) as node:
        await node.bus.subscribe("tick", take)
        for number in range(3):
            await node.bus.publish("tick", number)
        verb = {"jsonrpc": "2.0", "id": 1, "method": "a2a.Cancel"}
        body = json.dumps({**verb, "params": {"handle": await seen.get()}}).encode()
        cancel = urllib.request.Request(
            f"{node.url}/mcp", body, {"content-type": "application/json"}
        )
        assert "result" in json.load(await asyncio.to_thread(urllib.request.urlopen, cancel))
        assert [await seen.get(), await seen.get()] == [1, 2]


async def evaluate(agent, tmp_path):
    """What an evaluator gets from `agent`: the reply, and the events of its evidence."""
    async with Node(agent="shop", data=tmp_path, listen="127.0.0.1:0") as node:
        await node.serve_agent(agent)
        token = (tmp_path / "admin.token").read_text().strip()
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        headers |= {"x-aibeat-run-id": "run-1", "x-aibeat-case-id": "case-1"}

        def ask(path, body=None):
            request = urllib.request.Request(node.url + path, body, headers)
            try:
                return json.load(urllib.request.urlopen(request))
            except urllib.error.HTTPError as refusal:
                return json.load(refusal)

        task = {"schema_version": "target-invocation-v1", "run_id": "run-1", "case_id": "case-1"}
        body = json.dumps({**task, "input": {"text": "Where is order 7?"}}).encode()
        reply = await asyncio.to_thread(ask, "/v1/agent/invocations", body)
        evidence = await asyncio.to_thread(ask, "/v1/evidence/run-1")
        return reply, evidence.get("events", [])


def tools(events):
    return [(it["type"], it["data"]["name"]) for it in events if it["type"].startswith("tool.")]


async def test_a_function_that_reports_nothing_gives_no_evidence(tmp_path):
    reply, events = await evaluate(lambda text, polite=True: text.upper(), tmp_path)
    assert reply["final_response"] == "WHERE IS ORDER 7?"
    assert (reply["metadata"]["evidence_level"], events) == ("L1", [])


async def test_a_failed_run_keeps_its_evidence(tmp_path):
    def agent(text, observe):
        circle = {"nan": float("nan"), "half": "\ud800", "object": object()}
        circle |= {"self": circle, "long": 2**70 + 1, "vast": 10**400}
        observe.tool_result(observe.tool_call("lookup", circle), OSError("down"))
        raise RuntimeError("out of ideas")

    reply, events = await evaluate(agent, tmp_path)
    assert reply["error"]["code"] == "target_execution_failed"
    assert tools(events) == [("tool.call", "lookup"), ("tool.result", "lookup")]
    assert str(2**70 + 1) in json.dumps(events)
    assert [it["data"]["is_error"] for it in events if it["type"] == "tool.result"] == [True]


async def test_a_report_with_a_bad_item_is_not_taken_for_whole(tmp_path):
    async def agent(text, observe):
        observe.tool_call("", {})
        return "Shipped."

    reply, _ = await evaluate(agent, tmp_path)
    assert (reply["final_response"], reply["metadata"]["evidence_level"]) == ("Shipped.", "L1")


async def test_many_items_keep_their_order_around_a_bad_one():
    async def agent(text, observe):
        for number in range(250):
            observe.tool_call("" if number == 120 else f"tool{number}", {})
            if number % 110 == 0:
                observe.codex({"method": "turn/started", "params": {"turn": {"id": "t"}}})
        return "Done."

    async with Node() as node:
        await node.serve_agent(agent, "busy")
        await node.bus.invoke("busy", {"text": "Go"})
        events = (await node.read_run())["events"]
    called = [it["data"]["tool"] for it in events if it["type"] == "tool.started"]
    assert called == [f"tool{number}" for number in range(250) if number != 120]


async def test_a_graph_gives_evidence(tmp_path):
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    def lookup_order(order: int) -> str:
        """Finds an order."""
        return "shipped"

    def model(state):
        last = state["messages"][-1]
        if last.type == "tool":
            return {"messages": [AIMessage(f"It is {last.text}.")]}
        call = {"id": "c1", "name": "lookup_order", "args": {"order": 7}}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    inner = StateGraph(MessagesState).add_node(model).add_node(ToolNode([lookup_order]))
    inner.add_edge(START, "model").add_edge("tools", "model")
    inner.add_conditional_edges("model", tools_condition)
    outer = StateGraph(MessagesState).add_node("support", inner.compile())
    graph = outer.add_edge(START, "support").compile(checkpointer=InMemorySaver())

    reply, events = await evaluate(graph, tmp_path)
    assert reply["final_response"] == "It is shipped."
    assert reply["metadata"]["evidence_level"] == "L2"
    assert tools(events) == [("tool.call", "lookup_order"), ("tool.result", "lookup_order")]
