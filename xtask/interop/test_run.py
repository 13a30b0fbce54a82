"""Unmodified programs on the providers' SDKs and on LangGraph, under `pillion run`."""

import itertools
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness.dialects import INPUT_TOKENS, OUTPUT_TOKENS, Say, ToolCall
from harness.lab import PATIENCE, free_port
from harness.llama import start_llama
from harness.mcp import python_server, start_python_server
from harness.node import Node
from harness.peers import PROGRAMS, binary, peer
from harness.provider import KEY, Provider, Raw, in_turn
from harness.recording import events, is_stored, pointed_at, recorded, run, start_run
from harness.terminal import Terminal

TASK = "What is 2 plus 3?"
USERS = 50

# A client that is quick to start. It prints the reply to a request below the variable's URL.
POST = [
    *("sh", "-c"),
    'curl -sS -H "authorization: Bearer $1" -d \'{"model":"m","messages":[]}\' $OPENAI_BASE_URL/$0',
]


def adder(lab):
    return Provider(lab, in_turn(Say(calls=[ToolCall("add", {"a": 2, "b": 3})]), Say("It is 5.")))


def sdk_agent(api):
    return [peer("model-sdks") / "bin/python", PROGRAMS / "sdk_agent.py", api]


def graph_agent(*words):
    return [peer("langgraph") / "bin/python", PROGRAMS / "graph_agent.py", *words]


def check_sum(detail):
    assert (detail["task"], detail["answer"].strip()) == (TASK, "It is 5.")
    summary = detail["run"]
    assert (summary["status"], summary["model_calls"], summary["tool_calls"]) == ("completed", 2, 1)
    assert summary["total_tokens"] == 2 * (INPUT_TOKENS + OUTPUT_TOKENS)
    [started], [completed] = events(detail, "tool.started"), events(detail, "tool.completed")
    assert (started["tool"], started["arguments"]) == ("add", {"a": 2, "b": 3})
    assert completed["output"] == "5"


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_sdk_agent_behind_a_proxy(lab, api):
    provider, proxy = adder(lab), Provider(lab, in_turn(Raw.json(502, {})))
    variables = {**pointed_at(provider.url), "HTTP_PROXY": proxy.url, "NO_PROXY": "intranet"}
    process = run(lab, variables, "--", *sdk_agent(api))
    assert process.stdout == "It is 5.\n"
    assert "2 model calls, 1 tool call" in process.stderr
    assert all(KEY in str(asked.headers) for asked in provider.asked)
    assert not proxy.asked
    check_sum(*recorded(lab))
    assert not is_stored(lab, KEY)


@pytest.mark.parametrize("model", ["openai:scripted", "anthropic:scripted"])
def test_langgraph_agent(lab, model):
    variables = pointed_at(adder(lab).url)
    # LangChain prefers this variable, so the other must not decide where its calls go.
    variables["OPENAI_API_BASE"] = variables["OPENAI_BASE_URL"]
    variables["OPENAI_BASE_URL"] = Provider(lab, in_turn(Raw.json(400, {}))).url
    run(lab, variables, "--", *graph_agent(model, TASK))
    check_sum(*recorded(lab))


def test_local_model(lab):
    script = (
        "import openai; m = [{'role': 'user', 'content': 'Say hello.'}]; print(openai.OpenAI()"
        ".chat.completions.create(model='m', messages=m, max_tokens=8).choices[0].message.content)"
    )
    python = peer("model-sdks") / "bin/python"
    said = run(lab, pointed_at(start_llama(lab)), "--", python, "-c", script).stdout
    [detail] = recorded(lab)
    assert events(detail, "model.completed")[0]["content"].strip() == said.strip()
    assert detail["run"]["output_tokens"] > 0


def test_other_routes_pass_unrecorded(lab):
    provider = Provider(lab, in_turn(Raw.json(200, {"data": []})))
    process = run(lab, pointed_at(provider.url), "--", *POST, "embeddings", KEY)
    assert (process.stdout, provider.asked[0].path) == ('{"data": []}', "/v1/embeddings")
    assert "no model call was seen" in process.stderr


