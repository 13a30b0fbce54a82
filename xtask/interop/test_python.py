"""The Python wheel in a fresh virtual environment: its API, its command and its examples."""

import json
import signal
from textwrap import dedent

import httpx
import pytest

from harness import wheel
from harness.dialects import Say
from harness.lab import PATIENCE, free_port
from harness.peers import PROGRAMS, start_nats
from harness.provider import KEY, Provider, in_turn

# The first test builds the wheel.
pytestmark = pytest.mark.timeout(1200)


def pillion(lab, *words):
    return lab.start(wheel.program("pillion"), *words, env=wheel.variables())


def python(lab, script, *words):
    command = (wheel.program("python"), "-X", "dev", "-c", dedent(script), *words)
    return lab.start(*command, env=wheel.variables())


def output(process):
    assert process.wait() == 0
    return process.stdout


def test_the_api(lab):
    env = wheel.variables("langgraph", "harness", NATS_URL=start_nats(lab))
    options = ("-q", "--tb=short", "--timeout=120", "-p", "no:cacheprovider")
    tests = (wheel.program("python"), "-m", "pytest", *options, wheel.PACKAGE / "tests")
    tests = lab.start(*tests, env=env)
    assert tests.wait(600) == 0, tests.stdout


def test_the_command_loads_none_of_the_api(lab):
    script = """
        import sys, pillion.__main__
        assert "asyncio" not in sys.modules
        assert "Node" in dir(pillion) and not hasattr(pillion, "Nothing")
        from pillion import *
        assert Bus is pillion.Bus
    """
    process = python(lab, script)
    assert process.wait() == 0, process.stderr


def test_the_stubs_match_the_module(lab):
    assert list(wheel.environment().glob("lib/*/site-packages/pillion/py.typed"))
    (lab.dir / "allowed").write_text("pillion._native.__all__\n")
    stubtest = ("-m", "mypy.stubtest", "--allowlist=allowed", "pillion._native")
    lab.run(wheel.program("python"), *stubtest, env=wheel.variables("harness"), timeout=300)


@pytest.mark.parametrize("words", [["pillion"], ["python", "-m", "pillion"]])
def test_the_demo_starts_its_sample_server(lab, words):
    demo = lab.start(wheel.program(words[0]), *words[1:], "demo", env=wheel.variables())
    demo.wait_for_output("Serving until Ctrl-C")
    assert "With it: 2 tool calls, 0 failed" in demo.stdout
    assert demo.stop(signal.SIGINT) == 0
    assert "Traceback" not in demo.stderr


def test_run_records_model_calls_and_wraps_mcp_servers(lab):
    provider = Provider(lab, in_turn(Say("Hello.")))
    shop = {"command": "pillion", "args": ["sample-mcp"]}
    (lab.dir / "mcp.json").write_text(json.dumps({"mcpServers": {"shop": shop}}))
    agent = """
        import asyncio, json, os, sys, urllib.request, pillion
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        headers = {"content-type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(url, body.encode(), headers)).read()

        async def main():
            shop = json.load(open(sys.argv[1]))["mcpServers"]["shop"]
            bridge = {"name": "shop", "type": "mcp_tool", "config": shop}
            async with pillion.Node({"bridges": [bridge]}) as node:
                await node.bus.invoke("shop.echo", {"text": "hi"})

        asyncio.run(main())
        sys.exit(7)
    """
    command = ("run", "--mcp", "mcp.json", "--", "python", "-c", dedent(agent), "mcp.json")
    env = wheel.variables(OPENAI_BASE_URL=f"{provider.url}/v1")
    assert lab.start(wheel.program("pillion"), *command, env=env).wait() == 7
    run = json.loads(output(pillion(lab, "runs", "show", "last", "--json")))
    assert [step["kind"] for step in run["steps"]] == ["agent", "model", "tool"]
    assert run["steps"][2]["name"] == "shop.echo"


def test_the_command_passes_on_signals_and_bytes(lab):
    script = 'grep SigIgn /proc/self/status; printf %s "$0" | od -An -tx1; echo up; exec sleep 600'
    run = pillion(lab, "run", "--", "sh", "-c", script, "\udcff")
    run.wait_for_output("up")
    assert run.stop(signal.SIGINT) == -signal.SIGINT
    _, ignored, byte, _ = run.stdout.split()
    assert not int(ignored, 16) & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)
    assert byte == "ff"
    wrong = pillion(lab, "--no-such-flag")
    assert wrong.wait() == 2
    assert "pillion" in wrong.stderr


