"""Calls through the HTTP door, each judged by what came back."""

import json
import time
import uuid
from dataclasses import dataclass, field
from typing import Any, Literal

from faults.client import BROKEN, Client, envelopes


@dataclass
class Call:
    """`cut` means a broken connection, and `wrong` anything but one fitting end."""

    door: int
    target: str
    began: float = field(default_factory=time.monotonic)
    ended: float = 0
    outcome: Literal["answered", "failed", "cut", "wrong"] = "cut"
    run: str | None = None
    detail: str = ""


def invoke(client: Client, target: str) -> Call:
    """Calls an echo target."""
    call, payload = Call(client.port, target), {"text": uuid.uuid4().hex * 8}
    try:
        reply = client.open(f"/v1/agents/{target}/invoke", payload)
        call.run, text = reply.getheader("x-run-id"), reply.read()
        if reply.status == 200:
            call.outcome = "answered" if json.loads(text) == payload else "wrong"
        else:
            _refused(call, text)
    except BROKEN as error:
        _cut(call, client, error)
    call.ended = time.monotonic()
    return call


class Stream:
    """A call to a target of `programs/counting_agent.py`, open but not yet read."""

    def __init__(
        self,
        client: Client,
        target: str,
        pieces: int = 5,
        pause: float = 0.01,
        size: int = 8,
        timeout: float = 600,
    ) -> None:
        self.call = Call(client.port, target)
        self._client, self._pieces, self._size, self._reply = client, pieces, size, None
        body, headers = {"text": f"{pieces} {pause} {size}"}, {"x-timeout": str(timeout)}
        try:
            self._reply = client.open(f"/v1/agents/{target}/stream", body, headers)
            self.call.run = self._reply.getheader("x-run-id")
        except BROKEN as error:
            _cut(self.call, client, error)

    def read(self) -> Call:
        try:
            if self._reply and self._reply.status == 200:
                self._judge(envelopes(self._reply.read()))
            elif self._reply:
                _refused(self.call, self._reply.read())
        except BROKEN as error:
            _cut(self.call, self._client, error)
        self.call.ended = time.monotonic()
        return self.call

    def _judge(self, frames: list[Any]) -> None:
        ends = [at for at, frame in enumerate(frames) if frame.get("is_final")]
        deltas = [it for it in frames if it["event_type"] == "agent.response.delta"]
        said = "".join(frame["payload"]["delta"] for frame in deltas)
        whole = "".join(f"{piece:.>{self._size}}" for piece in range(self._pieces))
        if ends != [len(frames) - 1] or not whole.startswith(said):
            self.call.outcome, self.call.detail = "wrong", str(frames)[-2000:]
        elif frames[-1]["event_type"] == "agent.response.error":
            _refused(self.call, json.dumps(frames[-1]["payload"]).encode())
        else:
            self.call.outcome = "answered" if said == whole else "wrong"


def _refused(call: Call, text: bytes) -> None:
    call.detail = text.decode()
    call.outcome = "failed" if '"code"' in call.detail else "wrong"


def _cut(call: Call, client: Client, error: Exception) -> None:
    client.close()
    call.detail = repr(error)
    # A call that never ends is not excused by the death of its door.
    call.outcome = "wrong" if isinstance(error, TimeoutError) else "cut"
