"""The journal on PostgreSQL: the Rust tests, many nodes, TLS, restarts, export and removal."""

import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from harness.events import EVENTS, reported
from harness.knowledge import propose, report
from harness.lab import ENVIRONMENT, free_port, wait_for
from harness.node import ECHO, Node, pillion
from harness.peers import binary
from harness.postgres import PASSWORD, Postgres
from harness.provider import Provider, Say

# The test binaries may have to be built first.
BUILD = 1500

AGENT = {"agent": "echo", "bridges": [ECHO]}


def refund(run, task="Refund the order"):
    """A run with a lesson in it: the refund works once the order's number has its prefix."""
    call = {"tool": "refund_order"}
    return [
        reported(run, "run.started", prompt=task),
        reported(run, "tool.started", **call, operation_id="1", arguments={"order_id": "7"}),
        reported(run, "tool.failed", **call, operation_id="1", detail="order_id 7 is not valid"),
        reported(run, "tool.started", **call, operation_id="2", arguments={"order_id": "ORD-7"}),
        reported(run, "tool.completed", **call, operation_id="2", output="ok"),
        reported(run, "run.completed"),
    ]


def events(node, **query):
    return node.get(EVENTS, limit=500, **query)["events"]


def runs(node):
    return [run["id"] for run in node.get("/v1/runs", limit=500)["runs"]]


def lessons(node):
    return node.get("/v1/observations/knowledge", project="default")["knowledge"]


def refusal(lab, *words):
    """What a command that must fail says."""
    process = lab.start(binary("pillion"), *words)
    assert process.wait() != 0
    return process.stderr


def a2a(node, method, **params):
    call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return node.http.post("/a2a", json=call, headers={"A2A-Version": "1.0"}).json()["result"]


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """The options that choose each store."""
    if request.param == "sqlite":
        return ()
    return ("--store", request.getfixturevalue("postgres").url)


@pytest.mark.timeout(BUILD)
def test_the_journals_own_tests(lab, pytestconfig):
    # With the whole workspace selected, features are those of `cargo test --workspace`.
    built = lab.run(
        *(os.environ["CARGO"], "test", "--workspace", "--test", "it"),
        *("--no-run", "--message-format=json"),
        cwd=pytestconfig.rootpath.parent,
        timeout=BUILD,
    )
    (tests,) = (
        made["executable"]
        for made in map(json.loads, built.splitlines())
        if made.get("executable") and "pillion-journal" in made["package_id"]
    )
    server = Postgres(lab, "fsync=off", "max_connections=300").server
    env = {**ENVIRONMENT, "PILLION_TEST_POSTGRES": server}
    output = lab.run(tests, "--include-ignored", "--test-threads=4", env=env, timeout=BUILD)
    assert "postgres::lost_acknowledgement_doubles_nothing ... ok" in output


def test_ten_agents_share_one_store(lab, postgres):
    def work(number):
        node = Node(lab, AGENT, "--store", postgres.url)
        for call in range(5):
            node.invoke("echo", {"text": f"{number}/{call}"})
        report(node, refund(f"refund-{number}"))
        assert f"refund-{number}" in runs(node)
        return node

    with ThreadPoolExecutor(10) as threads:
        nodes = list(threads.map(work, range(10)))
    first, last = nodes[0], nodes[-1]
    assert all(len(runs(node)) == 60 for node in nodes)
    assert not (first.data / "journal.db").exists()

    def extracted(verb):
        found = events(last, type=f"knowledge.extraction.{verb}")
        return sorted(event["context"]["run"] for event in found)

    wait_for(lambda: len(extracted("completed")) >= 10, "the extractions")
    assert extracted("started") == [f"refund-{number}" for number in range(10)]
    assert all(len(lessons(node)) == 1 for node in nodes)

    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hello"}]}
    task = a2a(first, "SendMessage", message=message)["task"]
    assert task["id"] in runs(first)
    assert a2a(last, "GetTask", id=task["id"])["status"]["state"] == "TASK_STATE_COMPLETED"

    made = json.loads(first.cli("token", "create", "ci", "--json"))
    bearer = {"authorization": f"Bearer {made['token']}"}

    def answers():
        return {node.http.get("/v1/runs", headers=bearer).status_code for node in nodes}

    wait_for(lambda: answers() == {200}, "the token to work everywhere")
    pillion(lab, "token", "revoke", made["id"], "--store", postgres.url)
    wait_for(lambda: answers() == {401}, "the token to stop everywhere")


