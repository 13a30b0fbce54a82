"""The `mcp_tool` bridge against real servers of both protocol generations, on both transports."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.lab import free_port, wait_for
from harness.mcp import (
    http_bridge,
    npm_server,
    python_server,
    sample_bridge,
    start_everything,
    start_python_server,
    stdio_bridge,
)
from harness.node import Node

TRACE = "0af7651916cd43dd8448eb211c80319c"


def serve(lab, bridge, tool):
    node = Node(lab, {"bridges": [bridge]})
    node.wait_for_target(tool)
    return node


def serve_http(lab, name, start_server, tool):
    port = free_port()
    start_server(lab, port)
    return serve(lab, http_bridge(name, port), tool)


@pytest.fixture(params=["stdio", "http"])
def everything(lab, request):
    if request.param == "http":
        return serve_http(lab, "all", start_everything, "all.echo")
    return serve(lab, stdio_bridge("all", npm_server("everything"), "stdio"), "all.echo")


@pytest.fixture(params=["stdio", "http"])
def python(lab, request):
    if request.param == "http":
        return serve_http(lab, "py", start_python_server, "py.hold")
    return serve(lab, stdio_bridge("py", *python_server()), "py.hold")


def answers(node, tool, arguments):
    return node.http.post(f"/v1/agents/{tool}/invoke", json=arguments).is_success


def test_each_kind_of_result_comes_back(everything):
    assert everything.invoke("all.echo", {"message": "Grüße\n🛵"})["text"] == "Echo: Grüße\n🛵"

    content = everything.invoke("all.get-tiny-image", {})["content"]
    [image] = [item for item in content if item["type"] == "image"]
    assert image["mimeType"] == "image/png"
    assert image["data"].startswith("iVBOR")

    weather = everything.invoke("all.get-structured-content", {"location": "Chicago"})
    assert weather["structuredContent"] == json.loads(weather["text"])


def test_tools_are_listed_and_their_arguments_checked(everything):
    target = everything.targets()["all.get-sum"]
    assert target["kind"] == "tool"
    assert target["input_schema"]["required"] == ["a", "b"]
    reply = everything.http.post("/v1/agents/all.get-sum/invoke", json={"a": "one", "b": 2})
    assert (reply.status_code, reply.json()["code"]) == (400, "INVALID_REQUEST")


def test_progress_is_streamed(everything):
    frames = everything.stream("all.trigger-long-running-operation", {"duration": 0.3, "steps": 3})
    assert "agent.response.delta" in [frame["event_type"] for frame in frames]
    assert "completed" in frames[-1]["payload"]["text"]


def test_concurrent_calls_get_their_own_replies(everything):
    def echo(number):
        return everything.invoke("all.echo", {"message": str(number)})["text"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(echo, range(100))) == [f"Echo: {number}" for number in range(100)]


def test_the_newest_revision_is_spoken_with_session_and_trace(python):
    assert python.invoke("py.add", {"a": 2, "b": 3})["structuredContent"] == {"result": 5}
    headers = {"x-session-id": "s7", "traceparent": f"00-{TRACE}-b7ad6b7169203331-01"}
    seen = python.invoke("py.inspect", {}, headers)["structuredContent"]
    assert seen["revision"] == "2026-07-28"
    assert seen["meta"]["session_id"] == "s7"
    assert TRACE in seen["meta"]["traceparent"]


def test_a_caller_that_hangs_up_cancels_the_tool(lab, python):
    folder = lab.folder("hold")
    with python.http.stream("POST", "/v1/agents/py.hold/stream", json={"folder": str(folder)}):
        wait_for((folder / "began").exists, "the tool to begin")
    wait_for((folder / "cancelled").exists, "the tool to be cancelled")
    assert answers(python, "py.add", {"a": 1, "b": 1})


@pytest.mark.parametrize(
    ("start_server", "tool"), [(start_everything, "it.get-sum"), (start_python_server, "it.add")]
)
def test_an_http_server_that_restarts_is_used_again(lab, start_server, tool):
    port = free_port()
    server = start_server(lab, port)
    node = serve(lab, http_bridge("it", port), tool)
    assert answers(node, tool, {"a": 1, "b": 2})
    server.destroy()
    start_server(lab, port)
    wait_for(lambda: answers(node, tool, {"a": 1, "b": 2}), "the restarted server to answer")


def test_a_stdio_server_that_dies_is_started_again(lab):
    node = serve(lab, stdio_bridge("all", npm_server("everything"), "stdio"), "all.echo")
    [server] = [child for child in node.process.descendants() if child.name() == "node"]
    server.kill()
    wait_for(lambda: answers(node, "all.echo", {"message": "back"}), "a new server to answer")


def test_a_server_that_is_not_installed_spares_the_others(lab):
    node = Node(lab, {"bridges": [stdio_bridge("gone", lab.dir / "missing"), sample_bridge()]})
    node.wait_for_target("sample.echo")
    assert node.invoke("sample.echo", {"text": "hello"})["text"] == "hello"
    health = {it["name"]: it["health"] for it in node.get("/v1/targets")["bridges"]}
    assert health["sample"] == "healthy"
    assert health["gone"] in ("degraded", "unhealthy")
