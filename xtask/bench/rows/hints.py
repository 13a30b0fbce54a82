"""Asking for hints, and bringing lessons in and out.

Embedding 100,000 texts would take minutes, so the large index holds 10,000 different texts, each
under ten ids. Every lesson still has its own row, vector and postings, and all are scanned.
"""

import http.client
import itertools
import json
import random
import statistics
import time
from typing import Any
from urllib.parse import urlsplit

from bench.measures import command, timed, with_peak
from bench.row import SMALL, Figure, Measure, Row, Sides, at_sizes, prose, text
from harness.events import EVENTS, reported
from harness.knowledge import HINTS, ask, propose, report
from harness.lab import Lab, wait_for
from harness.node import Node
from harness.peers import binary

ACTIONS = "refund deploy migrate export cancel rename upload schedule approve archive"
THINGS = "invoice cluster database booking report branch image ticket payment account"
CAUSES = "token quota lock schema region timezone encoding certificate cache permission"
CURES = "refresh validate reset inspect widen release convert renew clear request"
WORDS = [words.split() for words in (ACTIONS, THINGS, CAUSES, CURES)]

TEXTS = [
    f"To {action} the {thing}, first {cure} its {cause}, or the call is rejected."
    for action, thing, cause, cure in itertools.product(*WORDS)
]
QUERIES = [
    f"I tried to {action} a {thing} for a customer and got an error about the {cause}. What now?"
    for action, thing, cause in random.Random(1).sample(list(itertools.product(*WORDS[:3])), 200)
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


def long_queries(lab: Lab, size: int) -> Sides[Measure]:
    node = Node(lab, {})
    propose(node, {f"k{number}": lesson for number, lesson in enumerate(TEXTS[::11])})
    queries = [f"{query} {text(size // 2)}{prose(size // 2)}" for query in QUERIES[:20]]
    turns = itertools.cycle(queries)

    def call() -> None:
        assert ask(node, next(turns))["count"] == 8

    def embed(seconds: int) -> Figure:
        return Figure(1e6 / float(lab.run(binary("driver"), "embed", seconds, *queries)))

    call()
    return Sides(with_peak(node.process, timed(call, callers=8)), embed)


def write_lessons(lab: Lab, size: int) -> None:
    """A file of lessons that have 500 different texts."""
    lessons = ({"id": f"k{n}", "proposition": TEXTS[n * 20 % 9980]} for n in range(size))
    (lab.dir / "lessons.jsonl").write_text("\n".join(map(json.dumps, lessons)))


def one_shot(lab: Lab, size: int) -> Sides[Measure]:
    """With no node running, so each command loads the model, the lessons and their vectors."""
    write_lessons(lab, size)
    lab.run(binary("pillion"), "knowledge", "import", "lessons.jsonl", timeout=600)
    words = (binary("pillion"), "hints", QUERIES[0])
    lab.run(*words, timeout=600)
    return Sides(command(lab, *words, expect="semantic:"))


def transfer(lab: Lab, size: int) -> Sides[Measure]:
    """Into a new store. Adding, searching and exporting follow, and wait for the view."""
    write_lessons(lab, size)
    steps = ["import lessons.jsonl", "add New", "show k7", "list TOKEN", "export out.jsonl"]
    script = " && ".join(["rm -rf .pillion", *(f'"$0" knowledge {step}' for step in steps)])
    words = ("sh", "-c", f"{script} && wc -l out.jsonl", binary("pillion"))
    return Sides(command(lab, *words, expect=f"{size + 1} out.jsonl", each=size))


def extraction(lab: Lab, size: int) -> Sides[Measure]:
    """From a late verdict to the end of the pass that it causes. Each tenth call fails."""
    node, verdicts = Node(lab, {"knowledge": {"embedding_model": "none"}}), itertools.count()

    def step(n: int) -> list[dict[str, object]]:
        call = {"operation_id": str(n), "tool": "refund"}
        end = "tool.completed" if n % 10 else "tool.failed"
        return [
            reported("long", "tool.started", **call, arguments={"order": f"ORD-{n}"}),
            reported("long", end, **call, output=f"order {n}: {prose(4000)}"),
        ]

    steps = [event for n in range(size) for event in step(n)]
    report(node, [reported("long", "run.started", prompt="Refund them all"), *steps])

    def passes() -> list[Any]:
        query = {"run": "long", "type": "knowledge.extraction.completed"}
        return [event["data"] for event in node.get(EVENTS, **query)["events"]]

    report(node, [reported("long", "run.completed")])
    wait_for(passes, "the first pass")

    def measure(_seconds: int) -> Figure:
        before = len(passes())
        report(node, [reported("long", "run.outcome", success=next(verdicts) % 2 == 0)])
        [last] = wait_for(lambda: passes()[before:], "a pass")
        assert last["candidates_count"] > 0
        return Figure(size * 1000 / last["duration_ms"], last["duration_ms"] / 1000)

    return Sides(with_peak(node.process, measure))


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
    *at_sizes("hints-long", "Hints for {:,} B, 8 callers", "embedding alone", 400, long_queries),
    *at_sizes("hints-command", "`pillion hints` among {:,} lessons", "", 10_000, one_shot),
    *at_sizes("knowledge", "Lessons imported, read and exported, of {:,}", "", 2000, transfer),
    *at_sizes("extraction", "Steps extracted, of {:,}", "", 200, extraction),
]