def test_any_node_gives_a_runs_evidence(lab, postgres):
    provider = Provider(lab, lambda asked: Say("It has shipped."))
    agent = {"name": "support", "type": "agent", "config": {"model": "gpt"}}
    config = {"agent": "support", "bridges": [*provider.bridges(), agent]}
    first, second = (Node(lab, config, "--store", postgres.url) for _ in range(2))
    case = {"run_id": "run-1", "case_id": "case-1", "input": {"text": "Where is order 7?"}}
    ids = {"x-aibeat-run-id": "run-1", "x-aibeat-case-id": "case-1"}
    body = {"schema_version": "target-invocation-v1", **case}
    first.http.post("/v1/agent/invocations", json=body, headers=ids).raise_for_status()
    evidence = first.get("/v1/evidence/run-1")["events"]
    assert evidence and second.get("/v1/evidence/run-1")["events"] == evidence
    assert second.http.post("/v1/agent/invocations", json=body, headers=ids).status_code == 409


def test_a_wrapped_agent_and_a_command_use_the_store(lab, postgres):
    (lab.dir / "pillion.yaml").write_text(f"store: {postgres.url}")
    pillion(lab, "run", "--", "true")
    node = Node(lab, {})
    assert len(json.loads(node.cli("runs", "list", "--json", "--store", postgres.url))["runs"]) == 1
    assert runs(node) == []


@pytest.mark.parametrize("crash", [False, True])
def test_a_restart_of_the_database_loses_and_doubles_nothing(lab, postgres, crash):
    node = Node(lab, AGENT, "--store", postgres.url)
    sent, restarted = [], []

    def send():
        while not restarted or len(sent) < restarted[0] + 5:
            event = reported("r", "tool.started")
            # 207 says that the store failed, and that the event should be sent again.
            while node.http.post(EVENTS, json={"events": [event]}).status_code == 207:
                pass
            sent.append(event["event_id"])

    with ThreadPoolExecutor(1) as threads:
        sending = threads.submit(send)
        try:
            wait_for(lambda: len(sent) > 5, "some events")
            postgres.stop(crash)
            assert node.invoke("echo", {"text": "meanwhile"}) == {"text": "meanwhile"}
            postgres.start()
        finally:
            restarted.append(len(sent))
        sending.result()
    assert [event["event_id"] for event in node.get("/v1/runs/r")["events"]] == sent
    assert len(runs(node)) == 2


def test_a_wrong_store_is_named_without_its_password(lab, postgres):
    nowhere = f"127.0.0.1:{free_port()}"
    here = f"127.0.0.1:{postgres.port}"
    for url, causes in {
        f"postgres://pillion:hunter2@{nowhere}/shop": [f"pillion@{nowhere}/shop", "refused"],
        f"postgres://pillion:hunter2@{here}/postgres": [here, "authentication failed"],
        f"{postgres.server}/shop": [here, '"shop" does not exist'],
        f"{postgres.url}?sslmode=require": [here, "TLS"],
        f"mysql://pillion:hunter2@{here}/shop": ["expected postgres://"],
    }.items():
        said = refusal(lab, "serve", "--listen", "127.0.0.1:0", "--store", url)
        assert all(cause in said for cause in causes), said
        assert "hunter2" not in said and PASSWORD not in said


def test_sslmode_means_what_it_does_to_psql(lab, postgres):
    ours, theirs = trustme.CA(), trustme.CA()
    server, client = ours.issue_cert("localhost"), ours.issue_cert("x", common_name="pillion")
    pem = {
        "ours": ours.cert_pem,
        "theirs": theirs.cert_pem,
        "server": server.private_key_and_cert_chain_pem,
        "client": client.private_key_and_cert_chain_pem,
    }
    file = {name: postgres.file(name, blob.bytes().decode()) for name, blob in pem.items()}
    own = lab.dir / "client.pem"
    own.touch(0o600)
    own.write_bytes(pem["client"].bytes())
    postgres.sql("CREATE DATABASE mutual")
    rules = "hostssl mutual all 127.0.0.1/32 cert\nhostssl all all 127.0.0.1/32 scram-sha-256\n"
    postgres.settings += [
        *("ssl=on", f"ssl_cert_file={file['server']}", f"ssl_key_file={file['server']}"),
        *(f"ssl_ca_file={file['ours']}", f"hba_file={postgres.file('hba', rules)}"),
    ]
    postgres.restart()

    named, mutual = postgres.url.replace("127.0.0.1", "localhost"), f"{postgres.server}/mutual"
    for url, works in {
        postgres.url: True,
        f"{postgres.url}?sslmode=disable": False,
        f"{postgres.url}?sslmode=allow": True,
        f"{postgres.url}?sslmode=require": True,
        f"{postgres.url}?sslmode=require&sslrootcert={file['theirs']}": False,
        f"{postgres.url}?sslmode=verify-ca": False,
        f"{postgres.url}?sslmode=verify-ca&sslrootcert={file['ours']}": True,
        f"{postgres.url}?sslmode=verify-full&sslrootcert={file['ours']}": False,
        f"{named}?sslmode=verify-full&sslrootcert={file['ours']}&hostaddr=127.0.0.1": True,
        f"{named}?sslrootcert=system&hostaddr=127.0.0.1": False,
        f"{mutual}?sslmode=require": False,
        f"{mutual}?sslmode=require&sslcert={own}&sslkey={own}": True,
    }.items():
        psql = lab.start(postgres.program("psql"), "-Xc", "SELECT", url)
        listing = lab.start(binary("pillion"), "export", "-", "--store", url)
        assert (psql.wait() == 0, listing.wait() == 0) == (works, works), url


