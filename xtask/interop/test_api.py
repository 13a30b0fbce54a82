"""What Pillion says of its API, its files and its command, checked by others' validators."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator, Draft202012Validator

from harness.dialects import Say, ToolCall
from harness.events import EVENTS, reported
from harness.knowledge import propose
from harness.lab import wait_for
from harness.node import ECHO, Node, pillion
from harness.peers import PROGRAMS, binary, peer, start_nats
from harness.provider import Provider

ROOT = Path(__file__).parent.parent.parent
KNOWLEDGE = "/v1/observations/knowledge"


def validator(lab, kind, text):
    file = lab.folder("described") / "file"
    file.write_text(text)
    python = peer("openapi-validator") / "bin/python"
    return lab.run(python, PROGRAMS / "describe.py", kind, file, timeout=240)


def closed(schema):
    """`schema`, in which an object may have only the fields that are described."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        branches = schema.get("oneOf", [])
        for branch in branches:
            branch.pop("unevaluatedProperties", None)
        schema["unevaluatedProperties"] = False
    return schema


class Checker:
    """Holds each request and reply of a client against the description."""

    def __init__(self, description):
        self.components = closed(description["components"])
        self.operations = [
            (method.upper(), re.sub(r"\{\w+\}", "[^/]+", path), operation)
            for path, methods in description["paths"].items()
            for method, operation in methods.items()
        ]
        self.unseen = {operation["operationId"] for _, _, operation in self.operations}

    def __call__(self, reply):
        request = reply.request
        [operation] = [
            operation
            for method, path, operation in self.operations
            if method == request.method and re.fullmatch(path, request.url.path)
        ]
        name, responses = operation["operationId"], operation["responses"]
        described = responses.get(str(reply.status_code)) or responses["default"]
        if reply.is_success:
            self.unseen.discard(name)
            assert described is not responses["default"], f"{name} gave {reply.status_code}"
            query = [it for it in operation.get("parameters", []) if it["in"] == "query"]
            required = {it["name"] for it in query if it["required"]}
            assert required <= set(request.url.params) <= {it["name"] for it in query}, name
            if request.content:
                body = operation["requestBody"]["content"]["application/json"]
                self.validate(json.loads(request.content), body["schema"])
        kind = reply.headers.get("content-type", "").partition(";")[0]
        content = described.get("content", {})
        if not kind:
            assert not content, name
        elif schema := content.get(kind, content.get("*/*")).get("schema"):
            if kind != "application/json":
                reply.validate = lambda data: self.validate(data, schema)
            elif name != "getHealth":
                self.validate(json.loads(reply.read()), closed(schema))

    def validate(self, value, schema):
        if isinstance(schema, dict):
            Draft202012Validator({**schema, "components": self.components}).validate(value)


def test_the_description_is_openapi(lab):
    node = Node(lab, {})
    served = node.get("/openapi.json")
    assert served == json.loads(pillion(lab, "schema", "api"))
    validator(lab, "api", json.dumps(served))
    # Two Rust types of one name would be told apart by a number.
    assert not [name for name in served["components"]["schemas"] if name[-1].isdigit()]
    assert node.http.get("/openapi.json", headers={"authorization": ""}).status_code == 401


def test_real_replies_fit_the_description(lab):
    call = ToolCall("shop__lookup_order", {"order_id": "7"})
    provider = Provider(lab, lambda it: Say("Done.") if b"call_1" in it.raw else Say(calls=[call]))
    shop = {"command": str(binary("pillion")), "args": ["sample-mcp"]}
    bridges = [
        ECHO,
        *provider.bridges(),
        {"name": "shop", "type": "mcp_tool", "config": shop},
        {"name": "support", "type": "agent", "config": {"model": "gpt", "tools": ["shop.*"]}},
    ]
    config = {
        "agent": "support",
        "bridges": bridges,
        "nats": start_nats(lab, "newest", "-js", "-sd", lab.dir),
    }
    node = Node(lab, config, env={"PILLION_EMBEDDING_MODEL": "none"})
    node.wait_for_target("shop.lookup_order")
    checker = Checker(node.get("/openapi.json"))
    node.http.event_hooks["response"] = [checker]

    def send(method, path, body=None, headers=None, **query):
        reply = node.http.request(method, path, json=body, headers=headers, params=query)
        assert reply.is_success, reply.text
        return reply.json() if "json" in reply.headers.get("content-type", "") else reply

    for tour in (calls, record, knowledge, durable, access):
        tour(node, send)
    suite = "{agent: support, cases: [{prompt: Hi, checks: [answer_contains: Done]}]}"
    (lab.dir / "suite.yaml").write_text(suite)
    for _ in range(2):
        evaluation = json.loads(node.cli("eval", "suite.yaml", "--json", "--config", node.config))[
            "id"
        ]
    assert node.get(f"/v1/evaluations/{evaluation}")["previous"]
    send("POST", "/v1/journal/prune", {"older_than": "1d", "dry_run": True})
    send("POST", "/v1/journal/erase", {"project": "default", "run": "run-1"})
    for path in ("/v1/runs/none", "/v1/evidence/none", f"{EVENTS}/none", "/v1/models/none"):
        assert node.http.get(path).status_code == 404

    ours = {it["operationId"] for _, _, it in checker.operations if "externalDocs" not in it}
    assert checker.unseen & ours == set()


