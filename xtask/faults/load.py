"""Clients that keep a fleet busy, and remember all that it has told them."""

import random
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from faults.calls import Call, Stream, invoke
from faults.client import Client
from harness.events import EVENTS, reported
from harness.lab import wait_for

# The project of reported events, which keeps them apart from recorded calls.
REPORTS = "reports"

# The events in one report, which are a run.
REPORT = 10

PULL = "/v1/groups/ledger/pull?pattern=tick&limit=50&wait=1&ack_wait=3&attempts=1000"

# Gives the client of one of the doors.
Doors = Callable[[], Client]


class Load:
    """Calls, streams, reports and, with `durable`, durable events, through any of `doors`.

    Each client rests for `pause` between two requests. An event is sent again, with the same id and
    through any door, until it is acknowledged. A call is never repeated.
    """

    def __init__(self, doors: list[int], callers: int, pause: float, durable: bool) -> None:
        self.doors = doors
        self.calls: list[Call] = []
        self.reported: list[str] = []
        self.published: list[str] = []
        self.delivered: Counter[str] = Counter()
        # The requests of each kind that have succeeded, and those that have not.
        self.done: Counter[str] = Counter()
        self.refused: Counter[str] = Counter()
        self._pause, self._lock, self._stopping = pause, threading.Lock(), threading.Event()
        self._work = {"invoke": self._invoke, "stream": self._stream, "report": self._report}
        kinds = ["invoke", "stream"] * callers + ["report"] * 2
        if durable:
            self._work |= {"publish": self._publish, "consume": self._consume}
            kinds += ["publish"] * 2 + ["consume"] * 4
        self._kinds = kinds

    def start(self) -> None:
        self._stopping.clear()
        self._pool = ThreadPoolExecutor(len(self._kinds))
        self._clients = [self._pool.submit(self._repeat, kind) for kind in self._kinds]

    def stop(self) -> None:
        self._stopping.set()
        self._pool.shutdown()
        for client in self._clients:
            client.result()

    def run(self, seconds: float) -> None:
        """Waits this long, and until requests of every kind have succeeded."""
        before = self.done.copy()
        time.sleep(seconds)
        for kind in self._work:
            self._succeeds(kind, before[kind] + 5)

    def catch_up(self) -> None:
        """Lets the group take what is left for it, once the other clients have stopped."""
        client = Client(self.doors[0])

        def idle() -> bool:
            groups = (client.attempt("/v1/groups", None) or {}).get("groups")
            if groups and not any(it["waiting"] or it["unacknowledged"] for it in groups):
                return True
            self._consume(lambda: client)
            return False

        wait_for(idle, "the group to catch up")
        client.close()

    def _succeeds(self, kind: str, count: int) -> None:
        wait_for(lambda: self.done[kind] >= count, f"a {kind} to succeed")

    def _repeat(self, kind: str) -> None:
        clients: dict[int, Client] = {}

        def doors() -> Client:
            port = random.choice(self.doors)
            return clients.get(port) or clients.setdefault(port, Client(port))

        while not self._stopping.wait(self._pause):
            self._count(kind, self._work[kind](doors))
        for client in clients.values():
            client.close()

    def _count(self, kind: str, succeeded: bool) -> None:
        with self._lock:
            (self.done if succeeded else self.refused)[kind] += 1
        if not succeeded:
            time.sleep(0.02)

    def _invoke(self, doors: Doors) -> bool:
        return self._keep(invoke(doors(), f"echo{random.randrange(3)}"))

    def _stream(self, doors: Doors) -> bool:
        return self._keep(Stream(doors(), f"count{random.randrange(3)}", timeout=20).read())

    def _keep(self, call: Call) -> bool:
        self.calls.append(call)
        return call.outcome == "answered"

    def _report(self, doors: Doors) -> bool:
        context = {"project": REPORTS, "run": uuid.uuid4().hex}
        events = [{**reported(""), "context": context} for _ in range(REPORT)]
        if stored := self._insist("report", lambda: doors().attempt(EVENTS, {"events": events})):
            self.reported += [event["event_id"] for event in events]
        return stored

    def _publish(self, doors: Doors) -> bool:
        event = uuid.uuid4().hex
        route, headers = "/v1/events/tick?durable=true", {"x-event-id": event}
        if stored := self._insist("publish", lambda: doors().attempt(route, event * 8, headers)):
            self.published.append(event)
        return stored

    def _insist(self, kind: str, send: Callable[[], object]) -> bool:
        while send() is None:
            self._count(kind, False)
            if self._stopping.is_set():
                return False
        return True

    def _consume(self, doors: Doors) -> bool:
        pulled = doors().attempt(PULL, {})
        for delivery in pulled["deliveries"] if pulled else []:
            with self._lock:
                self.delivered[delivery["event"]["event_id"]] += 1
            doors().attempt("/v1/acks", {"receipt": delivery["receipt"]})
        return pulled is not None