def test_an_export_moves_a_live_journal_to_postgres_and_back(lab, postgres):
    first = Node(lab, AGENT)
    first.invoke("echo", {"text": "a\0b"})
    report(first, refund("r"))
    wait_for(lambda: events(first, type="knowledge.extraction.completed"), "the extraction")
    token = first.cli("token", "create", "ci").strip()
    expected = (events(first), lessons(first))

    first.cli("export", "one.jsonl")
    assert (lab.dir / "one.jsonl").stat().st_mode & 0o077 == 0
    assert "--force" in refusal(lab, "export", "one.jsonl", "--data", first.data)
    (lab.dir / "cut.jsonl").write_bytes((lab.dir / "one.jsonl").read_bytes()[:-200])
    assert "nothing was imported" in refusal(lab, "import", "cut.jsonl", "--store", postgres.url)
    pillion(lab, "import", "one.jsonl", "--store", postgres.url)
    second = Node(lab, AGENT, "--store", postgres.url)
    assert "--store" in refusal(lab, "export", "-", "--data", second.data)

    third = Node(lab, AGENT)
    third.process.stop()
    pipe = '"$0" export - --store "$1" | "$0" import - --data "$2"'
    lab.run("sh", "-c", pipe, binary("pillion"), postgres.url, third.data)
    third.start()
    for node in (second, third):
        node.http.headers["authorization"] = f"Bearer {token}"
        assert (events(node), lessons(node)) == expected


def test_a_format_1_database_opens_whole(lab, postgres, pytestconfig):
    samples = pytestconfig.rootpath.parent / "crates/pillion/tests/stores"
    load = ("-X", "-v", "ON_ERROR_STOP=1", "-f", samples / "postgres-1.sql")
    lab.run(postgres.program("psql"), *load, postgres.url)
    same = postgres.database()
    pillion(lab, "import", samples / "export-1.jsonl", "--store", same)
    for command in ("runs show last", "knowledge list --project demo", "token list"):
        old, new = (pillion(lab, *command.split(), "--store", url) for url in (postgres.url, same))
        assert old == new and len(old.splitlines()) > 1


def test_a_format_1_file_goes_through_postgres_and_back(lab, postgres, pytestconfig):
    old, new = lab.folder("old"), lab.folder("new")
    sample = pytestconfig.rootpath.parent / "crates/pillion/tests/stores/format-1.db"
    shutil.copy(sample, old / "journal.db")
    pillion(lab, "export", "out.jsonl", "--data", old)
    pillion(lab, "import", "out.jsonl", "--store", postgres.url)
    pillion(lab, "export", "back.jsonl", "--store", postgres.url)
    pillion(lab, "import", "back.jsonl", "--data", new)
    rows = [pillion(lab, "export", "-", "--data", data).splitlines()[:-1] for data in (old, new)]
    assert sorted(rows[0]) == sorted(rows[1])
    assert "Good morning." in pillion(lab, "runs", "show", "last", "--store", postgres.url)


