"""Several nodes on NATS: getting in, finding each other, draining, and durable events."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
from openagentio import Bus, NATSDriver

from harness.broker import Broker, cluster
from harness.lab import ENVIRONMENT, PATIENCE, free_port, wait_for
from harness.nkeys import Key
from harness.node import ECHO, Node, pillion
from harness.peers import binary, start_nats


def targets(lab, nats, env=None):
    """Runs `pillion targets` with this `nats` setting, and gives the ended process."""
    folder = lab.folder("client")
    (folder / "pillion.yaml").write_text(json.dumps({"nats": nats, "bridges": [ECHO]}))
    env = {**ENVIRONMENT, **(env or {})}
    process = lab.start(binary("pillion"), "targets", cwd=folder, env=env)
    process.code = process.wait()
    return process


def configured(lab, version, text):
    file = lab.folder("conf") / "nats.conf"
    file.write_text(text)
    return start_nats(lab, version, "-c", file)


def test_each_kind_of_credentials(lab, nats_version):
    operator, account, user = Key("O"), Key("A"), Key("U")
    limits = dict.fromkeys(["subs", "data", "payload"], -1)
    creds = lab.dir / "user.creds"
    creds.write_text(
        f"-----BEGIN NATS USER JWT-----\n{account.issue(user, type='user', **limits)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n------END USER NKEY SEED------\n"
    )
    account_jwt = operator.issue(account, type="account", limits={**limits, "conn": -1})
    trusting = (
        f'operator: "{operator.issue(operator, type="operator")}"\nresolver: MEMORY\n'
        f'resolver_preload: {{{account.public}: "{account_jwt}"}}'
    )
    secret = "{{secret:LOGIN}}"
    for server, login, right in [
        (
            "authorization {user: ann, password: s3same}",
            {"user": "ann", "password": secret},
            "s3same",
        ),
        ("authorization {token: s3same}", {"token": secret}, "s3same"),
        (f"authorization {{users: [{{nkey: {user.public}}}]}}", {"nkey": secret}, user.seed),
        (trusting, {"creds_file": "${LOGIN}"}, str(creds)),
    ]:
        url = configured(lab, nats_version, server)
        let_in = targets(lab, {"servers": url, **login}, {"LOGIN": right})
        assert (let_in.code, "echo" in let_in.stdout) == (0, True), let_in.stderr
        if "creds_file" not in login:
            wrong = Key("U").seed
            refused = targets(lab, {"servers": url, **login}, {"LOGIN": wrong})
            assert refused.code == 1
            assert url.removeprefix("nats://") in refused.stderr
            assert wrong not in refused.stderr


def test_tls_with_a_client_certificate(lab, nats_version):
    authority, files = trustme.CA(), {}
    for name, pem in {
        "ca": authority.cert_pem,
        "other": trustme.CA().cert_pem,
        "server": authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem,
        "client": authority.issue_cert("node").private_key_and_cert_chain_pem,
    }.items():
        files[name] = str(lab.dir / f"{name}.pem")
        pem.write_to_path(files[name])
    server = 'tls {{cert_file: "{server}", key_file: "{server}", ca_file: "{ca}", verify: true}}'
    url = configured(lab, nats_version, server.format(**files))
    tls = {"ca": files["ca"], "cert": files["client"], "key": files["client"]}

    assert targets(lab, {"servers": url, "tls": tls}).code == 0
    assert targets(lab, {"servers": url, "tls": {"ca": files["ca"]}}).code == 1
    assert (
        "certificate" in targets(lab, {"servers": url, "tls": {**tls, "ca": files["other"]}}).stderr
    )
    assert targets(lab, {"servers": start_nats(lab, nats_version), "tls": tls}).code == 1


def test_a_wrong_broker_or_setting_is_named(lab):
    closed, http = f"127.0.0.1:{free_port()}", Node(lab, {}).url.removeprefix("http://")
    for nats, code, cause in [
        (f"nats://ann:hunter2@{closed}", 1, closed),
        ([f"nats://ann:hunter2@{http}", closed], 1, f"{http}, {closed}"),
        ({"servers": closed, "pasword": "hunter2"}, 2, "pasword"),
        ({"servers": closed, "token": "hunter2", "user": "ann"}, 2, "one kind of credentials"),
        ({"servers": closed, "creds_file": "missing.creds"}, 2, "missing.creds"),
        ({"servers": closed, "tls": {"ca": "missing.pem"}}, 2, "missing.pem"),
        ({"token": "hunter2"}, 2, "nats.servers"),
    ]:
        ended = targets(lab, nats)
        assert (ended.code, cause in ended.stderr) == (code, True), ended.stderr
        assert "hunter2" not in ended.stderr


def rpc(node, method, params):
    reply = node.http.post(
        "/mcp",
        json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params},
        headers={"accept": "application/json, text/event-stream"},
    )
    return json.loads(reply.raise_for_status().text.strip().rpartition("data:")[2])["result"]


def test_a_door_shows_and_calls_the_targets_of_another_node(lab, nats):
    worker = Node(lab, {"nats": nats, "bridges": [ECHO]})
    door = Node(lab, {"nats": nats, "agent": "front"})
    assert door.targets() == worker.targets()
    assert "echo" in pillion(lab, "targets", "--nats", nats)
    assert "echo" in [tool["name"] for tool in rpc(door, "tools/list", {})["tools"]]
    skills = door.get("/.well-known/agent-card.json")["skills"]
    assert "echo" in [skill["id"] for skill in skills]
    large = {"text": "0123456789" * 400_000}
    assert door.invoke("echo", large) == large

    worker.process.destroy()
    wait_for(lambda: "echo" not in door.targets(), "the dead node's targets to go")


def test_cancel_reaches_the_node_that_holds_the_run(lab, nats):
    began = lab.dir / "began"
    slow = {"command": "sh", "args": ["-c", f"touch {began}; sleep 600"]}
    Node(lab, {"nats": nats, "bridges": [{"name": "slow", "type": "command", "config": slow}]})
    holder, other = Node(lab, {"nats": nats}), Node(lab, {"nats": nats})
    with ThreadPoolExecutor() as pool:
        route, run = "/v1/agents/slow/invoke", {"x-run-id": "long"}
        call = pool.submit(holder.http.post, route, json={"text": "go"}, headers=run)
        wait_for(began.exists, "the call to begin")
        assert rpc(other, "a2a.Cancel", {"handle": "long"})["cancelled"]
        assert "was cancelled" in call.result().json()["message"]


def test_a_cluster_carries_a_rolling_drain_and_the_loss_of_a_server(lab, nats_version):
    brokers = cluster(lab, nats_version)
    workers = [Node(lab, {"nats": broker.url, "bridges": [ECHO]}) for broker in brokers]
    door = Node(lab, {"nats": brokers[0].url})
    door.wait_for_target("echo")
    done = threading.Event()

    def call():
        while not done.is_set():
            assert door.invoke("echo", {"text": "hi"}) == {"text": "hi"}

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(call) for _ in range(4)]
        try:
            for worker in workers:
                assert worker.process.stop() == 0
                worker.start()
        finally:
            done.set()
        for caller in callers:
            caller.result()

    def publish(number):
        headers = {"x-event-id": f"tick-{number}"}
        reply = door.http.post("/v1/events/tick?durable=true", json=number, headers=headers)
        return reply.is_success and reply.json()

    assert publish(1)["sequence"] == 1
    assert brokers[0].replicas("events") == 3
    brokers[0].kill()
    assert wait_for(lambda: publish(2), "another server to take over")["sequence"] == 2
    assert publish(1)["duplicate"]
    assert door.invoke("echo", {"text": "still"}) == {"text": "still"}


def test_a_cluster_that_lacks_a_server_keeps_two_copies_and_later_three(lab, nats_version):
    brokers = cluster(lab, nats_version)
    brokers[2].kill()

    def replicas():
        command = ("publish", "tick", 1, "--durable", "--nats", brokers[0].url)
        return lab.start(binary("pillion"), *command).wait() == 0 and brokers[0].replicas("events")

    assert wait_for(replicas, "a stream") >= 2
    brokers[2].start()
    wait_for(lambda: replicas() == 3, "the third copy")


def test_an_event_that_a_full_cluster_refused_is_no_duplicate(lab, nats_version):
    nats = {"servers": cluster(lab, nats_version)[0].url, "durable": {"max_bytes": 100_000}}
    node = Node(lab, {"nats": nats})

    def publish(number):
        headers = {"x-event-id": str(number)}
        return node.http.post("/v1/events/tick?durable=true", json="x" * 9000, headers=headers)

    def handle():
        query = {"pattern": "tick", "limit": 100}
        deliveries = node.http.post("/v1/groups/late/pull", params=query).json()["deliveries"]
        for delivery in deliveries:
            node.http.post("/v1/acks", json={"receipt": delivery["receipt"]}).raise_for_status()
        return [int(delivery["event"]["event_id"]) for delivery in deliveries]

    assert handle() == []
    refused = next(number for number in range(20) if not publish(number).is_success)
    assert "group late" in publish(refused).json()["message"]
    assert handle() == list(range(refused))
    # With nothing left to handle, the stream makes its own room.
    for number in range(refused, refused + 5):
        assert publish(number).raise_for_status().json()["duplicate"] is False
    assert handle() == list(range(refused, refused + 5))


def test_durable_events_from_a_shell_and_over_http(lab, nats_version):
    broker = Broker(lab, nats_version)
    node = Node(lab, {"nats": broker.url})

    def payloads(*words):
        lines = node.cli("tail", "order.*", "--json", *words).splitlines()
        return [json.loads(line)["payload"] for line in lines]

    for number, said in [
        (1, "stored as event 1"),
        (1, "already stored as event 1"),
        (2, "stored as event 2"),
    ]:
        assert node.cli("publish", "order.paid", number, "--durable", "--id", number) == f"{said}\n"
    broker.restart()
    assert payloads("--from", "first", "-n", 2) == [1, 2]
    assert [payloads("--group", "audit", "-n", 1) for _ in range(2)] == [[1], [2]]
    resumed = {"last-event-id": "1"}
    with node.http.stream("GET", "/v1/events/order.*?from=first", headers=resumed) as reply:
        assert next(line for line in reply.iter_lines() if line.startswith("id:")) == "id: 2"

    def pull():
        query = {"pattern": "order.*", "from": 2, "attempts": 1, "wait": 5}
        reply = node.http.post("/v1/groups/billing/pull", params=query)
        return reply.raise_for_status().json()["deliveries"][0]

    refusal = {"receipt": pull()["receipt"], "error": "the ledger is closed"}
    node.http.post("/v1/acks", json=refusal).raise_for_status()
    assert "the ledger is closed" in node.cli("dead-letters")
    assert node.cli("dead-letters", "retry", "--all") == "retried 1\n"
    assert node.cli("dead-letters", "list") == "No dead letters.\n"
    assert node.http.post("/v1/dead-letters/1/retry").status_code == 404
    assert pull()["event"]["payload"] == 2
    node.cli("groups", "remove", "billing")
    assert [group["name"] for group in json.loads(node.cli("groups", "--json"))["groups"]] == [
        "audit"
    ]


@pytest.mark.anyio
async def test_the_sdk_gets_a_durable_event_once(lab, nats_version):
    broker, heard = Broker(lab, nats_version), asyncio.Queue()
    sdk = Bus(agent_id="sdk", transport=NATSDriver(broker.url, connect_timeout=PATIENCE))
    await sdk.connect()
    await sdk.subscribe("tick", heard.put)
    node = await asyncio.to_thread(Node, lab, {"nats": broker.url})
    for name in ["first", "first", "second"]:
        await asyncio.to_thread(node.cli, "publish", "tick", "1", "--durable", "--id", name)
    assert [(await heard.get()).event_id for _ in range(2)] == ["first", "second"]
    await sdk.close()
