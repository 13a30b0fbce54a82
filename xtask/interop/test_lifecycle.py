"""How a node ends: what SIGTERM finishes, what `kill -9` cannot lose, and what neither leaves."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from harness.events import BATCH, EVENTS, reported
from harness.lab import wait_for
from harness.mcp import npm_server, python_server, stdio_bridge
from harness.node import ECHO, Node


def stored_ids(node):
    page = node.get(EVENTS, limit=500)
    while True:
        yield from (event["event_id"] for event in page["events"])
        if not page["next_cursor"]:
            return
        page = node.get(EVENTS, limit=500, cursor=page["next_cursor"])


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_acknowledged_events_survive_kill_9(lab):
    node = Node(lab, {})
    acknowledged = set()

    def report_until_killed(run):
        with suppress(httpx.TransportError):
            while True:
                events = [reported(run, tool="sh") for _ in range(BATCH)]
                assert node.http.post(EVENTS, json={"events": events}).json()["accepted"] == BATCH
                acknowledged.update(event["event_id"] for event in events)

    for enough in (1000, 2000, 3000):
        with ThreadPoolExecutor() as pool:
            reporters = [pool.submit(report_until_killed, f"run-{it}") for it in range(4)]
            try:
                wait_for(lambda enough=enough: len(acknowledged) >= enough, "acknowledgements")
            finally:
                node.process.stop(signal.SIGKILL)
        for reporter in reporters:
            reporter.result()
        node.start()
        stored = list(stored_ids(node))
        assert acknowledged <= set(stored)
        assert len(stored) == len(set(stored))


def test_sigterm_finishes_open_calls_refuses_new_ones_and_exits_0(lab):
    node = Node(lab, {"bridges": [stdio_bridge("py", *python_server()), ECHO]})
    node.wait_for_target("py.hold")
    folder = lab.folder("hold")

    def refuses():
        with suppress(httpx.TransportError):
            return node.http.post("/v1/agents/echo/invoke").is_error
        return True

    with ThreadPoolExecutor() as pool:
        body = {"folder": str(folder)}
        held = pool.submit(node.invoke, "py.hold", body, {"x-run-id": "held"})
        wait_for((folder / "began").exists, "the tool to begin")
        node.process.send(signal.SIGTERM)
        wait_for(refuses, "new calls to be refused")
        (folder / "release").touch()
        assert held.result()["text"] == "released"
    assert node.process.wait() == 0
    assert "released" in node.cli("runs", "show", "held")


def test_sigterm_flushes_the_record(lab):
    node = Node(lab, {"bridges": [ECHO]})
    for number in range(200):
        node.invoke("echo", {"text": f"call {number}"})
    assert node.process.stop() == 0
    node.start()
    assert node.get(EVENTS, type="run.completed", limit=500)["count"] == 200


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda it: it.name)
def test_no_child_or_grandchild_outlives_the_node(lab, ending):
    # As launchers such as npx do, the shell stays; its `sleep` ignores the closing of stdin.
    launcher = ("sh", "-c", 'sleep 600 & "$0" stdio; wait', npm_server("everything"))
    node = Node(lab, {"bridges": [stdio_bridge("all", *launcher)]})
    node.wait_for_target("all.echo")
    family = node.process.descendants()
    assert {"sh", "sleep", "node"} <= {process.name() for process in family}
    try:
        node.process.stop(ending)
        wait_for(lambda: not any(map(is_alive, family)), "the node's descendants to end")
    finally:
        for process in filter(is_alive, family):
            process.kill()
