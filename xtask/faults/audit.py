"""Compares what the clients were told with what the fleet has kept."""

import time
import uuid
from collections.abc import Iterator
from typing import Any

from faults.calls import Call
from faults.client import Client, envelopes
from faults.counts import Counts
from faults.load import REPORTS, Load
from harness.events import EVENTS
from harness.lab import PATIENCE
from harness.node import Node

# Calls are stored in groups, so a node that is killed takes its last ones along. That is 20 to
# 120 ms' worth, and more on a loaded machine.
LAST_MOMENT = 3


def calls(counts: Counts, made: list[Call], killed: dict[int, float]) -> None:
    """Only the death of its own door may keep a call from its one end."""
    counts.add("Calls", len(made))
    counts.add("Failed", sum(call.outcome == "failed" for call in made))
    cut = [call for call in made if call.outcome == "cut"]
    counts.add("Cut", sum(call.door in killed for call in cut))
    wrong = [call for call in made if call.outcome == "wrong"]
    counts.forbid("Not one end", wrong + [call for call in cut if call.door not in killed])


def record(counts: Counts, node: Node, made: list[Call], killed: dict[int, float]) -> None:
    """Each run that a reply has named is in the record as it ended, or is marked as having gaps."""
    awaited = {call.run: call for call in made if call.run}
    marked, last, deadline = 0, 0, time.monotonic() + PATIENCE
    runs = {run["id"]: run for run in _pages(node, "/v1/runs", "runs", project="default")}
    while True:
        for name, call in list(awaited.items()):
            run = runs.get(name)
            if run is None:
                if call.door not in killed or call.began < killed[call.door] - LAST_MOMENT:
                    continue
                last += 1
            elif run["gaps"]:
                marked += 1
            elif run["status"] not in _statuses(call):
                continue
            del awaited[name]
        if not awaited or time.monotonic() > deadline:
            break
        time.sleep(0.5)
        replies = {name: node.http.get(f"/v1/runs/{name}") for name in awaited}
        runs = {name: reply.json()["run"] for name, reply in replies.items() if reply.is_success}
    counts.add("Runs marked", marked)
    counts.forbid("Runs unmarked", [(call, runs.get(name)) for name, call in awaited.items()])
    if killed:
        counts.note("Calls of the node's last moment that the record lacks", last)


def reports(counts: Counts, node: Node, load: Load) -> None:
    found = (event["event_id"] for event in _pages(node, EVENTS, "events", project=REPORTS))
    counts.once_each("Reported events", load.reported, found)


def durable(counts: Counts, load: Load) -> None:
    """The stream holds each event once, and the group has had each at least once."""
    load.catch_up()
    counts.once_each("Durable events", load.published, _replay(Client(load.doors[0])))
    counts.forbid("Lost", [event for event in load.published if event not in load.delivered])
    counts.add("Redelivered", load.delivered.total() - len(load.delivered))


def _statuses(call: Call) -> list[str]:
    ends = {"answered": ["completed"], "failed": ["failed"]}
    return ends.get(call.outcome, ["completed", "failed", "cancelled"])


def _replay(client: Client) -> Iterator[str]:
    last = uuid.uuid4().hex
    if client.attempt("/v1/events/tick?durable=true", 0, {"x-event-id": last}) is None:
        raise AssertionError("a durable event is still refused")
    for line in client.open("/v1/events/tick?from=first"):
        for event in envelopes(line):
            if event["event_id"] == last:
                client.close()
                return
            yield event["event_id"]


def _pages(node: Node, path: str, key: str, **query: str) -> Iterator[Any]:
    while True:
        page = node.get(path, limit=500, **query)
        yield from page[key]
        if not page.get("next_cursor"):
            return
        query["cursor"] = page["next_cursor"]
