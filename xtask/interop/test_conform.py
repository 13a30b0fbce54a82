"""`pillion conform` against Pillion, a LangGraph sidecar, and agents that are faulty on purpose."""

import json
import signal
import sys

import psutil
import pytest

from harness.dialects import Say, ToolCall
from harness.lab import ENVIRONMENT, free_port, wait_for
from harness.peers import PROGRAMS, binary, peer
from harness.provider import Provider

PILLION = binary("pillion")


def conform(lab, *words, env=None):
    """The exit code and the JSON report."""
    suite = lab.start(PILLION, "conform", "--json", *words, env={**ENVIRONMENT, **(env or {})})
    return suite.wait(280), json.loads(suite.stdout)


def parts(report, verdict):
    return [p for check in report["checks"] for p in check["parts"] if p["verdict"] == verdict]


def sidecar(lab, http_agent):
    """The variables that make Pillion a sidecar to this service."""
    bridge = {"name": "support", "type": "http_agent", "config": http_agent}
    (lab.dir / "sidecar.json").write_text(json.dumps({"agent": "support", "bridges": [bridge]}))
    return {"PILLION_CONFIG": "sidecar.json"}


def test_pillion_passes_every_part_of_every_check(lab):
    code, report = conform(lab, "--", PILLION)
    assert parts(report, "fail") + parts(report, "not_applicable") == []
    assert (code, report["passed"]) == (0, 15)


def test_as_a_sidecar_to_langgraph_it_passes_all_that_applies(lab):
    def script(asked):
        last = asked.body["messages"][-1]
        if last["role"] == "tool":
            return Say(f"It is {last['content']}.")
        return Say(calls=[ToolCall("echo", {"text": "teal"})])

    provider, port = Provider(lab, script), free_port()
    model = {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "none"}
    program = (peer("langgraph") / "bin/python", PROGRAMS / "graph_agent.py")
    service = lab.start(*program, "serve", port, PILLION, "sample-mcp", env=ENVIRONMENT | model)
    env = sidecar(lab, {"url": f"http://127.0.0.1:{port}/ask?prompt={{{{text}}}}", "method": "GET"})
    service.wait_for_port(port)

    code, report = conform(lab, "--", PILLION, env=env)
    assert parts(report, "fail") == []
    assert (code, report["passed"]) == (0, 15)
    reasons = {part["reason"] for part in parts(report, "not_applicable")}
    assert reasons == {"the agent answers without the scripted model"}
    assert any(asked.body["messages"][-1]["role"] == "tool" for asked in provider.asked)


def test_a_langgraph_run_that_crosses_its_sidecar_is_paused_drained_counted_and_judged(lab):
    port, doors, token = free_port(), f"127.0.0.1:{free_port()}", "token-of-the-agent-itself"
    program = (peer("langgraph") / "bin/python", PROGRAMS / "sidecar_graph.py")
    lab.start(*program, port, f"http://{doors}", token).wait_for_port(port)
    env = sidecar(lab, {"url": f"http://127.0.0.1:{port}/invoke"})
    env |= {"PILLION_LISTEN": doors, "PILLION_TOKENS": f"{token}:support:writer:default"}

    checks = ("--jobs", 1, "--only", "exits,report,drain,pause,a2a,metrics")
    code, report = conform(lab, *checks, "--", PILLION, env=env)
    assert parts(report, "fail") == []
    assert all("limits." in part["reason"] for part in parts(report, "not_applicable"))
    assert (code, report["passed"]) == (0, 6)


