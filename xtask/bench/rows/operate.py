"""OTLP in and out, the console in Chromium, the `command` and Matrix bridges, and `pillion ctl`."""

import json
import os
import shutil
import struct
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from playwright.sync_api import sync_playwright

from bench.measures import command, timed, with_peak
from bench.row import Figure, Measure, Sides, at_sizes, prose
from bench.wrk import wrk
from harness.knowledge import report
from harness.lab import PATIENCE, Lab
from harness.node import ECHO, Node
from harness.peers import binary
from harness.shop import story

QUIET = {"knowledge": {"embedding_model": "none"}}

# Begins each trace id of a request, and is replaced to make its traces new.
MARK = b"\xfe\xed\xfa\xce" * 2

# The fields of OTLP's messages, by their names in JSON.
TAGS = {"resourceSpans": 1, "scopeSpans": 2, "spans": 2, "traceId": 1, "spanId": 2}
TAGS |= {"parentSpanId": 4, "name": 5, "startTimeUnixNano": 7, "endTimeUnixNano": 8}
TAGS |= {"attributes": 9, "key": 1, "value": 2, "stringValue": 1}


def spans(count: int) -> dict[str, Any]:
    """Traces of four spans: an agent, its two model calls, and a tool call between them."""

    def said(role: str) -> str:
        part = {"type": "text", "content": prose(500)}
        return json.dumps([{"role": role, "parts": [part]}], ensure_ascii=False)

    chat = {"operation.name": "chat", "request.model": "gpt", "usage.output_tokens": "60"}
    chat |= {"input.messages": said("user"), "output.messages": said("assistant")}
    tool = {"operation.name": "execute_tool", "tool.name": "stock"}
    tool |= {"tool.call.arguments": '{"shelf": 7}', "tool.call.result": prose(200)}
    kinds, now = [{"operation.name": "invoke_agent"}, chat, tool, chat], time.time_ns()

    def span(number: int) -> dict[str, Any]:
        trace, place = divmod(number, 4)
        attributes = kinds[place].items()
        return {
            "traceId": f"{MARK.hex()}{trace:016x}",
            "spanId": f"{place + 1:016x}",
            "parentSpanId": f"{1:016x}" if place else "",
            "name": "step",
            "startTimeUnixNano": str(now + place * 10**8),
            "endTimeUnixNano": str(now + (place or 4) * 10**8 + 10**7),
            "attributes": [
                {"key": f"gen_ai.{k}", "value": {"stringValue": v}} for k, v in attributes
            ],
        }

    return {"resourceSpans": [{"scopeSpans": [{"spans": [span(n) for n in range(count)]}]}]}


def protobuf(message: dict[str, Any]) -> bytes:
    def field(key: str, value: Any) -> bytes:
        if isinstance(value, list):
            return b"".join(field(key, item) for item in value)
        if key.endswith("Nano"):
            return struct.pack("<BQ", TAGS[key] << 3 | 1, int(value))
        text = bytes.fromhex if key.endswith("Id") else str.encode
        body = protobuf(value) if isinstance(value, dict) else text(value)
        head, size = [TAGS[key] << 3 | 2], len(body)
        while size > 127:
            head.append(size & 127 | 128)
            size >>= 7
        return bytes([*head, size]) + body

    return b"".join(field(key, value) for key, value in message.items())


def otlp(lab: Lab, size: int, binary_form: bool) -> Sides[Measure]:
    node, request = Node(lab, QUIET), spans(size)
    body = protobuf(request) if binary_form else json.dumps(request, ensure_ascii=False).encode()
    headers = {"content-type": "application/x-protobuf" if binary_form else "application/json"}

    def send() -> None:
        fresh = os.urandom(len(MARK))
        old, new = (it if binary_form else it.hex().encode() for it in (MARK, fresh))
        reply = node.http.post("/v1/traces", content=body.replace(old, new), headers=headers)
        assert reply.raise_for_status().text in ("", "{}")
        last = node.get(f"/v1/runs/{fresh.hex()}{size // 4 - 1:016x}")["run"]
        assert (last["status"], last["model_calls"], last["tool_calls"]) == ("completed", 2, 1)

    return Sides(with_peak(node.process, timed(send, each=size)))


