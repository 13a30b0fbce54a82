"""`pillion eval` beside promptfoo: the same cases, against the same instant Target."""

import json
import os
import time
from collections.abc import Callable
from functools import partial

from bench.row import SMALL, Figure, Measure, Row, Sides, text
from harness.isolation import loopback_only
from harness.lab import Arg, Lab, free_port
from harness.peers import PROGRAMS, binary, peer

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


speed = partial(evaluation, figure=lambda seconds, _: CASES / seconds)
memory = partial(evaluation, figure=lambda _, peak: peak / 1024)
ROWS = [
    Row("eval-cases", "1,000 HTTP cases, 16 at a time", "promptfoo", 10, speed),
    Row("eval-memory", "The same, peak resident", "promptfoo", 0.25, memory, " MiB", at_most=True),
]