def calls(node, send):
    for path in ("/", "/console/app.js", "/healthz", "/readyz", "/metrics", "/openapi.json"):
        send("GET", path)
    for path in ("/v1/targets", "/v1/models", "/.well-known/agent-card.json"):
        send("GET", path)
    send("POST", "/v1/agents/echo/invoke")
    node.invoke("echo", {"text": "Hi"}, {"x-run-id": "echoed"})
    reply = send("POST", "/v1/agents/support/stream", {"text": "Hi"})
    for frame in re.findall("^data: (.*)", reply.text, re.MULTILINE):
        reply.validate(json.loads(frame))
    with node.http.stream("GET", "/v1/events/order.*") as events:
        send("POST", "/v1/events/order.paid", {"order": 7})
        data = next(line for line in events.iter_lines() if line.startswith("data:"))
        events.validate(json.loads(data[5:]))


def record(node, send):
    ids = {"x-aibeat-run-id": "run-1", "x-aibeat-case-id": "case-1"}
    task = {"schema_version": "target-invocation-v1", "run_id": "run-1", "case_id": "case-1"}
    send("POST", "/v1/agent/invocations", {**task, "input": {"text": "Order 7?"}}, ids)
    said = {"type": "message", "data": {"role": "assistant", "text": "Hi", "attributes": {}}}
    for form, items in {"events": [said], "codex": [], "langgraph": []}.items():
        send("POST", f"/v1/evidence/echoed/{form}", {"items": items})
    event = reported("other", tool="f")
    send("POST", EVENTS, {"events": [event]})
    for path in ("/v1/evidence/run-1", "/v1/runs/run-1", "/v1/cases/run-1", EVENTS):
        send("GET", path)
    send("GET", f"{EVENTS}/{event['event_id']}")
    send("GET", "/v1/runs", q="order", status="completed")
    send("GET", "/v1/observations/runs/state", project="default", run="run-1")
    send("GET", "/v1/observations/runs/compare", project="default", run1="run-1", run2="other")
    send("POST", "/v1/agent/runs/run-1/extract", {"source_id": "test"}, project="default")


def knowledge(node, send):
    propose(node, {name: f"A refund needs a receipt, says {name}." for name in "abcd"})
    assert send("POST", "/v1/observations/hints", {"project": "default", "query": "refund receipt"})
    send("GET", f"{KNOWLEDGE}/embeddings/missing", model="m")
    send("PUT", f"{KNOWLEDGE}/embeddings", {"model": "m", "items": {"a": [1, 0], "b": [1, 0.1]}})
    send("GET", f"{KNOWLEDGE}/embeddings/neighbors", id="a", model="m")
    verdict = {"project": "default", "actor": {"id": "test"}, "reason": "It is so."}
    for verb, more in {
        "confirm": {"knowledge_id": "a"},
        "promote": {"knowledge_id": "a", "scope_kind": "organization"},
        "challenge": {"knowledge_id": "b"},
        "invalidate": {"knowledge_id": "c"},
        "relations/dismiss": {"knowledge_id": "a", "target_id": "d"},
    }.items():
        send("POST", f"{KNOWLEDGE}/{verb}", verdict | more)
    times = {"from": "2000-01-01T00:00:00Z", "to": "2100-01-01T00:00:00Z"}
    one = {"knowledge_id": "a"}
    views = {"": {}, "/topics": {}, "/search": {"q": "refund"}, "/diff": times}
    for view, query in (views | {"/resolve": one, "/chain": one}).items():
        send("GET", KNOWLEDGE + view, project="default", **query)
    propose(node, {"d": "The same id, with another text."})
    queue = "/v1/workspace/supervisor/queue"
    cases = wait_for(lambda: send("GET", queue)["cases"], "a case in the queue")
    send("POST", f"{queue}/decide", {"case_key": cases[0]["case_key"], "decision": "accepted"})
    send("POST", f"{KNOWLEDGE}/rebuild")