def test_the_command_is_a_managed_agent_too(lab):
    assert "properties" in json.loads(output(pillion(lab, "--config-schema")))


def test_ctrl_c_cancels_a_call_and_keeps_its_record(lab):
    script = """
        import asyncio, pillion

        async def hang(call):
            print("began", flush=True)
            await asyncio.Future()

        async def main():
            async with pillion.Node(data=".pillion") as node:
                await node.bus.serve("hang", hang)
                await node.bus.invoke("hang", timeout=600)

        asyncio.run(main())
    """
    process = python(lab, script)
    process.wait_for_output("began")
    assert process.stop(signal.SIGINT) == -signal.SIGINT
    assert process.stderr.endswith("KeyboardInterrupt\n")
    run = json.loads(output(pillion(lab, "runs", "show", "last", "--json")))
    assert run["run"]["status"] == "cancelled"


def test_ctrl_c_does_not_wait_for_a_blocked_handler(lab):
    script = """
        import asyncio, threading, pillion

        def block(call):
            print("began", flush=True)
            threading.Event().wait()

        async def main():
            async with pillion.Bus() as bus:
                await bus.serve("block", block)
                await bus.invoke("block", timeout=600)

        asyncio.run(main())
    """
    process = python(lab, script)
    process.wait_for_output("began")
    assert process.stop(signal.SIGINT) == -signal.SIGINT


def test_the_interpreter_exits_with_work_in_flight(lab):
    script = """
        import asyncio, os, sys, pillion

        async def endless(call):
            while True:
                await call.delta(1)

        async def main():
            node = await pillion.Node({"nats": sys.argv[1]}).start()
            caller = await pillion.Bus(sys.argv[1]).start()
            await node.bus.serve("endless", endless)
            frames = caller.stream("endless")
            await anext(frames)
            return node, caller, frames

        kept = asyncio.run(main())
        if not os.fork():
            try:
                asyncio.run(pillion.Bus().start())
            except RuntimeError as error:
                print(error)
        else:
            assert os.wait()[1] == 0
    """
    process = python(lab, script, start_nats(lab))
    assert "do not survive a fork" in output(process)
    assert "Traceback" not in process.stderr
    assert "panic" not in process.stderr


@pytest.mark.anyio
async def test_the_sdk_calls_a_python_handler(lab, nats, sdk):
    serve = (wheel.program("python"), PROGRAMS / "python_bench.py", "serve", nats)
    lab.start(*serve, env=wheel.variables("openagentio")).wait_for_output("ready")
    assert (await sdk.invoke("echo", {"n": 1})).payload_json() == {"n": 1}


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("echo", "agent.response.final {'text': 'one two'}\n"),
        ("mcp_tools", "shipped.\nagent support completed\ntool shop.lookup_order completed\n"),
        ("custom_bridge", "Bonjour, Ada!\nhealthy\n"),
    ],
)
def test_an_example(lab, name, ending):
    example = wheel.start_example(lab, name)
    assert output(example).endswith(ending)
    assert example.stderr == ""


def test_the_openclaw_example_on_a_scripted_gateway(lab):
    """The suite `openclaw` runs it on a real one, and `matrix` runs the Matrix example."""
    url = f"{Provider(lab, in_turn(Say('It is Paris.'))).url}/v1"
    example = wheel.start_example(lab, "openclaw", OPENCLAW_URL=url, OPENCLAW_TOKEN=KEY)
    assert output(example) == "It is Paris.\n"


def test_the_target_example(lab):
    address = f"127.0.0.1:{free_port()}"
    target = wheel.start_example(lab, "target", LISTEN=address)
    target.wait_for_output("serving support")
    token = (lab.dir / ".pillion/admin.token").read_text().strip()
    headers = {"authorization": f"Bearer {token}"}
    headers |= {"x-aibeat-run-id": "run-1", "x-aibeat-case-id": "case-1"}
    task = {"schema_version": "target-invocation-v1", "run_id": "run-1", "case_id": "case-1"}
    task["input"] = {"text": "Where is order 7?"}
    options = {"headers": headers, "trust_env": False, "timeout": PATIENCE}
    with httpx.Client(base_url=f"http://{address}", **options) as http:
        reply = http.post("/v1/agent/invocations", json=task).json()
        assert reply["final_response"] == "Order 7 is shipped."
        events = http.get(reply["evidence_ref"]).json()["events"]
    assert {"tool.call", "tool.result"} <= {event["type"] for event in events}
    assert target.stop() == 0
