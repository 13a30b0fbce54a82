"""Extraction and the supervisor queue, through the routes that Temporality's clients use."""

import gzip
import hashlib
import json
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from harness.dialects import Say, ToolCall
from harness.events import EVENTS, reported
from harness.knowledge import ask, propose, report
from harness.lab import ENVIRONMENT, Lab, wait_for
from harness.node import Node
from harness.peers import binary
from harness.provider import Provider, in_turn

WORDS_ONLY = {"knowledge": {"embedding_model": "none"}}
QUEUE = "/v1/workspace/supervisor/queue"

Event = dict[str, Any]

# An agent that knows nothing of Pillion. Its one tool refuses a number with no prefix.
AGENT = """
import json, os, httpx
messages = [{"role": "user", "content": "Refund order 1001"}]
tools = [{"type": "function", "function": {"name": "refund_order"}}]
while True:
    body = {"model": "m", "messages": messages, "tools": tools}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    message = httpx.post(url, json=body, trust_env=False).json()["choices"][0]["message"]
    messages.append(message)
    if not message.get("tool_calls"):
        break
    call = message["tool_calls"][0]
    result = "done" if "ORD-" in call["function"]["arguments"] else "Error: bad order_id"
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
"""


def test_a_reported_run_gives_a_lesson_that_is_found_in_other_words(lab: Lab) -> None:
    node = Node(lab, {})
    events = [
        reported("r1", "run.started", prompt="Refund order 1001"),
        *call("r1", "1", "refund_order", {"order_id": "1001"}, "Error: bad order_id", True),
        *call("r1", "2", "refund_order", {"order_id": "ORD-1001"}, "done", False),
    ]
    assert extract(node, "r1").status_code == 404
    report(node, events)
    assert extract(node, "r1").status_code == 409
    report(node, [reported("r1", "run.completed")])
    assert node.http.post("/v1/agent/runs/r1/extract").status_code == 400
    first, again = extract(node, "r1"), extract(node, "r1")
    assert (first.status_code, first.json()["accepted"]) == (202, True)
    assert (again.status_code, again.json()["run_id"]) == (409, "r1")

    done = finished(node, "r1")
    assert done["extraction_id"] == "extraction-" + digest("r1", "knowledge-extractor.v4")[:12]
    [hint] = ask(node, "give a customer their money back")["hints"]
    assert hint["knowledge_id"] == "ext/" + digest("default", hint["proposition"])[:24]
    assert "ORD-1001" in hint["proposition"]


def test_a_model_learns_from_a_client_that_reports_no_tools(lab: Lab) -> None:
    events = [
        reported("r1", "run.started", task_id="t", prompt="Which node does the linter need?"),
        reported("r1", "model.completed", turn=1, content="It crashed on 18, and ran on 20."),
        reported("r1", "run.completed", turns=1),
    ]
    for event in events:
        event["occurred_at"] = "2026-01-05T10:00:00Z"
    lesson = {"proposition": "The linter needs node 20", "evidence": [events[1]["event_id"]]}
    provider = Provider(lab, in_turn(Say(json.dumps({"candidates": [lesson]}))))
    config = {**WORDS_ONLY, "bridges": provider.bridges(), "extraction": {"model": "claude"}}
    node = Node(lab, config)
    propose(node, {"old": "The linter needs node 18"})
    report(node, events)
    assert extract(node, "r1").status_code == 202
    assert (finished(node, "r1")["proposed"], len(provider.asked)) == (1, 1)

    [case] = wait_for(lambda: node.get(QUEUE)["cases"], "a case")
    assert case["payload"]["new_proposition"] == lesson["proposition"]
    body = {"subject": "bo", "role": "operator", "projects": ["other"]}
    token = node.http.post("/v1/tokens", json=body).json()["token"]
    stranger = {"authorization": f"Bearer {token}"}
    assert node.http.get(QUEUE, headers=stranger).json()["cases"] == []
    assert node.http.get(f"{QUEUE}?project=default", headers=stranger).status_code == 403
    assert extract(node, "r1", stranger).status_code == 403
    decision = {"case_key": case["case_key"]}
    answers = [
        node.http.post(f"{QUEUE}/decide", json=decision, headers=h) for h in (stranger, {}, {})
    ]
    assert [answer.status_code for answer in answers] == [404, 200, 409]


