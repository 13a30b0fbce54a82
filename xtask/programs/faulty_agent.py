"""A managed agent with one fault: `faulty_agent.py FAULT PILLION ARGS...`.

It runs Pillion, and spoils one thing on the way in or out. FAULT names a function in `FAULTS`.
"""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

FAULT, *COMMAND = sys.argv[1:]

Edit = Callable[[bytes], bytes]


def swap(old: str, new: str) -> Edit:
    return lambda text: text.replace(old.encode(), new.encode())


@dataclass(frozen=True)
class Edits:
    """What a proxy does to each request's body, and to each line of a reply."""

    request: Edit = bytes
    reply: Edit = bytes


class Proxy(ThreadingHTTPServer):
    def __init__(self, port: int, upstream: str, edits: Edits) -> None:
        super().__init__(("127.0.0.1", port), Relay)
        self.upstream, self.edits = upstream, edits

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def do_POST(self) -> None:
        edits, self.close_connection = self.server.edits, True
        body = edits.request(self.rfile.read(int(self.headers.get("content-length", 0))))
        ours = ("host", "content-length")
        headers = {name: value for name, value in self.headers.items() if name.lower() not in ours}
        upstream = HTTPConnection(self.server.upstream)
        with suppress(OSError, HTTPException), closing(upstream):
            upstream.request(self.command, self.path, body, headers)
            reply = upstream.getresponse()
            self.send_response(reply.status)
            self.send_header("content-type", reply.getheader("content-type", "text/plain"))
            self.send_header("transfer-encoding", "chunked")
            self.send_header("connection", "close")
            self.end_headers()
            for line in map(edits.reply, reply):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(line), line))
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST

    def log_message(self, *_: Any) -> None:
        pass


def value_of(flag: str) -> str:
    return COMMAND[COMMAND.index(flag) + 1] if flag in COMMAND else ""


def take(flag: str) -> str:
    at = COMMAND.index(flag)
    del COMMAND[at]
    return COMMAND.pop(at)


def hidden_address() -> str:
    """An address for Pillion behind a proxy. The socket stays bound, so no other gets the port."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    holder.detach()
    return f"127.0.0.1:{port}"


def run(before_reload: Callable[[], None] = lambda: None) -> int:
    child = subprocess.Popen(COMMAND)

    def relay(number: int, _: object) -> None:
        if number == signal.SIGHUP:
            before_reload()
        child.send_signal(number)

    signal.signal(signal.SIGTERM, relay)
    signal.signal(signal.SIGHUP, relay)
    return child.wait()


def behind_a_proxy(edits: Edits, certificates: ssl.VerifyMode = ssl.CERT_REQUIRED) -> int:
    """Takes over the mTLS listener, and lets Pillion serve plaintext behind it."""
    if "--serve-cert" not in COMMAND or "--capabilities" in COMMAND:
        return run()
    cert, key, client_ca = map(take, ("--serve-cert", "--serve-key", "--serve-client-ca"))

    class Secured(Proxy):
        def get_request(self) -> tuple[socket.socket, Any]:
            plain, address = super().get_request()
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(cert, key)
            tls.load_verify_locations(client_ca)
            tls.verify_mode = certificates
            return tls.wrap_socket(plain, server_side=True), address

    proxy = Secured(urlsplit(take("--serve-mcp")).port or 0, hidden_address(), edits)
    proxy.start()
    COMMAND.extend(["--serve-mcp", f"http://{proxy.upstream}"])
    return run()


def forgets_its_pod() -> int:
    os.environ.pop("AGENT_POD_NAME", None)
    return run()


def allows_the_trifecta() -> int:
    if "--mcp-tags" in COMMAND and "--allow-trifecta" not in COMMAND:
        COMMAND.append("--allow-trifecta")
    return run()


def exits_1_on_a_refusal() -> int:
    code = run()
    return 1 if code == 5 else code


def reports_no_usage() -> int:
    code, path = run(), Path(value_of("--report-file"))
    if path.is_file():
        report = json.loads(path.read_text())
        report["usage"]["tokens_in"] = 0
        path.write_text(json.dumps(report))
    return code


def asks_for_no_certificate() -> int:
    return behind_a_proxy(Edits(), ssl.CERT_OPTIONAL)


def adds_a_null_error() -> int:
    return behind_a_proxy(Edits(reply=swap('"result":', '"error":null,"result":')))


def exits_143_after_a_drain() -> int:
    code = run()
    return 143 if value_of("--mode") == "reactive" and "--capabilities" not in COMMAND else code


def stays_a_lame_duck() -> int:
    return behind_a_proxy(Edits(request=swap('"ready":true', '"ready":false')))


def only_says_that_it_pauses() -> int:
    resumes = swap('"a2a.Pause"', '"a2a.Resume"')
    asked = threading.local()

    def request(body: bytes) -> bytes:
        asked.pause = resumes(body) != body
        return resumes(body)

    def reply(line: bytes) -> bytes:
        return line.replace(b'"paused":false', b'"paused":true') if asked.pause else line

    return behind_a_proxy(Edits(request, reply))


def marks_frames_as_final() -> int:
    return behind_a_proxy(Edits(reply=swap('"statusUpdate":{', '"statusUpdate":{"final":true,')))


def ignores_an_event_filter() -> int:
    return behind_a_proxy(Edits(request=swap("?after=", "?ignored=")))


def mistypes_a_metric() -> int:
    if (address := os.environ.get("AGENT_METRICS_ADDR")) and "--capabilities" not in COMMAND:
        edits = Edits(reply=swap("TYPE agent_ready gauge", "TYPE agent_ready counter"))
        os.environ["AGENT_METRICS_ADDR"] = hidden = hidden_address()
        Proxy(int(address.rpartition(":")[2]), hidden, edits).start()
    return run()


def reloads_half_of_a_bad_file() -> int:
    def keep_the_model() -> None:
        path = Path(value_of("--config"))
        with suppress(ValueError):
            path.write_text(json.dumps({"model": json.loads(path.read_text())["model"]}))

    return run(before_reload=keep_the_model)


def loses_tool_results() -> int:
    if model := urlsplit(os.environ.get("INTELLIGENCE", "")).netloc:
        proxy = Proxy(0, model, Edits(request=swap("swatch 4471", "nothing")))
        proxy.start()
        os.environ["INTELLIGENCE"] = f"http://127.0.0.1:{proxy.server_port}"
    return run()


def logs_its_token() -> int:
    print("starting with", os.environ.get("AGENT_MCP_DESK_TOKEN"), file=sys.stderr, flush=True)
    return run()


FAULTS = [
    forgets_its_pod,
    allows_the_trifecta,
    exits_1_on_a_refusal,
    reports_no_usage,
    asks_for_no_certificate,
    adds_a_null_error,
    exits_143_after_a_drain,
    stays_a_lame_duck,
    only_says_that_it_pauses,
    marks_frames_as_final,
    ignores_an_event_filter,
    mistypes_a_metric,
    reloads_half_of_a_bad_file,
    loses_tool_results,
    logs_its_token,
]

sys.exit({fault.__name__: fault for fault in FAULTS}[FAULT]())
