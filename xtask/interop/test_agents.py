"""The built-in agent with a real MCP server, and a program that calls back into its own run."""

import json

import pytest

from harness.dialects import Say, ToolCall
from harness.mcp import npm_server, stdio_bridge
from harness.node import ECHO, Node
from harness.provider import Provider, in_turn

POLICY = "Refunds take five days. Grüße, 世界"
READ = "fs.read_text_file"


@pytest.mark.parametrize("model", ["gpt", "claude"])
def test_the_agent_reads_files_and_answers(lab, model):
    docs = lab.folder("docs")
    (docs / "policy.txt").write_text(POLICY)
    calls = [
        ToolCall("fs__read_text_file", {"path": str(docs / "policy.txt")}, "one"),
        ToolCall("fs__read_text_file", {"path": str(docs / "missing.txt")}, "two"),
        ToolCall("fs__write_file", {"path": str(docs / "new.txt"), "content": "x"}, "three"),
    ]
    provider = Provider(lab, in_turn(Say("Let me look.", calls), Say("Five days.")))
    config = {"model": model, "tools": [READ], "instruction": "Answer from the docs."}
    bridges = [
        stdio_bridge("fs", npm_server("filesystem"), docs),
        *provider.bridges(),
        {"name": "support", "type": "agent", "config": config},
    ]
    node = Node(lab, {"bridges": bridges})
    node.wait_for_target(READ)

    *deltas, last = node.stream("support", {"text": "How long do refunds take?"})
    assert last["payload"] == {"text": "Five days."}
    assert "".join(frame["payload"]["delta"] for frame in deltas) == "Let me look.\n\nFive days."
    assert len(provider.asked[0].body["tools"]) == 1
    told = json.dumps(provider.asked[1].body["messages"], ensure_ascii=False)
    assert POLICY in told and "ENOENT" in told and "there is no tool" in told
    assert not (docs / "new.txt").exists()
    shown = node.last_run()
    assert shown["run"]["status"] == "completed"
    names = [step["name"] for step in shown["steps"]]
    assert (names.count(model), names.count(READ)) == (2, 2)


@pytest.mark.parametrize("header", ["x-run-id: $PILLION_RUN_ID", "traceparent: $TRACEPARENT"])
def test_calls_back_join_the_run(lab, header):
    script = f"""
    curl -sS --noproxy '*' -H "authorization: Bearer $(cat token)" -H "{header}" \
        --data '{{"text": "inner"}}' "$(cat url)/v1/agents/echo/invoke"
    """
    config = {"command": "sh", "args": ["-c", script], "cwd": str(lab.dir)}
    node = Node(lab, {"bridges": [ECHO, {"name": "program", "type": "command", "config": config}]})
    (lab.dir / "token").write_text(node.token)
    (lab.dir / "url").write_text(node.url)
    assert json.loads(node.invoke("program", {"text": "go"})["text"]) == {"text": "inner"}
    assert len(node.get("/v1/runs")["runs"]) == 1
    assert "echo" in [step["name"] for step in node.last_run()["steps"]]