def test_pillion_run_learns_before_it_exits(lab: Lab) -> None:
    attempts = [
        Say("", [ToolCall("refund_order", {"order_id": order}, f"call-{order}")])
        for order in ("1001", "ORD-1001")
    ]
    provider = Provider(lab, in_turn(*attempts, Say("Refunded.")))
    env = {**ENVIRONMENT, "OPENAI_BASE_URL": f"{provider.url}/v1"}
    env["PILLION_EMBEDDING_MODEL"] = "none"
    lab.run(binary("pillion"), "run", "--", sys.executable, "-c", AGENT, env=env)
    hints = lab.run(binary("pillion"), "hints", "refunds for orders", env=env)
    assert "ORD-1001" in hints


def test_lessons_from_public_trajectories_are_sound(lab: Lab, shared: Path) -> None:
    node = Node(lab, WORDS_ONLY)
    runs = {f"run-{number}": run for number, run in enumerate(trajectories(shared))}
    told = {name: list(events_of(name, run)) for name, run in runs.items()}
    for events in told.values():
        report(node, events)
    results = [finished(node, name) for name in runs]
    lessons = node.get("/v1/observations/knowledge", project="default")["knowledge"]
    origin = {event["event_id"]: name for name, events in told.items() for event in events}

    assert len({lesson["proposition"] for lesson in lessons}) == len(lessons)
    assert sum(result["proposed"] for result in results) == len(lessons) > 30
    for lesson in lessons:
        text = lesson["proposition"]
        assert len(text) <= 600
        assert "\n" not in text
        assert lesson["evidence"]
        for run in (runs[origin[cited["ref"]]] for cited in lesson["evidence"]):
            assert run["success"] if text.startswith("The task") else run["recovered"], text
        first = runs[origin[lesson["evidence"][0]["ref"]]]
        assert set(lesson["entities"]) <= {message.get("name") for message in first["messages"]}

    # The same runs under other names teach nothing new.
    repeats = {f"again-{name}": run for name, run in list(runs.items())[::5]}
    for name, run in repeats.items():
        report(node, list(events_of(name, run)))
    assert sum(finished(node, name)["proposed"] for name in repeats) == 0

    texts = sorted(lesson["proposition"] for lesson in lessons)
    again = sum(result["strengthened"] for result in results)
    print(f"{len(runs)} runs gave {len(texts)} lessons, which were found again {again} times")
    print(*random.Random(4).sample(texts, 30), sep="\n")


def extract(node: Node, run: str, headers: dict[str, str] | None = None) -> httpx.Response:
    path = f"/v1/agent/runs/{run}/extract?project=default"
    return node.http.post(path, json={"source_id": "harness"}, headers=headers)


def finished(node: Node, run: str) -> Any:
    """The data of the run's `knowledge.extraction.completed`, once there is one."""
    kind = "knowledge.extraction.completed"
    return wait_for(lambda: node.get(EVENTS, run=run, type=kind)["events"], kind)[-1]["data"]


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def call(run: str, name: str, tool: str, arguments: Any, said: str, failed: bool) -> list[Event]:
    start = reported(run, "tool.started", operation_id=name, tool=tool, arguments=arguments)
    return [start, result(run, name, said, failed)]


def result(run: str, name: str, said: str, failed: bool) -> Event:
    if failed:
        return reported(run, "tool.failed", operation_id=name, detail=said)
    return reported(run, "tool.completed", operation_id=name, output=said)


def trajectories(shared: Path) -> Iterator[Any]:
    for path in sorted((shared / "data/trajectories").glob("*.jsonl.gz")):
        with gzip.open(path, "rt") as lines:
            yield from map(json.loads, lines)


def events_of(name: str, run: Any) -> Iterator[Event]:
    """A trajectory as its agent would have reported it, with the benchmark's verdict."""
    errors = {error["message_index"] for error in run["tool_errors"]}
    yield reported(name, "run.started", prompt=run["task"])
    for place, message in enumerate(run["messages"]):
        for asked in message.get("tool_calls") or []:
            tool, arguments = asked["function"]["name"], asked["function"]["arguments"]
            yield reported(
                name, "tool.started", operation_id=asked["id"], tool=tool, arguments=arguments
            )
        if message["role"] == "tool":
            yield result(name, message["tool_call_id"], message["content"], place in errors)
    yield reported(name, "run.completed", success=run["success"])
