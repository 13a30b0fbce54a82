"""Real agents, recorded, made cases, and replayed with no model, tool server or key."""

import os
import shutil
import sys

import pytest

from harness.dialects import Say, ToolCall
from harness.lab import PATIENCE
from harness.mcp import python_server
from harness.peers import PROGRAMS, binary, peer
from harness.provider import KEY, Provider, in_turn
from harness.recording import pointed_at, run

CASE = "cases/sum.yaml"


def add_case(lab):
    lab.run(binary("pillion"), "case", "add", "last", "--id", "sum", env={"HOME": str(lab.dir)})


def evaluate(lab, folder, *flags, variables=None):
    """The exit code of `pillion eval`, and all that it printed."""
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), **(variables or {})}
    process = lab.start(binary("pillion"), "eval", CASE, *flags, env=env, cwd=folder)
    return process.wait(3 * PATIENCE), process.stdout + process.stderr


def test_langgraph_agent_with_an_mcp_tool(lab):
    sums = [ToolCall("add", {"a": 2, "b": 3}), ToolCall("add", {"a": 4, "b": 5}, "call_2")]
    provider = Provider(lab, in_turn(Say(calls=sums), Say("They are 5 and 9.")))
    (lab.dir / "instruction.txt").write_text("Always use the calculator.")
    server = ["sh", "-c", 'touch server-started; exec "$@"', "sh", *python_server()]
    wrapped = [binary("pillion"), "mcp-wrap", "--name", "calc", "--", *server]
    agent = [peer("langgraph") / "bin/python", PROGRAMS / "mcp_graph_agent.py"]
    run(lab, pointed_at(provider.url), "--", *agent, "Add 2 and 3, and 4 and 5.", *wrapped)
    assert (lab.dir / "server-started").exists()
    add_case(lab)
    provider.shutdown()
    provider.server_close()

    case = (lab.dir / CASE).read_text()
    assert KEY not in case
    assert str(lab.dir) not in case
    assert case.count("Always use the calculator.") == 1

    # Another checkout has the case and the agent, and no record.
    checkout = lab.folder("checkout")
    shutil.copytree(lab.dir / "cases", checkout / "cases")
    shutil.copy(lab.dir / "instruction.txt", checkout)
    code, said = evaluate(lab, checkout, "--replay")
    assert code == 0, said

    (checkout / "instruction.txt").write_text("Never use the calculator.")
    code, said = evaluate(lab, checkout, "--replay")
    assert code == 1, said
    assert "messages[0].content" in said
    assert 'recorded: "Always use the calculator.' in said
    assert 'now:      "Never use the calculator.' in said

    # A live model may ask in another order, and is told what the tools said then.
    live = Provider(lab, in_turn(Say(calls=sums[::-1]), Say("They are 5 and 9.")))
    code, said = evaluate(lab, checkout, "--replay", "tools", variables=pointed_at(live.url))
    assert code == 0, said
    assert [message["content"] for message in live.asked[1].body["messages"][-2:]] == ["9", "5"]
    assert not (checkout / "server-started").exists()

    # An agent that has dropped the wrap gets no reply that would make it call the real tool.
    shutil.copy(lab.dir / "instruction.txt", checkout)
    suite = (checkout / CASE).read_text()
    wrap = slice(suite.index('  - "{{text}}"'), suite.index("  - sh\n"))
    (checkout / CASE).write_text(suite.replace(suite[wrap], '  - "{{text}}"\n'))
    code, said = evaluate(lab, checkout, "--replay")
    assert (code, "before it reached calc" in said) == (1, True), said


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_tools_inside_the_agent_need_leave(lab, api):
    script = in_turn(Say(calls=[ToolCall("add", {"a": 2, "b": 3})]), Say("It is 5."))
    provider = Provider(lab, script)
    agent = [peer("model-sdks") / "bin/python", PROGRAMS / "sdk_agent.py", api]
    run(lab, pointed_at(provider.url), "--", *agent)
    add_case(lab)

    code, said = evaluate(lab, lab.dir, "--replay")
    assert (code, "(add)" in said, "--allow-live-tools" in said) == (2, True, True), said
    variables = pointed_at(provider.url)
    code, said = evaluate(lab, lab.dir, "--replay", "--allow-live-tools", variables=variables)
    assert code == 0, said
    assert len(provider.asked) == 2


def test_a_live_model_is_not_offered_a_live_tool(lab):
    provider = Provider(lab, in_turn(Say("It is 5.")))
    agent = [peer("model-sdks") / "bin/python", PROGRAMS / "sdk_agent.py", "chat"]
    run(lab, pointed_at(provider.url), "--", *agent)
    add_case(lab)

    code, said = evaluate(lab, lab.dir, "--replay", "tools", variables=pointed_at(provider.url))
    assert (code, "(add)" in said) == (3, True), said
    assert len(provider.asked) == 1


def test_a_piped_prompt_keeps_its_line_break(lab):
    provider = Provider(lab, in_turn(Say("It is 5.")))
    (lab.dir / "agent.py").write_text(
        "import json, os, sys, urllib.request as r\n"
        "body = {'model': 'm', 'messages': [{'role': 'user', 'content': sys.stdin.read()}]}\n"
        "url = os.environ['OPENAI_BASE_URL'] + '/chat/completions'\n"
        "print(r.urlopen(url, json.dumps(body).encode()).read().decode())\n"
    )
    piped = ["sh", "-c", 'echo "Add 2 and 3." | "$@"', "sh", binary("pillion"), "run", "--"]
    env = {"PATH": os.environ["PATH"], "HOME": str(lab.dir), **pointed_at(provider.url)}
    lab.run(*piped, sys.executable, "agent.py", env=env)
    add_case(lab)
    code, said = evaluate(lab, lab.dir, "--replay")
    assert code == 0, said
