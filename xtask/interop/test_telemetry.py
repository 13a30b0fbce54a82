"""Spans from OpenTelemetry's Python SDK and two GenAI instrumentations, and ours to a collector."""

import pytest

from harness.dialects import INPUT_TOKENS, OUTPUT_TOKENS, Say, ToolCall
from harness.lab import ENVIRONMENT, free_port
from harness.node import ECHO, Node
from harness.peers import PROGRAMS, peer
from harness.provider import Provider, in_turn

LOOK = Say("", [ToolCall("lookup_order", {"id": 7}, "call_1")])
TOKENS = INPUT_TOKENS + OUTPUT_TOKENS


def run_agent(lab, node, model_url, *words, **variables):
    env = {
        **ENVIRONMENT,
        "OPENAI_BASE_URL": f"{model_url}/v1",
        "OPENAI_API_KEY": node.token,
        "OTEL_EXPORTER_OTLP_ENDPOINT": node.url,
        "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{node.token}",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        **variables,
    }
    lab.run(peer("opentelemetry") / "bin/python", PROGRAMS / "traced_agent.py", *words, env=env)
    assert node.get("/v1/runs")["count"] == 1
    return node.last_run()


@pytest.mark.parametrize("proxied", [False, True])
@pytest.mark.parametrize(
    "words", ["batch openllmetry", "each openinference", "each openllmetry openinference"]
)
def test_each_call_is_counted_once(lab, words, proxied):
    provider = Provider(lab, in_turn(LOOK, Say("In Oslo.")))
    node = Node(lab, {"bridges": provider.bridges()})
    detail = run_agent(lab, node, node.url if proxied else provider.url, *words.split())

    run = detail["run"]
    assert (run["status"], run["title"]) == ("completed", "Where is order 7?")
    assert (run["model_calls"], run["tool_calls"], run["total_tokens"]) == (2, 1, 2 * TOKENS)
    assert detail["answer"] == "In Oslo."
    models = [step for step in detail["steps"] if step["kind"] == "model"]
    assert {step["provenance"] for step in models} == {"observed" if proxied else "reported"}
    asked = next(event for event in detail["events"] if event["type"] == "model.completed")
    assert asked["data"]["tool_calls"] == [
        {"id": "call_1", "name": "lookup_order", "arguments": {"id": 7}}
    ]


def test_messages_that_are_held_back_are_unavailable(lab):
    provider, node = Provider(lab, in_turn(Say("In Oslo."))), Node(lab, {})
    held_back = {"TRACELOOP_TRACE_CONTENT": "false"}
    detail = run_agent(lab, node, provider.url, "batch", "openllmetry", **held_back)
    assert "messages" in [part["kind"] for part in detail["unobserved"]]
    assert detail["run"]["total_tokens"] == TOKENS


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_calls_reach_a_collector_by_shutdown(lab, protocol):
    port = free_port()
    rotel = lab.start(
        next(peer("opentelemetry").glob("lib/*/site-packages/rotel/rotel-agent")),
        *f"start --otlp-grpc-endpoint 127.0.0.1:{free_port()}".split(),
        *f"--otlp-http-endpoint 127.0.0.1:{port} --exporter blackhole".split(),
        "--debug-log=traces",
        "--debug-log-verbosity=detailed",
    )
    rotel.wait_for_port(port)
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_SERVICE_NAME": "front-desk",
    }
    node = Node(lab, {"bridges": Provider(lab, in_turn(Say("In Oslo."))).bridges()}, env=env)
    question = {"model": "gpt", "messages": [{"role": "user", "content": "Order 7?"}]}
    run = node.http.post("/v1/chat/completions", json=question).headers["x-run-id"]
    assert node.process.stop() == 0

    for text in (run, "chat gpt", "front-desk", "gen_ai.usage.output_tokens", "openai"):
        rotel.wait_for_output(text)
    assert "Oslo" not in rotel.stdout + rotel.stderr
    assert "export" not in node.process.stderr


def test_grpc_is_named_and_the_node_still_serves(lab):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
    }
    node = Node(lab, {"bridges": [ECHO]}, env=env)
    node.process.wait_for_output("does not speak grpc")
    assert node.invoke("echo", {"text": "hi"}) == {"text": "hi"}