def test_url_opens_nothing_else(lab):
    provider = Provider(lab, in_turn(Say("hi")))
    script = (
        "for path in v1/runs mcp wrong/v1/models; do "
        'curl -so /dev/null -w "%{http_code} " ${ANTHROPIC_BASE_URL%/*}/$path; done'
    )
    assert run(lab, pointed_at(provider.url), "sh", "-c", script).stdout == "404 " * 3
    assert not provider.asked


def test_key_from_code_is_scrubbed_from_a_reply(lab):
    provider = Provider(lab, in_turn(Raw.json(401, {"error": {"message": "bad opaque-4711"}})))
    process = run(lab, pointed_at(provider.url), *POST, "chat/completions", "opaque-4711")
    assert "opaque-4711" in process.stdout
    assert "opaque-4711" not in json.dumps(events(*recorded(lab), "model.failed")[0])


@pytest.mark.parametrize(
    ("file", "word"),
    [
        (".env", "-v"),
        ("bots/.env", "bots/shop/agent.py"),
        ("bots/shop/.env", "bots.shop.agent:app"),
        ("bots/live.env", "--env-file=bots/live.env"),
        (".env.local", "-v"),
        ("bots/shop/config/live.env", "bots/shop/agent.py"),
    ],
)
def test_key_in_dotenv_goes_to_the_url_beside_it(lab, file, word):
    provider = Provider(lab, in_turn(Say("hi")))
    (lab.dir / "bots/shop/config").mkdir(parents=True)
    (lab.dir / "bots/shop/agent.py").touch()
    (lab.dir / ".env").write_text("OPENAI_BASE_URL=${HTTPS_PROXY}\nOPENAI_API_KEY=another-key\n")
    (lab.dir / ".env.example").write_text("OPENAI_BASE_URL=http://localhost:1\n")
    (lab.dir / file).write_text(f"OPENAI_BASE_URL={provider.url}/v1\nOPENAI_API_KEY='{KEY}'\n")
    # Should the file be missed, the request ends at this proxy.
    proxy = {"HTTPS_PROXY": Provider(lab, in_turn(Raw.json(502, {}))).url}
    run(lab, proxy, *POST, "chat/completions", KEY, word)
    assert len(provider.asked) == recorded(lab)[0]["run"]["model_calls"] == 1


def test_file_that_keeps_calls_from_the_record_is_named(lab):
    (lab.dir / ".env.staging").write_text("OPENAI_BASE_URL=http://localhost:1\n")
    done = run(lab, {}, "sh", "-c", "echo ${OPENAI_BASE_URL-unset}")
    assert done.stdout == "unset\n"
    assert ".env.staging sets it" in done.stderr


def test_url_of_an_anthropic_profile_is_not_hidden(lab):
    configs = lab.dir / ".config/anthropic/configs"
    configs.mkdir(parents=True)
    (configs / "default.json").write_text('{"base_url": "http://localhost:1"}')
    show = ("sh", "-c", "echo ${ANTHROPIC_BASE_URL-unset}")
    assert run(lab, {}, *show).stdout == "unset\n"
    assert "127.0.0.1" in run(lab, {"ANTHROPIC_API_KEY": KEY}, *show).stdout


def test_nested_runs_each_hold_the_call(lab):
    provider = Provider(lab, in_turn(Say("hi")))
    run(lab, pointed_at(provider.url), binary("pillion"), "run", *POST, "chat/completions", KEY)
    assert [detail["run"]["model_calls"] for detail in recorded(lab)] == [1, 1]
    assert len(provider.asked) == 1


def test_command_bridge_records_its_programs_model_calls(lab):
    python, *args = map(str, sdk_agent("chat"))
    config = {"command": python, "args": args, "env": pointed_at(adder(lab).url)}
    node = Node(lab, {"bridges": [{"name": "bot", "type": "command", "config": config}]})
    node.invoke("bot", {"text": TASK})
    check_sum(node.last_run())