FAULTS = [
    (1, "forgets_its_pod", "with AGENT_POD_NAME=conform-1, identity.instance is null"),
    (2, "allows_the_trifecta", "the agent exited 0, where 2 is due"),
    (3, "exits_1_on_a_refusal", "the agent exited 1, where 5 is due"),
    (4, "reports_no_usage", "usage.tokens_in is 0, and the model counted 226"),
    (5, "asks_for_no_certificate", "a caller without a certificate could read"),
    (6, "adds_a_null_error", "a2a.LameDuck: the reply has an error key"),
    (7, "exits_143_after_a_drain", "the agent exited 143, where 0 is due"),
    (8, "stays_a_lame_duck", 'after a2a.LameDuck with {"ready":true}, the result is'),
    (9, "only_says_that_it_pauses", "called the model while paused"),
    (10, "marks_frames_as_final", "a frame has a final flag"),
    (11, "ignores_an_event_filter", "agent://events?after="),
    (12, "mistypes_a_metric", "agent_ready is due to be a gauge, and is counter"),
    (13, "reloads_half_of_a_bad_file", "config.reload_rejected is due for the file"),
    (14, "loses_tool_results", "no model call holds the tool's result"),
    (15, "logs_its_token", "the secret of AGENT_MCP_DESK_TOKEN is in stderr"),
]


@pytest.mark.parametrize(("check", "fault", "reason"), FAULTS, ids=[row[1] for row in FAULTS])
def test_each_check_finds_its_fault(lab, check, fault, reason):
    agent = (sys.executable, PROGRAMS / "faulty_agent.py", fault, PILLION)
    code, report = conform(lab, "--only", check, "--", *agent)
    assert [(c["number"], c["verdict"]) for c in report["checks"]] == [(check, "fail")]
    assert any(reason in part["reason"] for part in parts(report, "fail")), parts(report, "fail")
    assert code == 1


def test_what_the_manifest_does_not_declare_is_not_tested(lab):
    manifest = json.loads(lab.run(PILLION, "--capabilities")) | {"surfaces": {}}
    agent = ("sh", "-c", 'printf %s "$0"', json.dumps(manifest))
    printed = lab.run(PILLION, "conform", "--only", "5,Metrics,a2a", "--skip", "10", "--", *agent)
    assert "not tested: the manifest does not declare surfaces.management" in printed
    assert "not tested: the manifest does not declare surfaces.metrics" in printed
    assert printed.endswith("0 passed, 0 failed, 2 not applicable\n")


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("kill -s KILL $$", "the agent died of signal: 9"),
        ("echo no such flag >&2; exit 64", "exited 64, where 0 is due; it said: no such flag"),
        ("echo hello", "stdout is not one JSON object"),
    ],
)
def test_without_a_manifest_every_check_fails(lab, script, reason):
    code, report = conform(lab, "--", "sh", "-c", script)
    assert (code, report["failed"]) == (1, 15)
    assert all(reason in part["reason"] for part in parts(report, "fail"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", "./no-such-agent"], "cannot run ./no-such-agent"),
        (["--only", "16", "--", "true"], "give a number from 1 to 15, or one of manifest"),
        (["--only", "tls", "--skip", "5", "--", "true"], "leaves no check to run"),
    ],
)
def test_a_wrong_command_line_exits_2(lab, words, message):
    suite = lab.start(PILLION, "conform", *words)
    assert suite.wait() == 2
    assert message in suite.stderr


# It prints a manifest. Otherwise it hangs, deaf to SIGTERM, with a child that does the same.
HANGS = """
case "$*" in *--capabilities*) echo '{"surfaces": {}}'; exit;; esac
trap '' TERM; sleep 600 & echo $$ $! >> pids; wait
"""


@pytest.mark.parametrize(
    ("ending", "code"), [(None, 1), (signal.SIGINT, 130), (signal.SIGKILL, -9)]
)
def test_a_hanging_agent_is_not_left_behind(lab, ending, code):
    scratch, pids = lab.folder("tmp"), lab.dir / "pids"
    options = ("--only", "exits", "--timeout", 60 if ending else 2)
    env = {**ENVIRONMENT, "TMPDIR": str(scratch)}
    suite = lab.start(PILLION, "conform", *options, "--", "sh", "-c", HANGS, "agent", env=env)
    suite.wait_until(lambda: pids.exists() and pids.read_text(), "the agent to start")
    assert (suite.stop(ending) if ending else suite.wait()) == code

    def gone(pid):
        try:
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(gone, pids.read_text().split())), "the agent and its child to end")
    if ending is None:
        assert "the agent was still running after 2s" in suite.stdout
    if ending != signal.SIGKILL:
        assert list(scratch.iterdir()) == []
