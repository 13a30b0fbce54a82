"""`pillion serve` beside OpenAgentIO's HTTP adapter and Python's MCP, under load from wrk."""

import json
from functools import partial

from bench.row import LARGE, SMALL, Figure, Measure, Row, Sides, payload, text
from bench.rows.bus import sdk
from bench.wrk import wrk
from harness.lab import Lab, free_port
from harness.mcp import sample_bridge
from harness.node import ECHO, Config, Node
from harness.peers import PROGRAMS, binary, peer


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
    params = {"name": "echo", "arguments": {"text": said}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})

    def side(url: str) -> Measure:
        return wrk(lab, f"{url}/mcp", node.token, body=body, expect=said)

    return Sides(recorded(node, side(node.url)), side(f"http://127.0.0.1:{port}"))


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
]
