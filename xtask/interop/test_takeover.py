"""Nodes on one PostgreSQL store, when one of them or the database dies or freezes."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil

from harness.events import EVENTS, reported
from harness.knowledge import report
from harness.lab import ENVIRONMENT, wait_for
from harness.node import ECHO, Node
from harness.peers import binary
from harness.provider import Provider, Say

AGENT = {"agent": "echo", "bridges": [ECHO], "knowledge": {"embedding_model": "none"}}
LOCKS = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted = "


@contextmanager
def frozen(process):
    family = [psutil.Process(process.pid), *process.descendants()]

    def tell(number):
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)

    tell(signal.SIGSTOP)
    try:
        yield
    finally:
        tell(signal.SIGCONT)


def test_a_killed_nodes_job_is_taken_over(lab, postgres):
    killed = threading.Event()
    lab.callback(killed.set)
    provider = Provider(lab, lambda _: killed.wait() and Say('{"lessons": []}'))
    config = {**AGENT, "bridges": [ECHO, *provider.bridges()], "extraction": {"model": "gpt"}}
    first = Node(lab, config, "--store", postgres.url)
    call = {"tool": "refund_order", "operation_id": "1"}
    run = [
        reported("r", "run.started", prompt="Refund the order"),
        reported("r", "tool.started", **call, arguments={"order_id": "7"}),
        reported("r", "tool.failed", **call, detail="order_id 7 is not valid"),
        reported("r", "run.completed"),
    ]
    report(first, run)
    wait_for(lambda: provider.asked, "the first node to ask the model")
    second = Node(lab, config, "--store", postgres.url)
    assert len(provider.asked) == 1
    first.process.stop(signal.SIGKILL)
    killed.set()
    wait_for(lambda: len(provider.asked) > 1, "the second node to ask")
    wait_for(lambda: postgres.sql("SELECT count(*) FROM pillion.jobs") == "0", "the job's end")
    assert second.get("/v1/runs/r")["run"]["status"] == "completed"


def test_a_run_that_is_erased_while_a_model_reads_it_leaves_nothing(lab, postgres):
    erased = threading.Event()
    lab.callback(erased.set)
    provider = Provider(lab, lambda _: erased.wait() and Say('{"lessons": []}'))
    config = {**AGENT, "bridges": [ECHO, *provider.bridges()], "extraction": {"model": "gpt"}}
    node = Node(lab, config, "--store", postgres.url)
    call = reported("r", "tool.completed", tool="refund_order", output="ok")
    report(node, [reported("r", "run.started", prompt="Go"), call, reported("r", "run.completed")])
    wait_for(lambda: provider.asked, "the model to be asked")
    node.cli("runs", "erase", "r")
    erased.set()
    reading = "SELECT count(*) FROM pillion.runs WHERE due IS NOT NULL"
    wait_for(lambda: node.get("/v1/runs") and postgres.sql(reading) == "0", "the model's answer")
    assert node.process.stop() == 0
    node.start()
    assert node.get(EVENTS, run="r")["events"] == []


def test_erasing_a_run_takes_the_call_that_read_it_and_no_other(lab):
    provider = Provider(lab, lambda _: Say('{"candidates": []}'))
    config = {**AGENT, "bridges": [ECHO, *provider.bridges()], "extraction": {"model": "gpt"}}
    node = Node(lab, config)
    for run in ("gone", "kept"):
        begin = reported(run, "run.started", prompt=f"Refund the order of {run}@example.com")
        call = reported(run, "tool.completed", tool="refund_order", output="ok")
        report(node, [begin, call, reported(run, "run.completed")])
        done = {"run": run, "type": "knowledge.extraction.completed"}
        wait_for(lambda done=done: node.get(EVENTS, **done)["events"], "the extraction")
    node.cli("runs", "erase", "gone")
    assert node.process.stop() == 0
    stored = b"".join(file.read_bytes() for file in node.data.glob("journal*"))
    assert b"gone@example.com" not in stored
    assert b"kept@example.com" in stored
    assert b"run-extract-" in stored


def test_one_managed_agent_takes_each_tick(lab, postgres):
    provider = Provider(lab, lambda _: Say("Done."))
    env = {**ENVIRONMENT, "INTELLIGENCE": f"{provider.url}/v1", "PILLION_STORE": postgres.url}
    flags = ("--mode", "schedule", "--interval", "500ms", "--instruction", "Go.", "--model", "m")
    first, second = (lab.start(binary("pillion"), *flags, env=env) for _ in range(2))

    def ticks(agent, verb):
        lines = [line for line in agent.stderr.split("\n")[:-1] if f'"trigger.{verb}"' in line]
        return [json.loads(line)["at"] for line in lines]

    for agent in (first, second):
        agent.wait_until(lambda agent=agent: len(ticks(agent, "armed")) > 5, "some ticks")
    assert first.stop() == 0
    before = len(ticks(second, "fired"))
    second.wait_until(lambda: len(ticks(second, "fired")) > before + 1, "ticks of its own")
    fired = ticks(first, "fired") + ticks(second, "fired")
    assert len(set(fired)) == len(fired)


def test_a_node_that_freezes_with_the_lock_loses_it(lab, postgres):
    first, second = (Node(lab, AGENT, "--store", postgres.url) for _ in range(2))
    hold = "SELECT pg_advisory_lock(1346980942, 1), pg_sleep(600)"
    holder = lab.start(postgres.program("psql"), "-Xc", hold, postgres.url)
    wait_for(lambda: postgres.sql(LOCKS + "true") == "1", "the lock to be held")
    early, late = reported("r", "tool.started"), reported("r", "tool.started")
    with ThreadPoolExecutor(1) as threads:
        sending = threads.submit(report, first, [early])
        wait_for(lambda: postgres.sql(LOCKS + "false") == "1", "the first node to wait for it")
        with frozen(first.process):
            holder.stop(signal.SIGINT)
            report(second, [late])
        sending.result()
    stored = [event["event_id"] for event in second.get("/v1/runs/r")["events"]]
    assert sorted(stored) == sorted(event["event_id"] for event in (early, late))


def test_calls_go_on_while_the_database_is_frozen(lab, postgres):
    node = Node(lab, AGENT, "--store", f"{postgres.url}?connect_timeout=2")
    batch = {"events": [reported("r", "tool.started")]}
    with frozen(postgres.process):
        assert node.http.post(EVENTS, json=batch).status_code == 207
        assert "does not answer" in node.http.post(EVENTS, json=batch).text
        assert node.invoke("echo", {"n": 1}, {"x-run-id": "meanwhile"}) == {"n": 1}
        node.process.wait_for_output("calls are not being recorded")
    node.process.wait_for_output("calls are being recorded again")
    assert node.http.post(EVENTS, json=batch).status_code == 200
    assert len(node.get("/v1/runs/r")["events"]) == 1
    assert node.get("/v1/runs/meanwhile")["run"]["gaps"]
