"""The operator verbs on unmodified agents, and `pillion certs` with OpenSSL's strict checks."""

import json
import ssl
import threading

import httpx
import pytest

from harness.dialects import Say, ToolCall
from harness.lab import ENVIRONMENT, PATIENCE, wait_for
from harness.node import ECHO, Node, pillion
from harness.peers import binary, peer
from harness.provider import Provider, in_turn

# The package's defaults, with which it sends a failed call twice more.
ASK = """
import openai
messages = [{"role": "user", "content": "Hello"}]
print(openai.OpenAI().chat.completions.create(model="gpt", messages=messages).choices[0].message)
"""


def verb(node, name, **params):
    request = {"jsonrpc": "2.0", "id": 1, "method": f"a2a.{name}", "params": params}
    return node.http.post("/mcp", json=request).json()


def runs(lab, data):
    return json.loads(pillion(lab, "ctl", "status", "--json", "--data", data))["inventory"]["nodes"]


@pytest.mark.parametrize("behind", ["serve", "run"])
def test_pause_holds_a_model_call_and_cancel_ends_it_for_good(lab, behind):
    released = threading.Event()
    lab.callback(released.set)
    provider = Provider(lab, lambda _: released.wait(PATIENCE) and Say("too late"))
    script = ("sh", "-c", 'echo ready; until [ -e go ]; do sleep 0.02; done; exec "$0" -c "$1"')
    command = (*script, peer("model-sdks") / "bin/python", ASK)
    if behind == "serve":
        node = Node(lab, {"bridges": provider.bridges()})
        data, url, key = node.data, node.url, node.token
    else:
        data, url, key = lab.dir / "data", provider.url, "key"
        command = (binary("pillion"), "run", "--service", "--data", data, *command)
    env = {**ENVIRONMENT, "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": key}
    agent = lab.start(*command, env=env)
    agent.wait_for_output("ready")

    pillion(lab, "ctl", "pause", "--data", data)
    (lab.dir / "go").touch()
    agent.wait_until(lambda: [run for run in runs(lab, data) if run["held_calls"]], "a held call")
    assert provider.asked == []
    pillion(lab, "ctl", "resume", "--data", data)
    agent.wait_until(lambda: provider.asked, "the model call")
    pillion(lab, "ctl", "cancel", "--data", data)
    assert agent.wait() == 1
    assert "the run was cancelled" in agent.stderr
    assert len(provider.asked) == 1


@pytest.mark.parametrize("headers", [{}, {"x-run-id": "named"}], ids=["inferred", "named"])
@pytest.mark.parametrize("name", ["Cancel", "Drain"])
def test_a_verb_reaches_a_run_between_its_model_calls(lab, headers, name):
    provider = Provider(lab, in_turn(Say("", [ToolCall("add", {"a": 1})]), Say("one")))
    node = Node(lab, {"bridges": provider.bridges()})

    def ask(*messages, headers=headers):
        body = {"model": "gpt", "messages": [{"role": "user", "content": "Add."}, *messages]}
        return node.http.post("/v1/chat/completions", json=body, headers=headers)

    asked = ask().json()["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": "1"}
    done = verb(node, name)["result"]
    if name == "Cancel":
        assert done["subtree_size"] == 1
        assert "the run was cancelled" in ask(asked, result).text
        assert node.last_run()["run"]["status"] == "cancelled"
        assert ask(headers={}).is_success
    else:
        assert done["in_flight"] == 1
        assert node.http.get("/readyz").status_code == 503
        assert "draining" in ask(headers={}).text
        assert ask(asked, result).json()["choices"][0]["message"]["content"] == "one"
        assert node.process.wait() == 0


def test_readiness_follows_and_bad_parameters_change_nothing(lab):
    node = Node(lab, {"bridges": [ECHO]})
    for name, params in [("Drain", {"deadline_ms": "soon"}), ("Cancel", {"run": "misspelt"})]:
        assert verb(node, name, **params)["error"]["code"] == -32602
    steps = [("Pause", {}, 200), ("Resume", {}, 200), ("LameDuck", {}, 503)]
    for name, params, status in [*steps, ("LameDuck", {"ready": True}, 200)]:
        assert set(verb(node, name, **params)) == {"jsonrpc", "id", "result"}
        assert node.http.get("/readyz").status_code == status
    assert verb(node, "Drain", deadline_ms=-1)["result"]["eta_ms"] == 0
    assert node.process.wait() == 0


def test_a_guest_sends_work_and_nothing_else(lab):
    certs = lab.dir / "certs"
    pillion(lab, "certs", "--client", "operator,guest")

    def context(name):
        trust = ssl.create_default_context(cafile=certs / "ca.crt")
        trust.verify_flags |= ssl.VERIFY_X509_STRICT
        trust.load_cert_chain(certs / f"{name}.crt", certs / f"{name}.key")
        return trust

    files = {"cert": "server.crt", "key": "server.key", "client_ca": "ca.crt"}
    tls = {key: str(certs / name) for key, name in files.items()} | {"operators": ["operator"]}
    node = Node(lab, {"agent": "echo", "bridges": [ECHO], "tls": tls}, trust=context("operator"))
    identity = ("--cert", certs / "guest.crt", "--key", certs / "guest.key")
    send = ("ctl", "send", "--url", node.url, "--certs", certs)
    assert pillion(lab, *send, *identity, "hello") == "hello\n"
    theirs = pillion(lab, *send, "--no-wait", "private").strip()
    wait_for(lambda: len(node.get("/v1/runs")["runs"]) == 2, "both runs")

    with httpx.Client(base_url=node.url, verify=context("guest"), trust_env=False) as guest:

        def code(method, **params):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return guest.post("/mcp", json=request).json()["error"]["code"]

        assert code("GetTask", id=theirs) == -32001
        assert code("a2a.Drain") == code("tools/call", name="echo") == -32601
        assert code("resources/read", uri="agent://inventory") < 0
        assert guest.get("/v1/runs").status_code == 403