def test_what_one_node_erases_no_other_gives_from_memory(lab, postgres):
    provider = Provider(lab, lambda _: Say("Yes."))
    knowledge = {"embedding_model": "none", "inject": True}
    agent = {"name": "support", "type": "agent", "config": {"model": "gpt"}}
    config = {"agent": "support", "knowledge": knowledge, "bridges": [*provider.bridges(), agent]}
    first, second = (Node(lab, config, "--store", postgres.url) for _ in range(2))

    def hinted():
        chat = {"model": "gpt", "messages": [{"role": "user", "content": "Do gloves run small?"}]}
        headers = {"x-run-id": "chat"}
        first.http.post("/v1/chat/completions", json=chat, headers=headers).raise_for_status()
        return b"private-words" in provider.asked[-1].raw

    propose(first, {"gloves": "Gloves run small, says private-words."})
    assert hinted()
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "private-words"}]}
    task = a2a(first, "SendMessage", message=message)["task"]["id"]
    case = {"run_id": "run-1", "case_id": "case-1", "input": {"text": "private-words"}}
    ids = {"x-aibeat-run-id": "run-1", "x-aibeat-case-id": "case-1"}
    body = {"schema_version": "target-invocation-v1", **case}
    first.http.post("/v1/agent/invocations", json=body, headers=ids).raise_for_status()
    assert first.get("/v1/evidence/run-1")

    second.cli("runs", "erase", "--all", "--project", "default")
    call = {"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": task}}
    assert "error" in first.http.post("/a2a", json=call, headers={"A2A-Version": "1.0"}).json()
    assert first.http.get("/v1/evidence/run-1").status_code == 404
    assert not lessons(first)
    wait_for(lambda: not hinted(), "the notes of a conversation to be dropped")


def test_a_retention_of_nothing_is_refused(lab):
    (lab.dir / "pillion.yaml").write_text("retention: 0d")
    assert "leave it out" in refusal(lab, "serve", "--listen", "127.0.0.1:0")


def test_retention_and_prune_leave_knowledge_and_its_evidence(lab, store):
    node = Node(lab, AGENT, *store)
    report(node, [*refund("r"), reported("open", "run.started")])
    wait_for(lambda: events(node, type="knowledge.extraction.completed"), "the extraction")
    known = lessons(node)
    assert "runs 0," in node.cli("runs", "prune", "--older-than", "1h")
    assert "runs 1," in node.cli("runs", "prune", "--older-than", "0s", "--dry-run")
    assert "30d" in refusal(lab, "runs", "prune", "--older-than", "3m")
    assert len(runs(node)) == 2

    other = reported("elsewhere", "run.completed")
    other["context"]["project"] = "lab"
    report(node, [other, reported("later", "run.completed")])
    for setting, left in (
        ({}, ["elsewhere", "open"]),
        ({"retention_of_all_projects": True}, ["open"]),
    ):
        node.process.stop()
        node.config.write_text(json.dumps({**AGENT, "retention": "1s", **setting}))
        node.start()
        wait_for(lambda left=left: sorted(runs(node)) == left, "retention")
    node.cli("knowledge", "rebuild")
    assert lessons(node) == known
    assert known[0]["evidence"]
    assert all(events(node, event_id=cited["ref"]) for cited in known[0]["evidence"])


def test_an_erased_run_or_project_leaves_the_disk(lab, store, request):
    node = Node(lab, AGENT, *store)
    other = reported("elsewhere", "run.started", prompt="kept-words")
    other["context"]["project"] = "lab"
    report(node, [*refund("r", "Refund private-words"), other])
    node.invoke("echo", {"text": "project-words"})
    wait_for(lambda: events(node, type="knowledge.extraction.completed"), "the extraction")
    assert lessons(node)

    def on_disk(words):
        folder = node.data
        if store:
            postgres = request.getfixturevalue("postgres")
            postgres.sql("CHECKPOINT")
            folder = postgres.data / "base"
        return subprocess.run(["grep", "-rq", words, folder], check=False).returncode == 0

    assert on_disk("private-words")
    operator = node.cli("token", "create", "op", "--role", "operator").strip()
    stranger = node.cli("token", "create", "s", "--role", "admin", "--project", "lab").strip()
    for token in (operator, stranger):
        body, bearer = {"project": "default", "run": "r"}, {"authorization": f"Bearer {token}"}
        assert node.http.post("/v1/journal/erase", json=body, headers=bearer).status_code == 403

    assert "runs 1," in node.cli("runs", "erase", "r")
    assert not lessons(node) and not on_disk("private-words") and not on_disk("refund_order")
    assert on_disk("project-words")
    assert "holds nothing" in refusal(lab, "runs", "erase", "r", "--data", node.data)
    node.cli("runs", "erase", "--all", "--project", "default")
    assert runs(node) == ["elsewhere"]
    assert on_disk("kept-words") and not on_disk("project-words")
    assert node.process.stop(signal.SIGTERM) == 0
