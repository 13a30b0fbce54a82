"""A managed agent as a control plane sees it, and its documents against the published schemas."""

import json
import re
import signal
import ssl
import textwrap
import threading
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import trustme
from jsonschema import Draft202012Validator

from harness.dialects import INPUT_TOKENS, OUTPUT_TOKENS, Say, ToolCall
from harness.lab import ENVIRONMENT, PATIENCE, free_port, wait_for
from harness.mcp import start_everything
from harness.peers import binary, peer
from harness.provider import Provider, Raw

PILLION = binary("pillion")
ANSWER = "Order 7 has shipped."
VERBS = ["a2a.Drain", "a2a.LameDuck", "a2a.Pause", "a2a.Resume", "a2a.Cancel"]

# The gateway renames only the method, so this is A2A 0.3's spelling.
WORK = {
    "message": {
        "kind": "message",
        "messageId": "m-1",
        "role": "user",
        "parts": [{"kind": "text", "text": "Where is order 7?"}],
    }
}
POLLED = {**WORK, "configuration": {"returnImmediately": True}}


class Pod:
    """`pillion` with the arguments and variables that agentctl gives it, and agentctl's client.

    Its certificate does not name the address that it is called at. The model answers only while
    `answering` is set.
    """

    def __init__(self, lab, *options, mode="reactive", env=None, reply=None):
        self.answering = threading.Event()
        self.answering.set()
        lab.callback(self.answering.set)
        self.model = Provider(lab, lambda _: self.answering.wait() and (reply or Say(ANSWER)))

        self.ca, folder = trustme.CA(), lab.folder("tls")
        leaf = self.ca.issue_cert("support.agents.svc")
        self.ca.cert_pem.write_to_path(folder / "ca.crt")
        leaf.cert_chain_pems[0].write_to_path(folder / "tls.crt")
        leaf.private_key_pem.write_to_path(folder / "tls.key")
        port, metrics = free_port(), free_port()
        self.url, self.probes = f"https://127.0.0.1:{port}/mcp", f"http://127.0.0.1:{metrics}"
        self.command = [
            *(PILLION, "--mode", mode, "--model", "scripted", *options),
            *("--serve-mcp", f"https://127.0.0.1:{port}"),
            *("--serve-cert", folder / "tls.crt", "--serve-key", folder / "tls.key"),
            *("--serve-client-ca", folder / "ca.crt", "--tls-ca", folder / "ca.crt"),
        ]
        self.env = ENVIRONMENT | {
            "AGENT_POD_NAME": "support-1",
            "AGENT_POD_UID": "5d0c3a5e-0f0b-4a53-8a0e-6f1d2c3b4a59",
            "AGENT_POD_NAMESPACE": "agents",
            "AGENT_NODE_NAME": "node-a",
            "AGENT_METRICS_ADDR": f"127.0.0.1:{metrics}",
            "INTELLIGENCE": self.model.url,
            "INTELLIGENCE_TOKEN": "key-of-the-model",
            **(env or {}),
        }
        self.lab = lab
        self.http = self.client(self.ca)

    def client(self, issuer):
        tls = ssl.create_default_context()
        tls.check_hostname = False
        self.ca.configure_trust(tls)
        if issuer:
            issuer.issue_cert("agentctl.system.svc", common_name="agentctl").configure_cert(tls)
        client = httpx.Client(verify=tls, timeout=PATIENCE, trust_env=False)
        client.headers = {"content-type": "application/json"}
        return self.lab.enter_context(client)

    def start(self):
        self.process = self.lab.start(*self.command, env=self.env)

        def ready():
            with suppress(httpx.TransportError):
                return self.probe("/readyz").status_code == 200

        self.process.wait_until(ready, "readiness")
        return self

    def probe(self, path):
        return self.http.get(self.probes + path)

    def post(self, method, params, headers=None):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.http.post(self.url, content=json.dumps(body), headers=headers)

    def call(self, method, params=None, headers=None):
        reply = self.post(method, params or {}, headers).json()
        assert "error" not in reply
        assert reply["id"] == 1
        return reply["result"]

    def read(self, uri):
        return json.loads(self.call("resources/read", {"uri": uri})["contents"][0]["text"])

    def stream(self, method, params):
        reply = self.post(method, params)
        assert reply.headers["content-type"].startswith("text/event-stream")
        frames = [json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:")]
        assert {frame["id"] for frame in frames} == {1}
        return [frame["result"] for frame in frames]

    def busy(self):
        """A task that waits for the model."""
        self.answering.clear()
        calls = len(self.model.asked)
        task = self.call("SendMessage", POLLED)["task"]
        wait_for(lambda: len(self.model.asked) > calls, "the model call")
        return task


@pytest.fixture
def pod(lab):
    return Pod(lab).start()


@pytest.fixture(scope="session")
def contract(shared):
    folder = shared / "contracts/acc/schemas"
    return {path.name: json.loads(path.read_text()) for path in folder.glob("*.json")}


def validate(schema, document, definition=None):
    if definition:
        schema = {"$defs": schema["$defs"], "$ref": f"#/$defs/{definition}"}
    Draft202012Validator(schema).validate(document)


def test_the_five_verbs_work_as_agentctl_writes_them(pod):
    trace = {"traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"}

    def send(verb):
        body = '{"jsonrpc":"2.0","id":1,"method":"VERB","params":{}}'.replace("VERB", verb)
        reply = pod.http.post(pod.url, content=body, headers=trace).json()
        assert "error" not in reply
        return reply["result"]

    task = pod.busy()
    assert send("a2a.Pause")["paused"] is True
    assert "\nagent_paused 1\n" in pod.probe("/metrics").text
    assert send("a2a.Resume")["paused"] is False
    assert send("a2a.LameDuck")["ready"] is False
    assert pod.probe("/readyz").status_code == 503
    assert send("a2a.Cancel")["cancelling"] is True

    def state():
        return pod.call("GetTask", {"id": task["id"]})["status"]["state"]

    wait_for(lambda: state() == "TASK_STATE_CANCELED", "the task to be cancelled")
    assert send("a2a.Drain")["draining"] is True
    assert pod.process.wait() == 0


def test_the_card_work_and_streams_work_as_agentctl_writes_them(pod):
    card = pod.read("agent://capabilities")
    assert card["agent_version"]
    assert card["surfaces"]["a2a"]["streaming"] is True

    who = {"x-auth-subject": "u-7", "x-auth-email": "u7@example.com", "x-auth-groups": "a,b"}
    task = pod.call("SendMessage", WORK, who)["task"]
    assert task["status"]["state"] == "TASK_STATE_COMPLETED"
    assert task["artifacts"][0]["parts"][0]["text"] == ANSWER
    assert pod.call("GetTask", {"id": task["id"]})["artifacts"] == task["artifacts"]
    [asked] = pod.model.asked
    assert asked.path == "/v1/chat/completions"
    assert asked.headers["authorization"] == "Bearer key-of-the-model"
    assert "Where is order 7?" in asked.body["messages"][-1]["content"]

    first, artifact, last = pod.stream("SendStreamingMessage", WORK)
    assert first["statusUpdate"]["status"]["state"] == "TASK_STATE_WORKING"
    assert artifact["artifactUpdate"]["artifact"]["parts"] == [{"text": ANSWER}]
    assert last["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"

    cancelled = pod.call("CancelTask", {"id": pod.busy()["id"]})
    assert cancelled["status"]["state"] == "TASK_STATE_CANCELED"


def test_the_listener_refuses_what_it_should_and_keeps_serving(pod):
    for issuer in (None, trustme.CA()):
        with suppress(httpx.TransportError):
            assert pod.client(issuer).post(pod.url, content="{}").status_code == 401
    assert pod.post("a2a.Pause", {}, {"origin": "https://example.com"}).status_code == 403
    assert pod.http.get(pod.url).status_code == 405
    broken = pod.http.post(pod.url, content='{"jsonrpc":')
    assert (broken.status_code, broken.json()["error"]["code"]) == (400, -32700)
    notification = '{"jsonrpc":"2.0","method":"notifications/initialized"}'
    assert pod.http.post(pod.url, content=notification).status_code == 202
    assert pod.read("agent://inventory")["paused"] is False


def test_a_bare_subscriber_hears_of_a_change(pod):
    params = {"notifications": {"resourceSubscriptions": ["agent://inventory"]}}
    body = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen", "params": params}
    )
    with pod.http.stream("POST", pod.url, content=body) as reply:
        frames = (json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:"))
        assert next(frames)["method"] == "notifications/subscriptions/acknowledged"
        pod.call("a2a.LameDuck")
        assert next(frames)["params"]["uri"] == "agent://inventory"
    assert pod.read("agent://inventory")["ready"] is False


def test_a_drain_keeps_to_its_deadline(lab):
    pod = Pod(lab, "--drain-timeout", "1h").start()
    pod.busy()
    assert pod.call("a2a.Drain", {"deadline_ms": 500})["eta_ms"] <= 500
    assert pod.process.wait() == 0


def test_promtool_accepts_the_metrics(lab):
    pod = Pod(lab, "--budget-tokens-lifetime", 1000).start()
    pod.call("SendMessage", WORK)
    metrics = pod.probe("/metrics").text
    assert f'agent_tokens_total{{type="in"}} {INPUT_TOKENS}\n' in metrics
    (lab.dir / "metrics").write_text(metrics)
    lab.run("sh", "-c", '"$0" check metrics < metrics', peer("promtool") / "usr/bin/promtool")


def test_with_subscriptions_promtool_objects_only_to_a_name_that_the_contract_fixes(lab):
    pod = Pod(lab, "--subscribe", "desk://inbox").start()
    (lab.dir / "metrics").write_text(pod.probe("/metrics").text)
    promtool = peer("promtool") / "usr/bin/promtool"
    [objection] = lab.run("sh", "-c", '! "$0" check metrics < metrics 2>&1', promtool).splitlines()
    assert objection == "agent_reaction_lag_ms metric names should not contain abbreviated units"


def test_a_tool_call_outlasts_the_renewal_of_its_session(lab):
    def script(asked):
        last = asked.body["messages"][-1]
        slow = ToolCall("all__trigger-long-running-operation", {"duration": 3, "steps": 1})
        return Say(last["content"]) if last["role"] == "tool" else Say(calls=[slow])

    port, config = free_port(), lab.dir / "agent.json"
    start_everything(lab, port)
    config.write_text("{}")
    options = ("--instruction", "Go.", "--mcp", f"all=http://127.0.0.1:{port}/mcp")
    env = ENVIRONMENT | {"INTELLIGENCE": Provider(lab, script).url, "AGENT_CONFIG": str(config)}
    agent = lab.start(PILLION, *options, env=env)
    agent.wait_until(lambda: '"tool.call"' in agent.stderr, "the tool call")
    config.write_text(json.dumps({"limits": {"deadline_secs": 500}}))
    agent.send(signal.SIGHUP)
    assert agent.wait() == 0
    assert "operation completed" in agent.stdout


def test_the_manifest_fits_the_published_schema(lab, contract):
    pod = Pod(lab, "--shard", "auto/3").start()
    bare = json.loads(lab.run(PILLION, "--capabilities"))
    peers = ("--a2a-peer", f"worker={pod.model.url}", "--mcp", f"desk={pod.model.url}/mcp")
    full = json.loads(lab.run(*pod.command, *peers, "--capabilities", env=pod.env))
    for manifest in (bare, full, pod.read("agent://capabilities")):
        validate(contract["manifest.schema.json"], manifest)
    profile = contract["management-profile.json"]
    assert full["surfaces"]["operator_tools"] == profile["operator_tools"]["order_frozen"] == VERBS
    assert full["surfaces"]["metrics_schema"] == contract["metrics.registry.json"]["metrics_schema"]


@pytest.mark.parametrize(
    ("reply", "code"), [(Say(ANSWER), "EXIT_OK"), (Raw.json(401, {}), "EXIT_INTELLIGENCE")]
)
def test_the_report_and_the_log_fit_the_published_schema(lab, contract, reply, code):
    pod = Pod(lab, "--instruction", "Go.", "--report-file", "report", mode="once", reply=reply)
    process = lab.start(*pod.command, env=pod.env)
    codes = {row["name"]: row["code"] for row in contract["exit-codes.table.json"]["codes"]}
    assert process.wait() == codes[code]
    report = json.loads((lab.dir / "report").read_text())
    validate(contract["report.schema.json"], report)
    assert report["exit_code"] == codes[code]
    assert report["usage"]["tokens_out"] == (OUTPUT_TOKENS if code == "EXIT_OK" else 0)
    lines = [json.loads(line) for line in process.stderr.splitlines()]
    for line in lines:
        validate(contract["report.schema.json"], line, "event_line")
    assert {"proc.start", "proc.exit"} <= {line["event"] for line in lines}


def test_events_tasks_and_verbs_fit_the_published_schemas(pod, contract):
    a2a = contract["a2a.methods.json"]
    task = pod.call("SendMessage", WORK)["task"]
    frames = pod.stream("SendStreamingMessage", WORK)
    for frame in frames + pod.stream("SubscribeToTask", {"id": task["id"]}):
        validate(a2a, frame, "StreamResponse")
    for each in (task, pod.call("GetTask", {"id": task["id"]}), pod.busy()):
        validate(a2a, each, "Task")
    validate(a2a, pod.call("ListTasks"), "ListTasksResult")
    for entry in a2a["$defs"]["MethodEntry"]["x-entries"]:
        if entry["served_by"] == "gateway":
            assert pod.post(entry["reference_method"], {}).json()["error"]["code"] == -32601

    events = pod.read("agent://events")
    validate(contract["events.schema.json"], events)
    assert "intel.result" in {line["event"] for line in events["events"]}

    tools = contract["management-profile.json"]["operator_tools"]["tools"]
    for verb in VERBS[1:] + VERBS[:1]:
        fields = {key: {"type": kind.split()[0]} for key, kind in tools[verb]["result"].items()}
        validate({"properties": fields, "required": list(fields)}, pod.call(verb))


def test_the_metrics_are_those_of_the_published_registry(lab, contract):
    pod = Pod(lab, "--budget-tokens-lifetime", 1000).start()
    pod.call("SendMessage", WORK)
    text, registry = pod.probe("/metrics").text, contract["metrics.registry.json"]
    known = {metric["name"]: metric for metric in registry["metrics"]}
    types = dict(re.findall(r"^# TYPE (agent_\w+) (\w+)$", text, re.MULTILINE))
    assert types == {name: known[name]["type"] for name in types}
    stable = {name for name, metric in known.items() if metric["status"] == "stable"}
    # Two exist only under cgroup v2, and the third only with subscriptions.
    optional = ("memory_max_bytes", "memory_current_bytes", "reaction_lag_ms")
    assert stable - set(types) <= {f"agent_{name}" for name in optional}
    for name, labels in re.findall(r"^(agent_\w+)(\S*) ", text, re.MULTILINE):
        found = dict(re.findall(r'(\w+)="([^"]*)"', labels))
        domains = {label["key"]: label["domain"] for label in known[name]["labels"]}
        assert found.keys() == domains.keys()
        for key, value in found.items():
            assert value in registry["closed_label_domains"].get(domains[key], [value])


def test_the_config_schema_agrees_with_the_published_one(lab, contract):
    ours, theirs = json.loads(lab.run(PILLION, "--config-schema")), contract["config.schema.json"]
    Draft202012Validator.check_schema(ours)
    assert ours["properties"].keys() == theirs["properties"].keys()
    url = Provider(lab, lambda _: Say(ANSWER)).url
    server = {"name": "desk-1", "endpoint": url}
    headers = {"Authorization": "Bearer {{secret:KEY}}"}
    whole = {
        "config_version": "1.0",
        "intelligence": url,
        "intelligence_headers": headers,
        "model": "scripted",
        "model_swap": "finish-on-old",
        "max_tokens": 1,
        "limits": {"max_steps": 1, "max_depth": 0, "deadline_secs": 0},
        "log_level": "warn",
        "mcp_servers": [{**server, "headers": headers, "tags": {"*": ["egress"]}}],
        "a2a_peers": [{"name": "worker", "endpoint": url, "headers": headers}],
        "subscribe": ["desk://inbox"],
    }
    wrong = [
        {"colour": 1},
        {"max_tokens": 0},
        {"limits": {"max_steps": 0}},
        {"limits": {"colour": 1}},
        {"log_level": "loud"},
        {"model_swap": "never"},
        {"mcp_servers": [{"name": "desk"}]},
        {"mcp_servers": [{**server, "name": "a desk"}]},
        {"mcp_servers": [{**server, "command": "sh"}]},
        {"mcp_servers": [{**server, "tags": {"*": ["spicy"]}}]},
        {"a2a_peers": [{"endpoint": url}]},
    ]
    env = ENVIRONMENT | {"KEY": "key-of-the-desk", "INTELLIGENCE": url}
    for config in [{}, whole, *wrong]:
        (lab.dir / "agent.json").write_text(json.dumps(config))
        options = ("--mode", "reactive", "--instruction", "Go.", "--config", "agent.json")
        code = lab.start(PILLION, *options, "--validate-config", env=env).wait()
        verdicts = [Draft202012Validator(schema).is_valid(config) for schema in (theirs, ours)]
        assert [*verdicts, code == 0] == [config not in wrong] * 3, config


def test_the_example_sidecar_starts_with_its_own_config(lab):
    example = (Path(__file__).parents[2] / "examples/deploy/sidecar.yaml").read_text()
    config = textwrap.dedent(example.split("pillion.yaml: |\n")[1].split("---")[0])
    service = Provider(lab, lambda _: Raw.json(200, {"text": ANSWER}))
    (lab.dir / "pillion.yaml").write_text(config.replace("http://127.0.0.1:8000", service.url))
    pod = Pod(lab, env={"PILLION_CONFIG": "pillion.yaml", "INTELLIGENCE": ""}).start()
    assert pod.call("SendMessage", WORK)["task"]["artifacts"][0]["parts"][0]["text"] == ANSWER
    assert pod.process.stop(signal.SIGTERM) == 0