def serve(lab: Lab, answer: Callable[[str, bytes], object]) -> str:
    """Answers each request's path and body with JSON, on the URL that it gives."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, wbufsize, disable_nagle_algorithm = "HTTP/1.1", -1, True

        def reply(self) -> None:
            asked = self.rfile.read(int(self.headers.get("content-length", 0)))
            body = json.dumps(answer(self.path, asked)).encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))

    class Server(ThreadingHTTPServer):
        def handle_error(self, *_: object) -> None:
            """The node is killed with requests under way."""

    methods = {f"do_{method}": Handler.reply for method in ("GET", "PUT", "POST")}
    server = Server(("127.0.0.1", 0), type("Handler", (Handler,), methods))
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    lab.callback(server.server_close)
    lab.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}"


def export(lab: Lab, size: int) -> Sides[Measure]:
    arrived: list[int] = []

    def collect(_: str, body: bytes) -> object:
        arrived.append(body.count(b"gen_ai.output.messages"))
        return {}

    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": serve(lab, collect), "OTEL_BSP_SCHEDULE_DELAY": "50"}
    env["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
    node = Node(lab, {**QUIET, "bridges": [ECHO]}, env=env)
    body = json.dumps({"text": prose(size)}, ensure_ascii=False)
    load = wrk(lab, f"{node.url}/v1/agents/echo/invoke", node.token, body=body, expect=body)

    def measure(seconds: int) -> Figure:
        arrived.clear()
        figure = load(seconds)
        return replace(figure, value=sum(arrived) / seconds)

    return Sides(with_peak(node.process, measure))


def console(lab: Lab, size: int) -> Sides[Measure]:
    node = Node(lab, QUIET)
    report(node, story("long", prose(100), size, minutes_ago=600))
    chromium = lab.enter_context(sync_playwright()).chromium
    page = lab.enter_context(chromium.launch(executable_path=shutil.which("chromium"))).new_page()
    page.goto(node.cli("console").strip())
    page.wait_for_selector("tbody tr")
    # From the change of address to the frame after the one that shows the page.
    visit = """async ([hash, wanted]) => {
        const frame = () => new Promise(requestAnimationFrame), began = performance.now();
        location.hash = hash;
        do await frame(); while (!document.querySelector(wanted));
        await frame();
        return [(performance.now() - began) / 1000, document.querySelector(".pager").textContent];
    }"""

    def measure(seconds: int) -> Figure:
        times: list[float] = []
        while sum(times) < seconds:
            took, pager = page.evaluate(visit, ["#/run?id=long", "summary.row"])
            assert f"of {size:,} calls" in pager
            page.evaluate(visit, ["#/runs", "tbody tr"])
            times.append(took)
        return Figure.of(times, len(times) / sum(times))

    return Sides(with_peak(node.process, measure))


def program(lab: Lab, size: int) -> Sides[Measure]:
    cat = {"name": "cat", "type": "command", "config": {"command": "cat"}}
    node, text = Node(lab, {"record": False, "bridges": [cat]}), f"{prose(size)}."
    body = json.dumps({"text": text}, ensure_ascii=False, separators=(",", ":"))
    url, data = f"{node.url}/v1/agents/cat/invoke", text.encode()

    def directly() -> None:
        assert subprocess.run(["cat"], input=data, capture_output=True).stdout == data

    ours = wrk(lab, url, node.token, body=body, expect=body[-200:], callers=1)
    return Sides(with_peak(node.process, ours), timed(directly))


class Room:
    """One room of a homeserver. A token is a place among its messages."""

    def __init__(self) -> None:
        self.said = self.answered = 0
        self.changed = threading.Condition()

    def burst(self, count: int) -> None:
        with self.changed:
            self.said += count
            self.changed.notify_all()
            assert self.changed.wait_for(lambda: self.answered == self.said, PATIENCE)

    def answer(self, url: str, body: bytes) -> object:
        path, query = unquote(urlsplit(url).path), dict(parse_qsl(urlsplit(url).query))
        if "/event/" in path:
            return self.event(int(path.rpartition("$")[2]))
        if query.get("dir") == "b":
            return {}
        if query.get("dir") == "f":
            end = min(int(query["from"]) + 100, int(query["to"]))
            return {"chunk": [*map(self.event, range(int(query["from"]), end))], "end": str(end)}
        with self.changed:
            if "/send/" in path:
                assert json.loads(body)["body"] == self.event(self.answered)["content"]["body"]
                self.answered += 1
                if self.answered == self.said:
                    self.changed.notify_all()
                return {}
            since = int(query.get("since", -1))
            self.changed.wait_for(lambda: self.said > since)
            first = max(0, since, self.said - 100)
            timeline = {"limited": first > since, "prev_batch": str(first)}
            timeline["events"] = [*map(self.event, range(first, self.said))]
            return {"next_batch": str(self.said), "rooms": {"join": {"!r": {"timeline": timeline}}}}

    def event(self, place: int) -> dict[str, Any]:
        said = {"msgtype": "m.text", "body": f"{prose(250)}{place}"}
        return {
            "type": "m.room.message",
            "event_id": f"${place}",
            "sender": "@a:b",
            "content": said,
        }


def matrix(lab: Lab, size: int) -> Sides[Measure]:
    room = Room()
    config = {"homeserver_url": serve(lab, room.answer), "access_token": "test-only"}
    config |= {"user_id": "@bot:b", "agent": "echo"}
    chat = {"name": "chat", "type": "matrix_event", "config": {**config, "room_ids": ["!r"]}}
    node = Node(lab, {**QUIET, "bridges": [ECHO, chat]})
    return Sides(with_peak(node.process, timed(partial(room.burst, size), each=size)))


def status(lab: Lab, size: int) -> Sides[Measure]:
    node = Node(lab, {**QUIET, "agent": "echo", "bridges": [ECHO]})
    node.cli("ctl", "pause")
    for number in range(size):
        message = {"messageId": str(number), "role": "ROLE_USER", "parts": [{"text": "Wait."}]}
        params = {"message": message, "configuration": {"returnImmediately": True}}
        call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
        node.http.post("/mcp", json=call).raise_for_status()
    words = ("ctl", "status", "--data", node.data)
    assert node.cli("ctl", "status").count(" echo ") == size
    return Sides(command(lab, binary("pillion"), *words, expect="paused"))


ROWS = [
    *at_sizes(
        "otlp-protobuf", "Spans filed, {:,} a request", "", 512, partial(otlp, binary_form=True)
    ),
    *at_sizes(
        "otlp-json", "The same in JSON, {:,} a request", "", 512, partial(otlp, binary_form=False)
    ),
    *at_sizes("otlp-export", "Spans exported under load, with {:,} B of content", "", 256, export),
    *at_sizes("console-run", "The console shows a run of {:,} steps", "", 500, console),
    *at_sizes(
        "program-bridge", "`command` bridge, {:,} B through `cat`", "`cat` alone", 100_000, program
    ),
    *at_sizes("matrix", "Matrix messages answered, in bursts of {:,}", "", 100, matrix),
    *at_sizes("ctl-status", "`pillion ctl status` with {:,} open runs", "", 100, status),
]
