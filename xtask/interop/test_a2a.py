"""The official A2A SDKs, 1.x and 0.3, as clients of the door and as servers for `a2a_peer`."""

import json
import signal
import ssl

import httpx
import jsonschema
import pytest
import trustme

from harness.lab import free_port, wait_for
from harness.node import ECHO, Node
from harness.peers import PROGRAMS, peer, start_nats

SEEN = {
    "echo": ["COMPLETED", "hello"],
    "direct": True,
    "pieces": ["WORKING", "one two three", "COMPLETED"],
    "ask": ["INPUT_REQUIRED", "ask", "Which one?", "red", "you chose red"],
    "hold": ["WORKING", "CANCELED", "not cancelable"],
    "list": [5, "CANCELED", "COMPLETED"],
}


def python(name="a2a-sdk"):
    return peer(name) / "bin/python"


def sdk_server(lab, mode="stream", *files):
    port = free_port()
    server = lab.start(python(), PROGRAMS / "a2a_server.py", port, mode, *files)
    server.wait_for_port(port)
    return server, f"{'https' if files else 'http'}://127.0.0.1:{port}"


def in_front_of(url, **settings):
    bridge = {"name": "far", "type": "a2a_peer", "config": {"url": url, **settings}}
    return {"agent": "far", "bridges": [bridge]}


def certificate(lab, authority, name):
    """The files of a certificate, its key and its CA."""
    folder = lab.folder(name)
    issued = authority.issue_cert("127.0.0.1", common_name=name)
    files = [str(folder / file) for file in ("cert.pem", "key.pem", "ca.pem")]
    blobs = issued.cert_chain_pems[0], issued.private_key_pem, authority.cert_pem
    for blob, file in zip(blobs, files, strict=True):
        blob.write_to_path(file)
    return files


