"""Reading and keeping a large record on SQLite, and redaction."""

import itertools
import json
import sqlite3
import time
from collections.abc import Mapping
from contextlib import closing

from bench import journals
from bench.journals import EPOCH, EVENTS_IN_A_RUN
from bench.measures import command, timed, with_peak
from bench.row import SMALL, Measure, Sides, at_sizes, prose
from bench.wrk import wrk
from harness.events import BATCH, EVENTS, reported
from harness.lab import Lab
from harness.node import Node
from harness.peers import binary

LARGE = 1_000_000
PRUNED_AT_ONCE = 50_000


def one_shot(lab: Lab, size: int) -> Sides[Measure]:
    words = ("runs", "show", "last", "--project", "default", "--data", journals.shared(size))
    return Sides(command(lab, binary("pillion"), *words, expect=f"№{size // BATCH - 1}.4"))


def after_a_kill(lab: Lab, size: int) -> Sides[Measure]:
    words = ("runs", "list", "--data", journals.unindexed(lab, size, lab.folder("data")))
    return Sides(command(lab, binary("pillion"), *words, expect=f"№{size // BATCH - 1}.4"))


def listing(lab: Lab, size: int) -> Sides[Measure]:
    node, late = Node(lab, {}, data=journals.shared(size)), size // BATCH * 9 // 10
    then = time.strftime("%FT%TZ", time.gmtime(EPOCH + late))
    pages: list[tuple[str, Mapping[str, str]]] = [
        *(("/v1/runs", it) for it in ({}, {"status": "failed"}, {"target": "a3"})),
        *((EVENTS, {key: then}) for key in ("since", "until", "known_at")),
        (EVENTS, {"type": "run.failed", "actor": "user-0"}),
        (EVENTS, {"types": "run.failed,run.completed", "source_id": "harness"}),
        (EVENTS, {"task": f"task-{late}"}),
        (EVENTS, {"run": f"run-{late}-2"}),
    ]
    turns = itertools.cycle(pages)

    def page() -> None:
        path, filters = next(turns)
        order = {"order": "desc"} if path == EVENTS else {}
        found = node.get(path, project="default", limit=EVENTS_IN_A_RUN, **order, **filters)
        assert found["count"] == EVENTS_IN_A_RUN

    return Sides(with_peak(node.process, timed(page)))


def search(lab: Lab, size: int) -> Sides[Measure]:
    data, number = journals.shared(size), size // BATCH // 2
    node = Node(lab, {}, data=data)
    db = lab.enter_context(closing(sqlite3.connect(data / "journal.db", check_same_thread=False)))

    def ours() -> None:
        pages = [node.get("/v1/runs", q=f"RÜCKGABE №{number}.3")]
        while cursor := pages[-1]["next_cursor"]:
            pages.append(node.get("/v1/runs", q=f"RÜCKGABE №{number}.3", cursor=cursor))
        assert [run["id"] for page in pages for run in page["runs"]] == [f"run-{number}-3"]

    def plain() -> None:
        found = db.execute("SELECT seq FROM runs WHERE tally LIKE ?", [f"%№{number}.3%"])
        assert len(found.fetchall()) == 1

    return Sides(with_peak(node.process, timed(ours)), timed(plain))


def long_run(lab: Lab, size: int) -> Sides[Measure]:
    node = Node(lab, {})
    for first in range(0, size, BATCH // 2):
        events = [
            reported("long", kind, operation_id=step, tool="shell", **{key: prose(SMALL)})
            for step in range(first, first + BATCH // 2)
            for kind, key in (("tool.started", "arguments"), ("tool.completed", "output"))
        ]
        node.http.post(EVENTS, json={"events": events}).raise_for_status()

    def read() -> None:
        assert node.http.get("/v1/runs/long").content.count(b'"status":"completed"') == size

    return Sides(with_peak(node.process, timed(read, each=size)))


def redaction(lab: Lab, size: int) -> Sides[Measure]:
    node = Node(lab, {"bridges": [{"name": "echo", "type": "echo"}]})
    part = f"{prose(10_000)} password=hunter22 "
    body = json.dumps({"text": part * (size // 10)}, ensure_ascii=False)
    node.invoke("echo", json.loads(body))
    stored = node.http.get("/v1/runs/last").text
    assert "<redacted:secret>" in stored and "hunter22" not in stored
    url = f"{node.url}/v1/agents/echo/invoke"
    calls = wrk(lab, url, node.token, expect="hunter22", body=body, callers=4)
    return Sides(with_peak(node.process, calls))


def prune(lab: Lab, size: int) -> Sides[Measure]:
    node, rounds = Node(lab, {}, data=journals.shared(size)), itertools.count(1)
    node.http.timeout = None

    def oldest() -> None:
        age = int(time.time()) - EPOCH - next(rounds) * PRUNED_AT_ONCE // BATCH
        gone = node.http.post("/v1/journal/prune", json={"older_than": f"{age}s"}).json()
        assert abs(gone["events"] - PRUNED_AT_ONCE) <= 2 * BATCH

    # Only one pass in a round, so that the journal stays large.
    return Sides(with_peak(node.process, lambda _: timed(oldest, each=PRUNED_AT_ONCE)(0)))


ROWS = [
    *at_sizes("record-command", "`runs show last`, no node, {:,} events", "", LARGE, one_shot),
    *at_sizes("record-killed", "`runs list`, {:,} events left unindexed", "", 25_000, after_a_kill),
    *at_sizes("record-pages", "Filtered pages of {:,} events", "", LARGE, listing),
    *at_sizes("record-search", "Searching the runs of {:,} events", "SQL `LIKE`", LARGE, search),
    *at_sizes("record-long", "Steps read from a run of {:,}", "", 5_000, long_run),
    *at_sizes("record-redact", "Recorded calls of {:,} kB with secrets", "", 100, redaction),
    # It comes last, since it takes the oldest events from the shared journals.
    *at_sizes("record-prune", "Events pruned from {:,}", "", LARGE, prune),
]