def test_mcp_file_with_stdio_and_http_servers(lab):
    port = free_port()
    start_python_server(lab, port)
    python, script = map(str, python_server())
    servers = {
        "near": {"command": python, "args": [script]},
        "far": {"url": f"http://127.0.0.1:{port}/mcp"},
    }
    (lab.dir / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    client = (python, PROGRAMS / "mcp_config_client.py", "mcp.json")
    assert run(lab, {}, "--mcp", "mcp.json", "--", *client).stdout == "5\n5\n"
    results = events(*recorded(lab), "tool.completed")
    said = [(result["tool"], result["output"]["content"][0]["text"]) for result in results]
    assert said == [("near.add", "5"), ("far.add", "5")]


@pytest.mark.parametrize("traced", [True, False])
def test_service_with_many_users_at_once(lab, traced):
    serial, all_in = itertools.count(), threading.Barrier(USERS, timeout=PATIENCE)

    def script(asked):
        last = asked.body["messages"][-1]
        if last["role"] == "tool":
            return Say(f"done {last['content']}")
        all_in.wait()
        # The call's id is the same for everyone, as with many local servers.
        return Say(calls=[ToolCall("echo", {"text": f"{last['content']} #{next(serial)}"})])

    port, pillion = free_port(), binary("pillion")
    shop = (pillion, "mcp-wrap", "--name", "shop", "--", pillion, "sample-mcp")
    launcher = [peer("langgraph") / "bin/opentelemetry-instrument"] if traced else []
    quiet = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")}
    variables = {**pointed_at(Provider(lab, script).url), **quiet}
    command = (*launcher, *graph_agent("serve", port, *shop))
    service = start_run(lab, variables, "--service", "--", *command)
    service.wait_for_port(port)

    prompts = [f"order {user % 20}" for user in range(USERS)]
    with httpx.Client(timeout=PATIENCE, trust_env=False) as http, ThreadPoolExecutor(USERS) as pool:
        url = f"http://127.0.0.1:{port}/ask"
        answers = list(pool.map(lambda p: http.get(url, params={"prompt": p}).json(), prompts))
    service.stop()

    runs = recorded(lab)
    pairs = sorted((detail["task"], detail["answer"]) for detail in runs)
    assert pairs == sorted(zip(prompts, answers, strict=True))
    for detail in runs:
        [call] = events(detail, "tool.started")
        assert call["tool"] == "shop.echo"
        assert call["arguments"]["text"] in detail["answer"]
        assert (detail["run"]["status"], detail["run"]["model_calls"]) == ("completed", 2)
        if traced:
            assert {data["link"] for data in [call, *events(detail, "model.started")]} == {"trace"}


def test_ctrl_c_and_job_control_on_a_terminal(lab):
    (lab.dir / "job.py").write_text(
        "import os, signal\n"
        "signal.signal(signal.SIGINT, lambda *_: os.write(1, b'interrupted\\n'))\n"
        "print('ready')\n"
        "while (line := input()) != 'end':\n"
        "    print(line.upper())\n"
        "    if line == 'nap':\n"
        "        os.kill(os.getpid(), signal.SIGSTOP)\n"
        "raise SystemExit(5)\n"
    )
    shell = Terminal(lab, "bash", "--norc", "--noediting")
    shell.type(f"{binary('pillion')} run -- {sys.executable} job.py\n")
    shell.wait_for("ready")
    shell.type("\x03")
    shell.wait_for("interrupted")
    for stops, keys in enumerate(["\x1a", "nap\n"], start=1):
        shell.type(keys)
        shell.wait_for("Stopped", stops)
        shell.type('fg; echo "code $?"\nawake\n')
        shell.wait_for("AWAKE", stops)
    shell.type("end\n")
    shell.wait_for("code 5")
    assert shell.shown.count(b"interrupted") == 1