def durable(_, send):
    for _ in range(2):
        send("POST", "/v1/events/job.due", {}, durable="true")
        group = {"pattern": "job.*", "attempts": 1, "wait": 30, "from": "first"}
        [delivery] = send("POST", "/v1/groups/jobs/pull", **group)["deliveries"]
        send("POST", "/v1/acks", {"receipt": delivery["receipt"], "error": "no"})
    first, second = send("GET", "/v1/dead-letters")["letters"]
    send("POST", f"/v1/dead-letters/{first['id']}/retry")
    send("DELETE", f"/v1/dead-letters/{second['id']}")
    send("GET", "/v1/groups")
    send("DELETE", "/v1/groups/jobs")


def access(_, send):
    token = send("POST", "/v1/tokens", {"subject": "ci", "role": "reader", "projects": ["*"]})
    send("DELETE", f"/v1/tokens/{token['id']}")
    for path in ("/v1/tokens", "/v1/console/session", "/v1/console/node"):
        send("GET", path)
    session = send("POST", "/v1/console/session", send("POST", "/v1/console/codes"))
    send("DELETE", "/v1/console/session", headers={"authorization": f"Bearer {session['token']}"})


@pytest.fixture
def schemas(lab):
    schemas = {kind: json.loads(pillion(lab, "schema", kind)) for kind in ("config", "suite")}
    for schema in schemas.values():
        Draft7Validator.check_schema(schema)
    return {kind: Draft7Validator(schema) for kind, schema in schemas.items()}


def test_the_examples_fit_their_schemas(lab, schemas):
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    block = re.compile(r"^```yaml\n(.*?)^```", re.MULTILINE | re.DOTALL)
    texts = [text for page in pages for text in block.findall(page.read_text())]
    texts += [file.read_text() for file in ROOT.glob("examples/**/*.yaml")]
    checked = dict.fromkeys(schemas, 0)
    for example in json.loads(validator(lab, "yaml", "\n---\n".join(texts))):
        # The rest are peers, the contract's own config, and manifests for other programs.
        if isinstance(example, list):
            example = {"bridges": example}
        elif {"registry", "model", "apiVersion", "services", "jobs"} & example.keys():
            continue
        kind = "suite" if {"cases", "state"} & example.keys() else "config"
        schemas[kind].validate({"cases": "cases.csv", **example} if kind == "suite" else example)
        checked[kind] += 1
    assert min(checked.values()) >= 4


def bridge(kind, **config):
    return {"bridges": [{"name": "b", "type": kind, "config": config}]}


def check(**check):
    return {"cases": [{"prompt": 7, "checks": [check]}]}


def test_the_schemas_take_every_form_and_refuse_slips(schemas):
    for config in (
        {"nats": "nats://a", "bridges": None, "target": None, "retention": "30d"},
        {"nats": ["nats://a"], "version": "openagentio.bridge/v1"},
        {"bridges": [{"name": "b", "type": "echo", "config": None, "mappings": {"tool": 1}}]},
        bridge("command", command="a", timeout="${WAIT}", supervision={"max_restarts": 1}),
        bridge("a2a_peer", url="http://a", dialect=1.0),
    ):
        schemas["config"].validate(config)
    for config in (
        {"brigdes": []},
        {"nats": {"server": "a"}},
        {"target": {"evidence": "L3"}},
        {"bridges": [{"name": "b", "type": "agent"}]},
        bridge("mcp"),
        bridge("mcp_tool", comand="a"),
        bridge("openai_chat", model="m"),
        bridge("command", command="a", timeout=0),
    ):
        assert not schemas["config"].is_valid(config), config
    schemas["suite"].validate(check(tool_order=["a", {"name": "b"}]))
    schemas["suite"].validate({**check(max_tokens=5), "judge": {"base_url": "http://a"}})
    for suite in ({}, check(), check(tool_caled="a"), check(max_tokens="many"), {"cases": []}):
        assert not schemas["suite"].is_valid(suite), suite


def test_bash_completes_commands_and_flags(lab):
    script = """
        source <("$0" completions bash)
        COMP_WORDS=(pillion ru) COMP_CWORD=1; _pillion pillion ru pillion; echo "${COMPREPLY[@]}"
        COMP_WORDS=(pillion serve --li) COMP_CWORD=2; _pillion pillion --li serve; echo "$COMPREPLY"
    """
    assert lab.run("bash", "-c", script, binary("pillion")) == "run runs\n--listen\n"
