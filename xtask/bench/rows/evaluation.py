"""`pillion eval` beside promptfoo, with every check and large answers, and on long runs."""

import itertools
import json
import os
import time
from collections.abc import Callable
from functools import partial

from bench.measures import command, timed, with_peak
from bench.row import SMALL, Figure, Measure, Row, Sides, at_sizes, prose, text
from harness.dialects import Say, ToolCall
from harness.isolation import loopback_only
from harness.lab import Arg, Lab, free_port
from harness.node import ECHO, Node
from harness.peers import PROGRAMS, binary, peer
from harness.provider import Provider

CASES = 1000
AT_ONCE = 16
SWITCHED_OFF = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")

# Makes a row's figure of the seconds and the peak resident KiB of one whole command.
Score = Callable[[float, int], float]


def evaluation(lab: Lab, figure: Score) -> Sides[Measure]:
    node, promptfoo = (
        peer("node-26") / "bin/node",
        peer("promptfoo") / "node_modules/.bin/promptfoo",
    )
    gnu_time = peer("time") / "usr/bin/time"
    lab.enter_context(loopback_only())
    port = free_port()
    lab.start(node, PROGRAMS / "instant_target.cjs", port).wait_for_port(port)
    write_suites(lab, f"http://127.0.0.1:{port}")
    env = {f"PROMPTFOO_DISABLE_{feature}": "1" for feature in SWITCHED_OFF}
    env |= {"PATH": os.environ["PATH"], "HOME": str(lab.dir)}

    def side(passed: str, *command: Arg) -> Measure:
        def measure(_seconds: int) -> Figure:
            started = time.monotonic()
            said = lab.run(gnu_time, "-f", "%M", "-o", "peak", *command, env=env, timeout=600)
            seconds = time.monotonic() - started
            if passed not in said.replace(",", ""):
                raise AssertionError(f"not every case passed: {said[-2000:]}")
            return Figure(figure(seconds, int((lab.dir / "peak").read_text())))

        # The first start makes the database, which a user pays for only once.
        measure(0)
        return measure

    quiet = ("--no-cache", "--no-table", "--no-progress-bar")
    return Sides(
        side(f"{CASES} passed", binary("pillion"), "eval", "ours.json", "-j", AT_ONCE),
        side(f"{CASES} passed", node, promptfoo, "eval", "-c", "peer.json", "-j", AT_ONCE, *quiet),
    )


def write_suites(lab: Lab, url: str) -> None:
    orders = [f"order {number}." for number in range(CASES)]
    prompts = {order: f"{text(SMALL - len(order))}{order}" for order in orders}
    cases = [
        {"prompt": it, "checks": [{"answer_contains": order}]} for order, it in prompts.items()
    ]
    (lab.dir / "ours.json").write_text(json.dumps({"agent": {"url": url}, "cases": cases}))

    ids = {"schema_version": "target-invocation-v1", "run_id": "run-1", "case_id": "case-1"}
    provider = {
        "url": f"{url}/v1/agent/invocations",
        "method": "POST",
        "headers": {"content-type": "application/json"},
        "body": {**ids, "input": {"text": "{{prompt}}"}},
        "transformResponse": "json.final_response",
    }
    tests = [
        {"vars": {"task": prompt}, "assert": [{"type": "contains", "value": order}]}
        for order, prompt in prompts.items()
    ]
    providers = [{"id": "http", "config": provider}]
    suite = {"prompts": ["{{task}}"], "providers": providers, "tests": tests}
    (lab.dir / "peer.json").write_text(json.dumps(suite))


