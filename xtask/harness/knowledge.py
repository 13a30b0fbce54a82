"""Giving a node lessons, and asking it for hints."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.events import BATCH, EVENTS, reported
from harness.node import Node

HINTS = "/v1/observations/hints"

# The longest that a request may wait for the model and for new lessons' vectors, in seconds.
WAIT = 600


def report(node: Node, events: Sequence[dict[str, Any]]) -> None:
    for first in range(0, len(events), BATCH):
        node.http.post(EVENTS, json={"events": events[first : first + BATCH]}).raise_for_status()


def propose(node: Node, lessons: Mapping[str, str]) -> None:
    """Reports lessons, given as their texts by id."""
    events = [
        reported("", "knowledge.proposed", knowledge_id=name, proposition=text)
        for name, text in lessons.items()
    ]
    report(node, events)


def ask(node: Node, query: str, **more: Any) -> Any:
    """Hints from the default project, once every lesson has been embedded."""
    body = {"project": "default", "query": query, "wait": WAIT, **more}
    reply = node.http.post(HINTS, json=body, timeout=WAIT + 60).raise_for_status().json()
    assert reply["pending"] == 0, reply.get("notice")
    return reply
