"""The main job: read a file through the reference filesystem server, then read the run back."""

import json
import signal

import pytest

from harness.mcp import npm_server, stdio_bridge
from harness.node import Node

READ = "fs.read_text_file"
CONTENT = 'Refunds take five days.\nGrüße, 世界, "quoted" \\ 🛵\n'


@pytest.fixture
def policy(lab):
    file = lab.folder("docs") / "policy.txt"
    file.write_text(CONTENT)
    return file


def serve(lab, file, *options):
    bridge = stdio_bridge("fs", npm_server("filesystem"), file.parent)
    node = Node(lab, {"bridges": [bridge]}, *options)
    node.wait_for_target(READ)
    return node


def assert_shows_the_read(shown, file):
    [step] = shown["steps"]
    assert step["name"] == READ
    assert step["arguments"] == {"path": str(file)}
    assert step["result"]["text"] == CONTENT
    assert step["duration_ms"] > 0


def test_curl_reads_a_file(lab, policy):
    node = serve(lab, policy)
    body, run = lab.run(
        *("curl", "--silent", "--fail-with-body", "--noproxy", "*"),
        *("--header", f"Authorization: Bearer {node.token}"),
        *("--data", json.dumps({"path": str(policy)})),
        *("--write-out", "\n%header{x-run-id}"),
        f"{node.url}/v1/agents/{READ}/invoke",
    ).rsplit("\n", 1)
    assert json.loads(body)["text"] == CONTENT
    assert_shows_the_read(json.loads(node.cli("runs", "show", run, "--json")), policy)


def test_pillion_invoke_reads_a_file(lab, policy):
    node = serve(lab, policy)
    assert READ in node.cli("targets")
    reply = node.cli("invoke", READ, json.dumps({"path": str(policy)}), "--json")
    assert json.loads(reply)["text"] == CONTENT
    assert_shows_the_read(node.last_run(), policy)


def test_pillion_invoke_needs_no_running_node(lab, policy):
    node = serve(lab, policy)
    node.process.stop()
    arguments = json.dumps({"path": str(policy)})
    reply = node.cli("invoke", READ, arguments, "--json", "--config", node.config)
    assert json.loads(reply)["text"] == CONTENT
    assert_shows_the_read(node.last_run(), policy)


@pytest.mark.anyio
async def test_the_sdk_reads_a_file_over_nats(lab, policy, nats, sdk):
    node = serve(lab, policy, "--nats", nats)
    reply = await sdk.invoke(READ, {"path": str(policy)})
    assert reply.payload_json()["text"] == CONTENT
    assert_shows_the_read(node.last_run(), policy)


def test_a_file_outside_the_folder_is_an_error_with_its_cause(lab, policy):
    node = serve(lab, policy)
    reply = node.http.post(f"/v1/agents/{READ}/invoke", json={"path": str(node.config)})
    assert reply.is_error
    assert "Access denied" in reply.json()["message"]
    assert node.last_run()["run"]["status"] == "failed"


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda it: it.name)
def test_the_run_is_shown_after_a_restart(lab, policy, ending):
    node = serve(lab, policy)
    node.invoke(READ, {"path": str(policy)})
    before = node.last_run()
    assert_shows_the_read(before, policy)

    node.process.stop(ending)
    assert node.last_run() == before
    node.start()
    assert node.last_run() == before

    timeline = node.cli("runs", "show", "last")
    for part in (READ, "policy.txt", "Refunds take five days."):
        assert part in timeline
