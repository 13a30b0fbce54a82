"""The A2A door beside the official Python server, each with an agent that echoes."""

from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection

from bench.measures import timed, with_peak
from bench.row import SMALL, Measure, Row, Sides, at_sizes, prose, text
from bench.rows.http import BIG, BULK_PEER, recorded, repeats, rpc
from bench.wrk import wrk
from harness.lab import Lab, free_port
from harness.node import ECHO, Node
from harness.peers import PROGRAMS, peer

VERSION = {"A2A-Version": "1.0"}
ECHOING = {"agent": "echo", "bridges": [ECHO]}


def send_message(lab: Lab) -> Sides[Measure]:
    node, port = Node(lab, ECHOING), free_port()
    python = peer("a2a-sdk") / "bin/python"
    lab.start(python, PROGRAMS / "a2a_server.py", port, "stream").wait_for_port(port)
    body = say(text(SMALL - 16))

    def side(url: str) -> Measure:
        done = "TASK_STATE_COMPLETED"
        return wrk(lab, url, node.token, body=body, expect=done, headers=["A2A-Version: 1.0"])

    return Sides(recorded(node, side(f"{node.url}/a2a")), side(f"http://127.0.0.1:{port}/rpc"))


def peer_payload(lab: Lab, size: int) -> Sides[Measure]:
    far = Node(lab, {**ECHOING, "record": False})
    near = Node(lab, {**bridged(url=far.url, token=far.token), "record": False})

    def side(node: Node) -> Measure:
        load = repeats(lab, node, f"{node.url}/a2a", say(prose(size)), size, "A2A-Version: 1.0")
        return with_peak(node.process, load)

    return Sides(side(near), side(far))


def door_streams(lab: Lab, size: int) -> Sides[Measure]:
    port = free_port()
    lab.start(*BULK_PEER, "chunks", size, port).wait_for_port(port)
    node = Node(lab, bridged(url=f"http://127.0.0.1:{port}/rpc"))
    doors = {
        "/v1/agents/far/stream": '{"text": "go"}',
        "/mcp": rpc("tools/call", name="far", arguments={"text": "go"}, _meta={"progressToken": 1}),
        "/a2a": say("go", "SendStreamingMessage"),
    }
    headers, last = {**VERSION, "accept": "text/event-stream"}, f'\\"{size - 1}\\" 小包'.encode()

    def stream_each() -> None:
        for path, body in doors.items():
            assert last in node.http.post(path, content=body, headers=headers).content

    return Sides(with_peak(node.process, timed(stream_each, each=len(doors) * size)))


def task_pages(lab: Lab, size: int) -> Sides[Measure]:
    node = Node(lab, ECHOING)
    headers = {**VERSION, "authorization": f"Bearer {node.token}"}
    with closing(HTTPConnection(node.url.removeprefix("http://"))) as sender:
        for body in [say(prose(1024)).encode()] * size:
            sender.request("POST", "/a2a", body, headers)
            assert b"TASK_STATE_COMPLETED" in sender.getresponse().read()
    token = ""

    def next_page() -> None:
        nonlocal token
        listing = rpc("ListTasks", pageToken=token)
        page = node.http.post("/a2a", content=listing, headers=VERSION).json()["result"]
        token = page["nextPageToken"]
        assert len(page["tasks"]) == 50
        getting = rpc("GetTask", id=page["tasks"][-1]["id"])
        assert "result" in node.http.post("/a2a", content=getting, headers=VERSION).json()

    return Sides(with_peak(node.process, timed(next_page)))


def say(said: str, method: str = "SendMessage") -> str:
    return rpc(method, message={"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": said}]})


def bridged(**config: str) -> Mapping[str, object]:
    return {"agent": "far", "bridges": [{"name": "far", "type": "a2a_peer", "config": config}]}


ROWS = [
    Row("a2a", "A2A `SendMessage`, recorded", "Python `a2a-sdk` server", 20, send_message),
    *at_sizes("peer-payload", "A2A door to `a2a_peer`, {:,} bytes", "its peer", BIG, peer_payload),
    *at_sizes("door-streams", "Chunks through three doors, {:,} a stream", "", 1000, door_streams),
    *at_sizes("task-pages", "Pages of `ListTasks` among {:,} tasks", "", 1000, task_pages),
]
