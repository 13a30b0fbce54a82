"""A fleet on real servers, under load."""

import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from faults import audit
from faults.calls import Call, Stream
from faults.client import TOKEN, Client
from faults.counts import Counts
from faults.disk import MIB
from faults.load import Load
from harness.broker import Broker
from harness.lab import Lab, free_port
from harness.node import Node
from harness.peers import PROGRAMS
from harness.postgres import Postgres


@dataclass(frozen=True)
class Form:
    name: str
    # Faults that run side by side.
    at_once: int
    # Clients of each kind of call, and the seconds that each rests between two requests.
    callers: int
    pause: float
    # Seconds of load before and after a fault.
    phase: float
    # How long a call may outlive its handler. It takes 1 to 4 s on a machine that is not loaded.
    soon: float
    # The events that a stalled reader is sent, in MiB, and the calls of the long run.
    flood: int
    calls: int


FULL = Form("full", at_once=2, callers=8, pause=0, phase=2, soon=6, flood=512, calls=1_000_000)
SHORT = Form("short", at_once=4, callers=2, pause=0.1, phase=1, soon=15, flood=256, calls=3_000)


class Rig:
    """What one fault works with. `fleet` or `alone` starts it, and `finish` does the counting."""

    def __init__(self, lab: Lab, form: Form, counts: Counts, database: Postgres) -> None:
        self.lab, self.form, self.counts = lab, form, counts
        # Shared with other faults. One that breaks the database starts its own.
        self.database = database
        self.nodes: list[Node] = []
        self.ports: list[int] = []
        self._killed: dict[int, float] = {}
        self._readers = ThreadPoolExecutor(64)
        port = free_port()
        self.upstream = lab.start(sys.executable, PROGRAMS / "counting_agent.py", port)
        self.upstream.wait_for_port(port)
        self._agent = {"url": f"http://127.0.0.1:{port}/"}

    def fleet(self, brokers: list[Broker] | None = None, store: str | None = None) -> None:
        """Three nodes. Each serves two of the three `echo` and `count` targets, and calls the third
        over NATS. `only0`, `only1` and `only2` count too, each on its own node alone.
        """
        self.brokers = brokers or [Broker(self.lab)]
        store = store or self.database.database()
        for at in range(3):
            nats = self.brokers[at % len(self.brokers)].url
            self._add(at, [at, (at + 1) % 3], {"nats": nats, "store": store})
        for node in self.nodes:
            for at in range(3):
                node.wait_for_target(f"only{at}")

    def alone(self, data: Path | None = None) -> None:
        """One node on SQLite, which serves every target."""
        self._add(0, [0, 1, 2], {}, data)

    def begin(self, doors: list[int] | None = None, pause: float = 0) -> None:
        """Starts the load, and returns once it has run for a phase."""
        doors, durable = doors or list(self.ports), len(self.nodes) > 1
        self.load = Load(doors, self.form.callers, max(pause, self.form.pause), durable)
        self.load.start()
        self.lab.callback(self._abort)
        self.load.run(self.form.phase)

    def finish(self, record: bool = True) -> None:
        """Requires that all works again, stops the load, and counts."""
        self.load.run(self.form.phase)
        self.load.stop()
        audit.calls(self.counts, self.load.calls, self._killed)
        audit.reports(self.counts, self.nodes[0], self.load)
        if len(self.nodes) > 1:
            audit.durable(self.counts, self.load)
        if record:
            audit.record(self.counts, self.nodes[0], self.load.calls, self._killed)

    def kill(self, at: int) -> float:
        """Kills a node, and gives the time."""
        port = self.ports[at]
        self._killed[port] = time.monotonic()
        self.nodes[at].process.stop(signal.SIGKILL)
        return self._killed[port]

    def hold(self, door: int, target: str, timeout: float = 600) -> list[Stream]:
        """Ten streams that will not end by themselves."""
        clients = [Client(self.ports[door]) for _ in range(10)]
        return list(
            self._readers.map(lambda it: Stream(it, target, 6000, 0.25, timeout=timeout), clients)
        )

    def read(self, streams: list[Stream]) -> list[Call]:
        """Reads streams to their ends, side by side."""
        calls = list(self._readers.map(Stream.read, streams))
        self.load.calls += calls
        return calls

    def ends_soon(self, measure: str, since: float, limit: float) -> None:
        """Bounds how long any call was open after a fault. Use it once all calls have ended."""
        longest = max(call.ended - max(call.began, since) for call in self.load.calls)
        self.counts.at_most(measure, longest, limit, "s")

    def fails_none(self, prefix: str = "", since: float = 0) -> None:
        calls = (it for it in self.load.calls if it.target.startswith(prefix) and it.began >= since)
        self.counts.expect_none("failed calls", [it for it in calls if it.outcome != "answered"])

    def memory(self, at: int) -> float:
        return float(psutil.Process(self.nodes[at].process.pid).memory_info().rss / MIB)

    def sockets(self, at: int) -> int:
        return len(psutil.Process(self.nodes[at].process.pid).net_connections("all"))

    def metric(self, at: int, series: str) -> int:
        """The sum of the series whose name and labels match."""
        text = self.nodes[at].http.get("/metrics").raise_for_status().text
        return sum(map(int, re.findall(rf"^pillion_{series} (\d+)$", text, re.MULTILINE)))

    def _add(
        self, at: int, served: list[int], config: dict[str, Any], data: Path | None = None
    ) -> None:
        counting = [f"only{at}", *(f"count{number}" for number in served)]
        bridges = [{"name": name, "type": "http_agent", "config": self._agent} for name in counting]
        bridges += [{"name": f"echo{number}", "type": "echo"} for number in served]
        env, port = {"PILLION_TOKENS": f"{TOKEN}:faults:admin:*"}, free_port()
        config = {**config, "bridges": bridges}
        self.nodes.append(Node(self.lab, config, env=env, port=port, data=data))
        self.ports.append(port)

    def _abort(self) -> None:
        # After a failure, clients may wait for a node that is stuck.
        for node in self.nodes:
            node.process.destroy()
        self.load.stop()
        self._readers.shutdown()
