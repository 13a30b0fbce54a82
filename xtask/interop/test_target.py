"""A real LangGraph service as a Target, seen through the model door and by its own reports."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.dialects import Say, ToolCall
from harness.lab import free_port
from harness.node import Node
from harness.peers import PROGRAMS, peer
from harness.provider import Provider, in_turn


def script(asked):
    """Uses the tool that the task names, always under one call id, and then answers."""
    messages = asked.body["messages"]
    tool, order = messages[0]["content"].split()
    if messages[-1]["role"] == "tool":
        return Say(f"Order {order} has shipped.")
    return Say("Let me look.", [ToolCall(tool, {"order": int(order)})])


def start(lab, mode):
    provider, port = Provider(lab, script), free_port()
    program = PROGRAMS / "langgraph_target.py"
    service = lab.start(peer("langgraph") / "bin/python", program, port, mode, provider.url)
    url = f"http://127.0.0.1:{port}/invoke"
    bridge = {"name": "support", "type": "http_agent", "config": {"url": url}}
    node = Node(lab, {"agent": "support", "bridges": [*provider.bridges(), bridge]})
    (lab.dir / "node.json").write_text(json.dumps({"url": node.url, "token": node.token}))
    service.wait_for_port(port)
    return node


def invoke(node, run, text):
    ids = {"run_id": run, "case_id": "case-1"}
    return node.http.post(
        "/v1/agent/invocations",
        json={"schema_version": "target-invocation-v1", **ids, "input": {"text": text}},
        headers={"x-aibeat-run-id": run, "x-aibeat-case-id": "case-1"},
    )


def of_type(document, kind):
    return [event["data"] for event in document["events"] if event["type"] == kind]


@pytest.mark.parametrize("mode", ["x-run-id", "traceparent", "report", "x-run-id+report"])
def test_each_run_has_its_own_evidence_once(lab, mode):
    node = start(lab, mode)
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda n: invoke(node, f"run-{n}", f"lookup_order {n}"), range(4)))
    for order, reply in enumerate(replies):
        answer = reply.raise_for_status().json()
        assert answer["final_response"] == f"Order {order} has shipped."
        assert answer["metadata"]["evidence_level"] == "L2", answer
        document = node.get(answer["evidence_ref"])
        kinds = [event["type"] for event in document["events"]]
        assert [kind for kind in kinds if kind != "message"] == ["tool.call", "tool.result"]
        said = [message["text"] for message in of_type(document, "message")]
        assert said == [f"lookup_order {order}", "Let me look.", answer["final_response"]]
        [call], [result] = of_type(document, "tool.call"), of_type(document, "tool.result")
        assert (call["name"], call["arguments"]) == ("lookup_order", {"order": order})
        assert "shipped" in json.dumps(result["result"]) and "hush" not in json.dumps(document)
    health = node.get("/healthz")
    assert (health["evidence"], health["target_id"]) == ("L2", "target-support")

    assert invoke(node, "run-fails", "refund_order 7").status_code == 502
    node.process.stop()
    node.start()
    document = node.get("/v1/evidence/run-fails")
    assert [call["name"] for call in of_type(document, "tool.call")] == ["refund_order"]
    assert document["events"][-1]["type"] == "run.error"
    assert invoke(node, "run-fails", "refund_order 7").json()["error"]["code"] == "run_id_reused"


def test_a_service_that_shows_nothing_is_at_l1(lab):
    node = start(lab, "nothing")
    answer = invoke(node, "run-1", "lookup_order 7").json()
    assert answer["final_response"] == "Order 7 has shipped."
    assert answer["metadata"]["evidence_level"] == "L1" and "evidence_ref" not in answer
    assert node.http.get("/v1/evidence/run-1").status_code == 404
    assert node.get("/healthz")["evidence"] == "L1"


def test_the_built_in_agent_is_at_l2_from_the_start(lab):
    agent = {"name": "support", "type": "agent", "config": {"model": "gpt", "tools": ["helper"]}}
    helper = {"name": "helper", "type": "agent", "config": {"model": "claude"}}
    asks = Say("", [ToolCall("helper", {"text": "hi"})])
    provider = Provider(lab, in_turn(asks, Say("Hello."), Say("It said hello.")))
    bridges = [*provider.bridges(), helper, agent]
    node = Node(lab, {"agent": "support", "target": {"concurrency": 2}, "bridges": bridges})
    health = node.get("/healthz")
    assert (health["evidence"], health["max_concurrent_runs"]) == ("L2", 2)
    answer = invoke(node, "run-1", "Greet your colleague.").json()
    assert (answer["final_response"], answer["usage"]["model_calls"]) == ("It said hello.", 3)
    [call] = of_type(node.get(answer["evidence_ref"]), "tool.call")
    assert (call["name"], call["attributes"]["provenance"]) == ("helper", "observed")
