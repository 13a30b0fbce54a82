"""A scripted model provider that speaks chat completions, responses and messages."""

import itertools
import json
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from harness.dialects import APIS, Say
from harness.lab import Lab
from harness.node import Config

KEY = "key-of-the-provider"


@dataclass(frozen=True)
class Asked:
    """One request. Header names are in lower case, and `raw` is the body as it came."""

    method: str
    path: str
    headers: Mapping[str, str]
    raw: bytes

    @property
    def body(self) -> Any:
        return json.loads(self.raw)


@dataclass(frozen=True)
class Raw:
    """A reply that is sent as it stands: an error, another route's answer, or a broken stream."""

    status: int
    chunks: list[bytes]
    headers: Mapping[str, str]
    cut: bool = False

    @classmethod
    def json(cls, status: int, body: Any, headers: Mapping[str, str] | None = None) -> "Raw":
        headers = {"content-type": "application/json", **(headers or {})}
        return cls(status, [json.dumps(body).encode()], headers)


Script = Callable[[Asked], Say | Raw]


def in_turn(*replies: Say | Raw) -> Script:
    """Gives these replies in order, and then the last one again."""
    turns = itertools.chain(replies, itertools.repeat(replies[-1]))
    return lambda _: next(turns)


class Provider(ThreadingHTTPServer):
    """Answers on loopback with what `script` says, streamed if the request asks for that.

    A `Say` is written for the API that the path ends in, and is a 404 on any other path. `asked`
    holds every request. The script runs on a thread for each connection.
    """

    request_queue_size = 256

    def __init__(self, lab: Lab, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.asked: list[Asked] = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        lab.callback(self.server_close)
        lab.callback(self.shutdown)

    def bridges(self) -> list[Config]:
        """Bridges that serve this provider's model `scripted` as `gpt` and as `claude`."""
        return [
            model_bridge("gpt", "openai_chat", f"{self.url}/v1"),
            model_bridge("claude", "anthropic_chat", self.url),
        ]

    def answer(self, asked: Asked) -> Raw:
        self.asked.append(asked)
        reply = self.script(asked)
        if isinstance(reply, Raw):
            return reply
        write = APIS.get(asked.path.partition("?")[0].rpartition("/")[2])
        if write is None or asked.method != "POST":
            return Raw.json(404, {"error": {"message": f"no {asked.method} {asked.path}"}})
        # A compressed request cannot be read here, and comes from a client that always streams.
        streams = "content-encoding" in asked.headers or asked.body.get("stream")
        whole, events = write(reply, str(len(self.asked)))
        if not streams:
            return Raw.json(200, whole)
        return Raw(
            200, [event_bytes(event) for event in events], {"content-type": "text/event-stream"}
        )


def model_bridge(name: str, kind: str, base_url: str) -> Config:
    config = {"base_url": base_url, "token": KEY, "model": "scripted"}
    return {"name": name, "type": kind, "config": config}


def event_bytes(event: Any) -> bytes:
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Provider

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        raw = self.rfile.read(int(headers.get("content-length", 0)))
        reply = self.server.answer(Asked(self.command, self.path, headers, raw))
        self.send_response(reply.status)
        for name, value in {**reply.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in reply.chunks if reply.cut else [*reply.chunks, b""]:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.close_connection |= reply.cut

    do_GET = do_DELETE = do_POST

    def log_message(self, *_: Any) -> None:
        pass
