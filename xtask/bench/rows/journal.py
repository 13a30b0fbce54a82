"""The journal on SQLite: durable ingest, and how writing and reading hold up as it grows."""

import sys
from dataclasses import replace
from pathlib import Path

from bench.row import SMALL, Figure, Measure, Row, Sides, payload, text
from bench.wrk import wrk
from harness.events import BATCH, EVENTS, reported
from harness.lab import Arg, Lab
from harness.node import Node
from harness.peers import PROGRAMS, binary

# Ingest slows as a file grows, so the sides of a round write equally many events.
EVENTS_FOR_A_SECOND = 50_000
EVENTS_IN_A_RUN = 20


def ingester(lab: Lab, *program: Arg, into: Path | None = None) -> Measure:
    """Writes into a new file in each round, unless a file is given."""

    def measure(seconds: int) -> Figure:
        file = into or lab.folder("ingest") / "events.db"
        events = seconds * EVENTS_FOR_A_SECOND
        return Figure.printed(lab.run(*program, file, payload(SMALL), events, timeout=600))

    return measure


def ingest(lab: Lab) -> Sides[Measure]:
    return Sides(
        ingester(lab, binary("driver"), "ingest"),
        ingester(lab, sys.executable, PROGRAMS / "plain_ingest.py"),
        ingester(lab, binary("driver"), "bare-ingest"),
    )


def ingest_after_2m(lab: Lab) -> Sides[Measure]:
    full = ingester(lab, binary("driver"), "ingest", into=lab.dir / "full.db")
    full(2_000_000 // EVENTS_FOR_A_SECOND)
    # New keys are merged into the index at least once in a million events, and a round pays for it.
    a_million = 1_000_000 // EVENTS_FOR_A_SECOND
    return Sides(lambda _: full(a_million), ingester(lab, binary("driver"), "ingest"))


def read_run(lab: Lab) -> Sides[Measure]:
    def side(runs: int) -> Measure:
        node = Node(lab, {})
        # Runs take turns, so the events of each are spread over the whole journal.
        for _ in range(EVENTS_IN_A_RUN):
            for first in range(0, runs, BATCH):
                names = (f"run-{number}" for number in range(first, first + BATCH))
                events = [reported(run, tool="shell", output=text(SMALL)) for run in names]
                node.http.post(EVENTS, json={"events": events}).raise_for_status()
        path = f"/v1/runs/run-{runs // 2}"
        shown = node.http.get(path)
        assert len(shown.json()["events"]) == EVENTS_IN_A_RUN
        rate = wrk(lab, f"{node.url}{path}", node.token, expect=shown.text, callers=1)
        return lambda seconds: replace(it := rate(seconds), value=1e6 / it.value)

    return Sides(side(10_000), side(1_000))


ROWS = [
    Row("ingest", "Durable ingest", "Python `sqlite3`", 2, ingest),
    Row("ingest-2m", "Durable ingest after 2M events", "a new journal", 0.7, ingest_after_2m),
    Row(
        "read-run",
        "Reading a run among 200k events",
        "among 20k",
        1.5,
        read_run,
        unit=" µs",
        at_most=True,
    ),
]
