"""Asking for hints among many lessons, and in a large journal.

Embedding 100,000 texts would take minutes, so the large index holds 10,000 different texts, each
under ten ids. Every lesson still has its own row, vector and postings, and all are scanned.
"""

import http.client
import itertools
import json
import random
import statistics
import time
from urllib.parse import urlsplit

from bench.row import SMALL, Figure, Measure, Row, Sides, text
from harness.events import reported
from harness.knowledge import HINTS, ask, propose, report
from harness.lab import Lab
from harness.node import Node
from harness.peers import binary

ACTIONS = [
    "refund",
    "deploy",
    "migrate",
    "export",
    "cancel",
    "rename",
    "upload",
    "schedule",
    "approve",
    "archive",
]
THINGS = [
    "invoice",
    "cluster",
    "database",
    "booking",
    "report",
    "branch",
    "image",
    "ticket",
    "payment",
    "account",
]
CAUSES = [
    "token",
    "quota",
    "lock",
    "schema",
    "region",
    "timezone",
    "encoding",
    "certificate",
    "cache",
    "permission",
]
CURES = [
    "refresh",
    "validate",
    "reset",
    "inspect",
    "widen",
    "release",
    "convert",
    "renew",
    "clear",
    "request",
]

TEXTS = [
    f"To {action} the {thing}, first {cure} its {cause}, or the call is rejected."
    for action, thing, cause, cure in itertools.product(ACTIONS, THINGS, CAUSES, CURES)
]
QUERIES = [
    f"I tried to {action} a {thing} for a customer and got an error about the {cause}. What now?"
    for action, thing, cause in random.Random(1).sample(
        list(itertools.product(ACTIONS, THINGS, CAUSES)), 200
    )
]


def asker(node: Node) -> Measure:
    """The median time of a call, from one caller with a client that adds little of its own."""
    assert ask(node, QUERIES[0])["matcher"] == "bm25-embedding.v1"
    headers = {"authorization": f"Bearer {node.token}", "content-type": "application/json"}
    bodies = itertools.cycle(json.dumps({"project": "default", "query": q}) for q in QUERIES)

    def measure(seconds: int) -> Figure:
        connection = http.client.HTTPConnection(urlsplit(node.url).netloc)
        times, end = [], time.perf_counter() + seconds
        while (began := time.perf_counter()) < end:
            connection.request("POST", HINTS, next(bodies).encode(), headers)
            reply = connection.getresponse().read()
            times.append(time.perf_counter() - began)
            assert json.loads(reply)["count"] == 8
        connection.close()
        return Figure.of(times, statistics.median(times) * 1e6)

    return measure


def many_lessons(lab: Lab) -> Sides[Measure]:
    node = Node(lab, {})
    propose(node, {f"k{number}": TEXTS[number % len(TEXTS)] for number in range(100_000)})
    return Sides(
        asker(node),
        lambda seconds: Figure.printed(lab.run(binary("driver"), "embed", seconds, *QUERIES)),
    )


def large_journal(lab: Lab) -> Sides[Measure]:
    def side(events: int) -> Measure:
        node = Node(lab, {})
        propose(node, {f"k{number}": lesson for number, lesson in enumerate(TEXTS[::11])})
        # Half are steps of runs, and half earlier offers of these very lessons.
        past = (
            [
                reported(f"run-{n // 10}", tool="shell", output=text(SMALL)),
                reported(
                    f"run-{n // 10}", "hint.offered", hint_id=f"h{n}", knowledge_id=f"k{n % 900}"
                ),
            ]
            for n in range(events // 2)
        )
        report(node, list(itertools.chain.from_iterable(past)))
        return asker(node)

    return Sides(side(200_000), side(20_000))


ROWS = [
    Row(
        "hints-100k",
        "Hints among 100k lessons",
        "embedding the query",
        3,
        many_lessons,
        " µs",
        True,
    ),
    Row("hints-journal", "Hints among 200k events", "among 20k", 1.5, large_journal, " µs", True),
]