def rpc(node, method, path="/a2a", **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    reply = node.http.post(path, json=body).json()
    assert "error" not in reply, reply
    return reply["result"]


def send(node, text, path="/a2a", **configuration):
    message = {"parts": [{"text": text}]}
    return rpc(node, "SendMessage", path, message=message, configuration=configuration)["task"]


def test_sdk_client_reaches_sdk_server_through_a_node(lab):
    server, url = sdk_server(lab)
    node = Node(lab, in_front_of(url))
    seen = lab.run(python(), PROGRAMS / "a2a_client.py", node.url, env={"TOKEN": node.token})
    assert json.loads(seen) == SEEN
    server.wait_for_output("cancelled")


def test_both_sides_over_mutual_tls(lab):
    authority = trustme.CA()
    cert, key, ca = ours = certificate(lab, authority, "node")
    _, url = sdk_server(lab, "stream", *certificate(lab, authority, "far"))
    config = in_front_of(url, ca=ca, client_cert=cert, client_key=key)
    config["tls"] = {"cert": cert, "key": key, "client_ca": ca, "operators": ["node"]}
    trust = ssl.create_default_context(cafile=ca)
    trust.load_cert_chain(*ours[:2])
    node = Node(lab, config, trust=trust)
    # The client is no operator, so its list leaves this task out.
    send(node, "another's")

    guest = certificate(lab, authority, "guest")
    assert json.loads(lab.run(python(), PROGRAMS / "a2a_client.py", node.url, *guest)) == SEEN
    assert len(rpc(node, "ListTasks")["tasks"]) == 6
    assert list(node.get("/.well-known/agent-card.json")["securitySchemes"]) == ["certificate"]


@pytest.mark.parametrize("mode", ["stream", "poll"])
def test_peer_is_an_agent_on_the_bus(lab, mode):
    server, url = sdk_server(lab, mode)
    node = Node(lab, in_front_of(url))
    session = {"x-session-id": "s1"}
    assert node.targets()["far"]["description"] == "Echoes."

    *pieces, last = (frame["payload"] for frame in node.stream("far", {"text": "pieces"}))
    assert "".join(piece["delta"] for piece in pieces) == last["text"] == "one two three"
    assert last["parts"][-1]["data"] == {"sum": 6}
    assert node.invoke("far", {"text": "direct"}, session)["text"] == "in s1"
    assert node.invoke("far", {"text": "ask"}, session)["status"] == "input_required"
    assert node.invoke("far", {"text": "red"}, session) == {"text": "you chose red"}
    assert "it broke" in node.http.post("/v1/agents/far/invoke", json={"text": "fail"}).text
    with node.http.stream("POST", "/v1/agents/far/stream", json={"text": "hold"}) as reply:
        assert any("holding" in line for line in reply.iter_lines())
    server.wait_for_output("cancelled")


def test_old_client_reaches_old_server_through_a_node(lab):
    old, port = (python("a2a-sdk-0.3"), PROGRAMS / "a2a_old.py"), free_port()
    lab.start(*old, "serve", port).wait_for_port(port)
    node = Node(lab, in_front_of(f"http://127.0.0.1:{port}"))
    seen = lab.run(*old, "call", node.url, env={"TOKEN": node.token})
    assert seen.splitlines() == ["completed HELLO"] * 2


def test_tasks_outlast_a_crash(lab):
    _, url = sdk_server(lab)
    node = Node(lab, in_front_of(url))
    done, held = send(node, "hello"), send(node, "hold", returnImmediately=True)
    node.process.stop(signal.SIGKILL)
    node.start()

    assert rpc(node, "GetTask", id=done["id"])["artifacts"] == done["artifacts"]

    def states():
        return [task["status"]["state"] for task in rpc(node, "ListTasks")["tasks"]]

    wait_for(lambda: states() == ["TASK_STATE_FAILED", "TASK_STATE_COMPLETED"], "the failure")
    assert "has stopped" in json.dumps(rpc(node, "GetTask", id=held["id"])["status"])


def test_nodes_on_one_postgres_share_their_tasks(lab, postgres):
    server, url = sdk_server(lab)
    shared = ("--store", postgres.url, "--nats", start_nats(lab))
    one, two = (Node(lab, in_front_of(url), *shared) for _ in range(2))
    done, asked = send(one, "hello"), send(one, "ask")
    assert rpc(two, "GetTask", id=done["id"])["artifacts"] == done["artifacts"]
    assert [task["id"] for task in rpc(two, "ListTasks")["tasks"]] == [asked["id"], done["id"]]
    rpc(two, "CancelTask", id=asked["id"])
    assert rpc(one, "GetTask", id=asked["id"])["status"]["state"] == "TASK_STATE_CANCELED"

    params = {"message": {"messageId": "m", "role": "user", "parts": [{"text": "hold"}]}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "message/stream", "params": params}
    with one.http.stream("POST", "/a2a", json=body) as reply:
        frames = (json.loads(line[5:])["result"] for line in reply.iter_lines() if line)
        held, _ = next(frames), next(frames)
        assert rpc(two, "tasks/cancel", id=held["id"])["status"]["state"] == "canceled"
        assert next(frames)["status"]["state"] == "canceled"
    server.wait_for_output("cancelled")


def test_contract_dialect_fits_its_schema(lab, shared):
    definitions = json.loads((shared / "contracts/acc/schemas/a2a.methods.json").read_text())

    def check(name, value):
        jsonschema.validate(value, {"$ref": f"#/$defs/{name}", "$defs": definitions["$defs"]})

    node = Node(lab, {"agent": "echo", "bridges": [ECHO]})
    task = send(node, "hello", "/mcp")
    check("Task", task)
    assert node.last_run()["run"]["id"] == task["id"]
    check("ListTasksResult", rpc(node, "a2a.ListTasks", "/mcp"))

    params = {"message": {"parts": [{"text": "hello"}]}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": params}
    frames = node.http.post("/mcp", json=body).text.split("data: ")[1:]
    assert len(frames) == 3
    for frame in frames:
        check("StreamResponse", json.loads(frame)["result"])
    old = node.http.post("/mcp", json={**body, "method": "message/send"})
    assert old.json()["error"]["code"] == -32601
    assert httpx.post(f"{node.url}/a2a", json=body, trust_env=False).status_code == 401
