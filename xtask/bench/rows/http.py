"""`pillion serve` beside OpenAgentIO's HTTP adapter and Python's MCP, under load from wrk."""

import json
import resource
import socket
import sys
from functools import partial

from bench.measures import timed, with_peak
from bench.row import LARGE, SMALL, Figure, Measure, Row, Sides, at_sizes, payload, prose, text
from bench.rows.bus import sdk
from bench.wrk import wrk
from harness.lab import PATIENCE, Lab, free_port
from harness.mcp import sample_bridge, stdio_bridge
from harness.node import ECHO, Config, Node
from harness.peers import PROGRAMS, binary, peer

BIG = 100 * 1024
BULK_PEER = (sys.executable, PROGRAMS / "bulk_peer.py")


def echo(lab: Lab, size: int = SMALL, record: bool = False) -> Sides[Measure]:
    node = Node(lab, {"record": record, "bridges": [ECHO]})
    port = free_port()
    lab.start(binary("driver"), "bare-http", port).wait_for_port(port)
    body = payload(size)

    def side(url: str) -> Measure:
        return wrk(lab, f"{url}/v1/agents/echo/invoke", node.token, body=body, expect=body)

    ours = recorded(node, side(node.url)) if record else side(node.url)
    return Sides(ours, side(adapter(lab, node.token, [])), side(f"http://127.0.0.1:{port}"))


def mcp_tool(lab: Lab) -> Sides[Measure]:
    node = Node(lab, {"record": False, "bridges": [sample_bridge()]})
    node.wait_for_target("sample.echo")

    def side(url: str) -> Measure:
        url = f"{url}/v1/agents/sample.echo/invoke"
        return wrk(lab, url, node.token, body=payload(SMALL), expect=text(SMALL - 16))

    return Sides(side(node.url), side(adapter(lab, node.token, [sample_bridge()])))


def mcp_door(lab: Lab) -> Sides[Measure]:
    node, port = Node(lab, {"bridges": [ECHO]}), free_port()
    python = peer("mcp-python-fast") / "bin/python"
    lab.start(python, PROGRAMS / "mcp_echo.py", port).wait_for_port(port)
    said = text(SMALL - 16)
    body = rpc("tools/call", name="echo", arguments={"text": said})

    def side(url: str) -> Measure:
        return wrk(lab, f"{url}/mcp", node.token, body=body, expect=said)

    return Sides(recorded(node, side(node.url)), side(f"http://127.0.0.1:{port}"))


def agent_payload(lab: Lab, size: int) -> Sides[Measure]:
    port = free_port()
    lab.start(binary("driver"), "bare-http", port).wait_for_port(port)
    service = f"http://127.0.0.1:{port}"
    bridge = {"name": "far", "type": "http_agent", "config": {"url": service}}
    node = Node(lab, {"record": False, "bridges": [bridge]})
    body = json.dumps({"text": prose(size)}, ensure_ascii=False)
    ours = repeats(lab, node, f"{node.url}/v1/agents/far/invoke", body, size)
    return Sides(with_peak(node.process, ours), repeats(lab, node, service, body, size))


def mcp_payload(lab: Lab, size: int) -> Sides[Measure]:
    node = Node(lab, {"record": False, "bridges": [sample_bridge()]})
    node.wait_for_target("sample.echo")
    body = rpc("tools/call", name="sample__echo", arguments={"text": prose(size)})
    return Sides(with_peak(node.process, repeats(lab, node, f"{node.url}/mcp", body, size)))


def tool_lists(lab: Lab, size: int) -> Sides[Measure]:
    bridges = [ECHO, stdio_bridge("many", *BULK_PEER, "tools", size)]
    node, last = Node(lab, {"agent": "echo", "bridges": bridges}), f"tool_{size - 1}"
    node.wait_for_target(f"many.{last}")

    def list_and_call() -> None:
        lists = [node.http.get(path) for path in ("/v1/targets", "/.well-known/agent-card.json")]
        lists.append(node.http.post("/mcp", content=rpc("tools/list")))
        assert all(last.encode() in reply.content for reply in lists)
        call = rpc("tools/call", name=f"many__{last}", arguments={"id": f"K{size - 1}-7"})
        assert b"done" in node.http.post("/mcp", content=call).content

    return Sides(with_peak(node.process, timed(list_and_call)))


def followers(lab: Lab, size: int) -> Sides[Measure]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    node = Node(lab, {})
    address, said = ("127.0.0.1", int(node.url.rsplit(":", 1)[1])), {"text": prose(SMALL) + "END"}
    head = f"GET /v1/events/news HTTP/1.1\r\nauthorization: Bearer {node.token}\r\n\r\n"
    streams = []
    for _ in range(size):
        streams.append(lab.enter_context(socket.create_connection(address, PATIENCE)))
        streams[-1].sendall(head.encode())
    assert all(stream.recv(4096).startswith(b"HTTP/1.1 200") for stream in streams)

    def tell_all() -> None:
        node.http.post("/v1/events/news", json=said).raise_for_status()
        for stream in streams:
            while b"END" not in (heard := stream.recv(4096)):
                assert heard, "a stream has ended"

    return Sides(with_peak(node.process, timed(tell_all, each=size)))


def repeats(lab: Lab, node: Node, url: str, body: str, size: int, *headers: str) -> Measure:
    """Four callers, each of whose replies must hold all of `prose(size)`."""
    whole = json.dumps(prose(size), ensure_ascii=False)
    return wrk(lab, url, node.token, body=body, expect=whole, callers=4, headers=headers)


def rpc(method: str, **params: object) -> str:
    call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return json.dumps(call, ensure_ascii=False)


def recorded(node: Node, measure: Measure) -> Measure:
    """Waits for the recorder after each round, since its backlog would slow the next side."""

    def round_(seconds: int) -> Figure:
        rate = measure(seconds)
        node.last_run()
        return rate

    return round_


def adapter(lab: Lab, token: str, bridges: list[Config]) -> str:
    port = free_port()
    lab.start(*sdk(), "http", port, token, json.dumps(bridges)).wait_for_port(port)
    return f"http://127.0.0.1:{port}"


ADAPTER = "Python adapter"
ROWS = [
    Row("http-invoke", "HTTP invoke, not recorded", ADAPTER, 14, echo),
    Row("http-large", "HTTP invoke, 16 KiB, not recorded", ADAPTER, 22, partial(echo, size=LARGE)),
    Row("http-recorded", "HTTP invoke, recorded", ADAPTER, 5.6, partial(echo, record=True)),
    Row("mcp-tool", "`mcp_tool` over stdio, not recorded", "Python bridge", 10, mcp_tool),
    Row("mcp-door", "MCP door, recorded", "Python `mcp` server", 10, mcp_door),
    *at_sizes(
        "agent-payload",
        "HTTP door to `http_agent`, {:,} bytes",
        "its service, bare Rust",
        BIG,
        agent_payload,
    ),
    *at_sizes("mcp-payload", "MCP door to `mcp_tool`, {:,} bytes", "", BIG, mcp_payload),
    *at_sizes("tool-lists", "Three lists of {:,} tools, and a call", "", 500, tool_lists),
    *at_sizes("followers", "Events delivered to {:,} open streams", "", 1000, followers),
]
