"""`pillion serve` beside OpenAgentIO's HTTP adapter and MCP bridge, under load from wrk."""

import json
from functools import partial

from bench.row import LARGE, SMALL, Measure, Row, Sides, payload, text
from bench.rows.bus import sdk
from bench.wrk import wrk
from harness.lab import Lab, free_port
from harness.mcp import sample_bridge
from harness.node import ECHO, Config, Node
from harness.peers import binary


def echo(lab: Lab, size: int = SMALL, record: bool = False) -> Sides[Measure]:
    node = Node(lab, {"record": record, "bridges": [ECHO]})
    port = free_port()
    lab.start(binary("driver"), "bare-http", port).wait_for_port(port)
    body = payload(size)

    def side(url: str) -> Measure:
        return wrk(lab, f"{url}/v1/agents/echo/invoke", node.token, body=body, expect=body)

    def ours(seconds: int) -> float:
        rate = side(node.url)(seconds)
        if record:
            # A read waits for the recorder, whose backlog would otherwise slow the next side.
            node.last_run()
        return rate

    return Sides(ours, side(adapter(lab, node.token, [])), side(f"http://127.0.0.1:{port}"))


def mcp_tool(lab: Lab) -> Sides[Measure]:
    node = Node(lab, {"record": False, "bridges": [sample_bridge()]})
    node.wait_for_target("sample.echo")

    def side(url: str) -> Measure:
        url = f"{url}/v1/agents/sample.echo/invoke"
        return wrk(lab, url, node.token, body=payload(SMALL), expect=text(SMALL - 16))

    return Sides(side(node.url), side(adapter(lab, node.token, [sample_bridge()])))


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
]
