"""The official Python client at the MCP door, in both protocol generations."""

import json

import pytest

from harness.mcp import python_server, stdio_bridge
from harness.node import Node
from harness.peers import PROGRAMS, peer

BOT = {"name": "bot", "type": "command", "config": {"command": "cat"}}


@pytest.mark.parametrize(("mode", "revision"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_tools_and_agents_with_progress_and_cancellation(lab, mode, revision):
    node = Node(lab, {"bridges": [stdio_bridge("py", *python_server()), BOT]})
    node.wait_for_target("py.hold")
    client = (peer("mcp-python") / "bin/python", PROGRAMS / "mcp_door_client.py")
    words = (f"{node.url}/mcp", mode, lab.folder("hold"))

    seen = json.loads(lab.run(*client, *words, env={"TOKEN": node.token}))

    assert seen["revision"] == revision
    assert {"py__add", "bot"} <= set(seen["tools"])
    assert seen["progress"] == [[number, 3, f"at {number}"] for number in (1, 2, 3)]
    assert (seen["refused"], seen["answer"].strip(), seen["sum"]) == (True, "hello", {"result": 5})
    assert [run["status"] for run in node.get("/v1/runs", target="py.hold")["runs"]] == [
        "cancelled"
    ]