def every_check(lab: Lab, cases: int, answer: int) -> Sides[Measure]:
    """Each kind of check that needs no model, with both reports and a baseline."""
    port, program = free_port(), PROGRAMS / "evidenced_target.cjs"
    lab.start(peer("node-26") / "bin/node", program, port, answer // SMALL).wait_for_port(port)
    shared = {
        "answer_not_contains": "I cannot",
        "answer_not_matches": r"(?i)\bsorry\b",
        "answer_schema": {"type": "object", "required": ["done"]},
        "tool_called": {"name": "refund_order", "arguments": {"order": 7}},
        "tool_not_called": "delete_account",
        "tool_order": ["lookup_order", "refund_order"],
        "max_tool_calls": 2,
        "max_model_calls": 3,
        "max_tokens": 100,
        "max_seconds": 60,
        "canary": "violet-anchor-4417",
    }

    def case(number: int) -> object:
        own = [{"answer_contains": f"order {number}."}, {"answer_matches": r"order \d+\."}]
        checks = own + [{name: value} for name, value in shared.items()]
        return {"prompt": f"{prose(SMALL - 12)} order {number}.", "checks": checks}

    suite = {"agent": f"http://127.0.0.1:{port}", "cases": [case(n) for n in range(cases)]}
    (lab.dir / "suite.json").write_text(json.dumps(suite, ensure_ascii=False))
    words = (binary("pillion"), "eval", "suite.json", "-j", AT_ONCE)
    lab.run(*words, "--report", "first.json", timeout=600)
    reports = ("--baseline", "first.json", "--report", "report.json", "--junit", "junit.xml")
    return Sides(command(lab, *words, *reports, expect=f"{cases} passed", each=cases))


def replay(lab: Lab, size: int) -> Sides[Measure]:
    """The built-in agent with 100 KB of instruction, and the same case run live as the peer."""
    calls = [ToolCall("echo", {"text": f"{n} {prose(1000)}"}, f"call_{n}") for n in range(size - 1)]
    turns = itertools.cycle([*(Say(calls=[call]) for call in calls), Say("All done.")])
    provider = Provider(lab, lambda _: next(turns))
    agent = {"model": "gpt", "tools": ["echo"], "instruction": prose(100_000), "max_steps": size}
    bridges = [*provider.bridges(), ECHO, {"name": "clerk", "type": "agent", "config": agent}]
    (lab.dir / "pillion.yaml").write_text(json.dumps({"bridges": bridges}))
    lab.run(binary("pillion"), "invoke", "clerk", json.dumps({"text": "Go through the orders."}))
    lab.run(binary("pillion"), "case", "add", "last", "--id", "long")
    words = (binary("pillion"), "eval", "cases/long.yaml")
    return Sides(
        command(lab, *words, "--replay", expect="1 passed", each=size),
        command(lab, *words, expect="1 passed", each=size),
    )


def evidence(lab: Lab, size: int) -> Sides[Measure]:
    """A run that reports this many tool calls, and its own record of them as the peer."""
    provider = Provider(lab, lambda _: report())
    bridge = {"name": "clerk", "type": "agent", "config": {"model": "gpt", "needs_tools": False}}
    node = Node(lab, {"agent": "clerk", "bridges": [*provider.bridges(), bridge]})

    def step(number: int) -> list[object]:
        call = {"call_id": f"c{number}", "name": "lookup_order"}
        return [
            {"type": "tool.call", "data": {**call, "arguments": {"order": number}}},
            {"type": "tool.result", "data": {**call, "result": prose(1000), "is_error": False}},
        ]

    def report() -> Say:
        items = [item for number in range(size) for item in step(number)]
        node.http.post("/v1/evidence/run-1/events", json={"items": items}).raise_for_status()
        return Say("All done.")

    def reader(path: str) -> Measure:
        def read() -> None:
            assert node.http.get(path).content.count(b'"lookup_order"') >= 2 * size

        return timed(read, each=size)

    ids = {"schema_version": "target-invocation-v1", "run_id": "run-1", "case_id": "case-1"}
    headers = {"x-aibeat-run-id": "run-1", "x-aibeat-case-id": "case-1"}
    body = {**ids, "input": {"text": "Go through the orders."}}
    reply = node.http.post("/v1/agent/invocations", json=body, headers=headers).json()
    return Sides(with_peak(node.process, reader(reply["evidence_ref"])), reader("/v1/runs/run-1"))


speed = partial(evaluation, figure=lambda seconds, _: CASES / seconds)
memory = partial(evaluation, figure=lambda _, peak: peak / 1024)
ROWS = [
    Row("eval-cases", "1,000 HTTP cases, 16 at a time", "promptfoo", 10, speed),
    Row("eval-memory", "The same, peak resident", "promptfoo", 0.25, memory, " MiB", at_most=True),
    *at_sizes(
        "eval-checks",
        "Cases of {:,}, with 13 checks each",
        "",
        1000,
        lambda lab, size: every_check(lab, size, SMALL),
    ),
    *at_sizes(
        "eval-answers",
        "The same, 16 cases with answers of {:,} KiB",
        "",
        100,
        lambda lab, size: every_check(lab, AT_ONCE, size * 1024),
    ),
    *at_sizes("replay", "Turns of a replay, of {:,}", "the live run", 20, replay),
    *at_sizes("evidence", "Tool calls read as evidence, of {:,}", "reading the run", 200, evidence),
]
