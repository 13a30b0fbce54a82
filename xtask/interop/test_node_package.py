"""The npm tarball in a fresh project: its client, its types, its command and its examples."""

import json
import re
import shutil
import signal

import httpx
import psutil
import pytest

from harness import npm
from harness.dialects import Say, ToolCall
from harness.isolation import loopback_only
from harness.knowledge import propose
from harness.lab import PATIENCE, wait_for
from harness.node import ECHO, Node
from harness.peers import peer
from harness.provider import KEY, Provider, in_turn

# The first test packs the tarball.
pytestmark = pytest.mark.timeout(600)

MANUAL = (npm.ROOT / "docs/typescript.md").read_text()
CALLS, HINTS, TARGET = re.findall(r"^```js\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL)
CODEX = (npm.ROOT / "examples/typescript/codex.mjs").read_text()


@pytest.fixture
def env(lab):
    return npm.project(lab, PILLION_LISTEN="127.0.0.1:0")


def script(lab, text, name="script.mjs"):
    (lab.dir / name).write_text(text)
    return name


def evaluate(lab, target):
    """The answer and the evidence of one task, from a script that prints its Target's URL."""
    url = target.wait_until(lambda: re.search(r"on (\S+)\n", target.stdout), "its URL")[1]
    token = (lab.dir / ".pillion/admin.token").read_text().strip()
    headers = {"authorization": f"Bearer {token}"}
    headers |= {"x-aibeat-run-id": "run-1", "x-aibeat-case-id": "case-1"}
    task = {"schema_version": "target-invocation-v1", "run_id": "run-1", "case_id": "case-1"}
    task["input"] = {"text": "Where is order 7?"}
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=PATIENCE) as http:
        reply = http.post("/v1/agent/invocations", json=task).json()
        assert "evidence_ref" in reply, (reply, http.get("/v1/runs/run-1").json()["steps"][0])
        return reply["final_response"], http.get(reply["evidence_ref"]).json()["events"]


@pytest.mark.parametrize("version", ["system", "26"])
def test_the_client(lab, env, version):
    node = "node" if version == "system" else peer("node-26") / "bin/node"
    tests = shutil.copytree(npm.ROOT / "bindings/node/test", lab.dir / "tests")
    tests = lab.start(node, "--test", "--test-timeout=240000", *tests.glob("*.test.js"), env=env)
    assert tests.wait(500) == 0, tests.stdout


def test_the_types_take_the_examples_and_refuse_slips(lab, env):
    slips = """
        import { connect, serveTarget, type Schemas } from "pillion";
        const node = await connect();
        const run: Schemas["RunDetail"] = await node.readRun();
        const text: string = (await node.invoke<{ text: string }>("echo", run.run.id)).text;
        // @ts-expect-error
        run.run.status === "done";
        // @ts-expect-error
        await node.hints(text, { limit: "many" });
        // @ts-expect-error
        await serveTarget((_, observe) => (observe.message(text, "robot"), text));
        // @ts-expect-error
        await serveTarget((_, observe) => (observe.event({ type: "message", data: {} }), text));
    """
    texts = (slips, CALLS, HINTS, TARGET)
    files = [script(lab, text, f"{at}.ts") for at, text in enumerate(texts)]
    modules = peer("js-linters") / "node_modules"
    options = ("--noEmit", "--strict", "--checkJs", "--module", "nodenext", "--types", "node")
    tsc = (modules / ".bin/tsc", *options, "--typeRoots", modules / "@types")
    lab.run(*tsc, *files, script(lab, CODEX), env=env)


def test_the_manuals_client(lab, env):
    node = Node(lab, {"bridges": [ECHO]}, env={"PILLION_EMBEDDING_MODEL": "none"})
    propose(node, {"k": "To refund an order, ask for its receipt."})
    env["PILLION_DATA"] = str(node.data)
    said = lab.run("node", script(lab, CALLS), env=env)
    assert said.endswith("agent.response.final { text: 'Hello' }\n{ order: 7 }\n")
    assert "ask for its receipt" in lab.run("node", script(lab, HINTS), env=env)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_the_manuals_target_takes_its_node_with_it(lab, env, ending):
    target = lab.start("node", script(lab, TARGET), env=env)
    answer, events = evaluate(lab, target)
    assert answer == "Order 7 is shipped."
    assert {"tool.call", "tool.result"} <= {event["type"] for event in events}
    [node] = target.descendants()
    assert target.stop(ending) == (0 if ending == signal.SIGTERM else -ending)

    def has_ended():
        try:
            return node.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(has_ended, "the node's end")
    assert not (lab.dir / ".pillion/node.json").exists()
    run = json.loads(lab.run("pillion", "runs", "show", "last", "--json", env=env))
    assert run["run"]["status"] == "completed"


def test_a_program_whose_node_dies_fails(lab, env):
    target = lab.start("node", script(lab, TARGET), env=env)
    target.wait_for_output("serving on")
    target.descendants()[0].kill()
    assert target.wait() == 1
    assert "the node ended with SIGKILL" in target.stderr


def test_the_demo(lab, env):
    demo = lab.start("pillion", "demo", env=env)
    demo.wait_for_output("Serving until Ctrl-C")
    assert "#/sign-in" in demo.stdout
    assert demo.stop(signal.SIGINT) == 0


def test_run_records_an_agent_and_gives_its_exit_code(lab, env):
    env["OPENAI_BASE_URL"] = Provider(lab, in_turn(Say("Hello."))).url + "/v1"
    agent = """
        const body = JSON.stringify({ model: "m", messages: [{ role: "user", content: "Hi" }] });
        const url = `${process.env.OPENAI_BASE_URL}/chat/completions`;
        await (await fetch(url, { method: "POST", body })).text();
        process.exit(7);
    """
    npx = ("npx", "--offline", "--no", "pillion")
    assert lab.start(*npx, "run", "--", "node", script(lab, agent), env=env).wait() == 7
    run = json.loads(lab.run("pillion", "runs", "show", "last", "--json", env=env))
    assert [step["kind"] for step in run["steps"]] == ["agent", "model"]


def test_the_command_passes_on_signals(lab, env):
    run = lab.start("pillion", "run", "--", "sh", "-c", "echo up; exec sleep 600", env=env)
    run.wait_for_output("up")
    assert run.stop(signal.SIGINT) == -signal.SIGINT


@pytest.mark.opt_in
def test_the_real_codex_app_server_as_a_target(lab, env):
    env["PATH"] += f":{peer('coding-agents') / 'node_modules/.bin'}"
    home = lab.folder("codex")
    call = ToolCall("exec_command", {"cmd": "echo shipped"})
    with loopback_only():
        model = Provider(lab, lambda it: Say("Done.") if b"call_1" in it.raw else Say(calls=[call]))
        settings = 'model = "scripted"\nmodel_provider = "own"\n[model_providers.own]\n'
        settings += f'name = "Own"\nenv_key = "OWN"\nbase_url = "{model.url}/v1"\n'
        (home / "config.toml").write_text(settings)
        env |= {"CODEX_HOME": str(home), "OWN": KEY}
        answer, events = evaluate(lab, lab.start("node", script(lab, CODEX), env=env))
    assert answer == "Done."
    [command] = [event["data"] for event in events if event["type"] == "command.result"]
    # A login shell may say more first.
    assert (command["exit_code"], command["output"].split()[-1]) == (0, "shipped")
