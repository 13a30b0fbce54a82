"""An HTTP client that is light enough to make load, and repeats nothing by itself."""

import json
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

from harness.lab import PATIENCE

TOKEN = "token-of-the-fault-suite"

# What a broken connection raises.
BROKEN = (OSError, HTTPException)


class Client:
    """One connection to a loopback port. After `close`, the next request makes another."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)

    def open(
        self, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> HTTPResponse:
        """A POST, or without a body a GET, whose reply is not read yet."""
        method, text = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        headers = {"authorization": f"Bearer {TOKEN}", **(headers or {})}
        self._connection.request(method, path, text, headers)
        return self._connection.getresponse()

    def attempt(self, path: str, body: Any, headers: Mapping[str, str] | None = None) -> Any:
        """The JSON of a reply that says all is well (`{}` if it is empty), or else None."""
        try:
            reply = self.open(path, body, headers)
            text = reply.read()
        except BROKEN:
            self.close()
            return None
        return json.loads(text or "{}") if reply.status in (200, 202, 204) else None

    def close(self) -> None:
        self._connection.close()


def envelopes(text: bytes) -> list[Any]:
    """What server-sent events hold."""
    return [json.loads(line[5:]) for line in text.split(b"\n") if line.startswith(b"data:")]
