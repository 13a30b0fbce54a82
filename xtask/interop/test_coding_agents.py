"""The real Codex and Claude Code under `pillion run`, with no network but loopback (opt-in)."""

import base64
import json
import os

import pytest

from harness.dialects import Say, ToolCall
from harness.isolation import loopback_only
from harness.lab import wait_for
from harness.node import pillion
from harness.peers import binary, peer
from harness.provider import KEY, Provider
from harness.recording import events, is_stored, recorded, run
from harness.terminal import Terminal

pytestmark = pytest.mark.opt_in

TASK = "Print the word pillion."


@pytest.fixture
def agents():
    """Their package folder. It is given only once the network is gone."""
    packages = peer("coding-agents") / "node_modules"
    with loopback_only():
        yield packages


@pytest.fixture
def codex(agents):
    return agents / ".bin/codex"


@pytest.fixture
def claude(agents):
    return next(agents.glob("@anthropic-ai/claude-code-*/claude"))


def asks_once_for(call):
    return lambda asked: Say("Done.") if b"call_1" in asked.raw else Say(calls=[call])


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def web_token(claims):
    return "eyJhbGciOiJub25lIn0." + base64.urlsafe_b64encode(claims).decode().rstrip("=") + ".c2ln"


@pytest.mark.parametrize("login", ["key", "subscription", "profile"])
def test_codex(codex, lab, login):
    provider = Provider(lab, asks_once_for(ToolCall("exec_command", {"cmd": "echo pillion"})))
    settings = f'model = "scripted"\nopenai_base_url = "{provider.url}/v1"\n'
    settings += f'chatgpt_base_url = "{provider.url}"\n[analytics]\nenabled = false\n'
    settings += "[features]\nenable_request_compression = false\n"
    secret, auth, options = KEY, {"OPENAI_API_KEY": KEY}, []
    if login == "subscription":
        secret = web_token(b'{"exp": 4102444800}')
        tokens = {"id_token": secret, "access_token": secret, "refresh_token": "r"}
        auth = {"tokens": {**tokens, "account_id": "a"}, "last_refresh": "2099-01-01T00:00:00Z"}
    if login == "profile":
        own = 'model_provider = "own"\n[model_providers.own]\nname = "Own"\nenv_key = "OWN"\n'
        write(lab.dir / ".codex/work.config.toml", f'{own}base_url = "{provider.url}/own"\n')
        options = ["--profile", "work", "-c", "model=other"]
    write(lab.dir / ".codex/auth.json", json.dumps(auth))
    config = write(lab.dir / ".codex/config.toml", settings)

    process = run(lab, {"OWN": KEY}, "--", codex, "exec", "--skip-git-repo-check", *options, TASK)

    assert "Reconnecting" not in process.stderr
    path = "/own/responses" if login == "profile" else "/v1/responses"
    calls = [asked for asked in provider.asked if asked.path.endswith("responses")]
    assert [(c.path, c.headers["authorization"]) for c in calls] == [(path, f"Bearer {secret}")] * 2
    [detail] = recorded(lab)
    assert (detail["task"], detail["answer"], detail["run"]["model_calls"]) == (TASK, "Done.", 2)
    assert events(detail, "tool.started")[0]["arguments"] == {"cmd": "echo pillion"}
    assert config.read_text() == settings
    assert not is_stored(lab, secret)


def claude_settings(lab, provider, login):
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": provider.url, login: KEY, **quiet}})
    return write(lab.dir / ".claude/settings.json", settings), settings


@pytest.mark.parametrize("login", ["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"])
def test_claude_code(claude, lab, login):
    provider = Provider(lab, asks_once_for(ToolCall("Bash", {"command": "echo $WORD"})))
    file, settings = claude_settings(lab, provider, login)
    own = json.dumps({"env": {"WORD": "pillion"}, "permissions": {"allow": ["Bash"]}})

    assert run(lab, {}, "--", claude, "--settings", own, "-p", TASK).stdout == "Done.\n"

    assert all(KEY in str(asked.headers) for asked in provider.asked if asked.method == "POST")
    [detail] = recorded(lab)
    assert (detail["task"], detail["answer"]) == (TASK, "Done.")
    assert "pillion" in json.dumps(events(detail, "tool.completed")[0]["output"])
    assert file.read_text() == settings
    assert not is_stored(lab, KEY)


def test_claude_code_has_a_run_for_each_task(claude, lab):
    claude_settings(lab, Provider(lab, lambda _: Say("Done.")), "ANTHROPIC_API_KEY")
    turns = [{"type": "user", "message": {"role": "user", "content": t}} for t in ("One.", "Two.")]
    # Each turn is sent once the one before it has its result.
    feed = 'echo "$1"; until grep -q \'"type":"result"\' out; do sleep 0.1; done; echo "$2"'
    streams = "-p --verbose --input-format stream-json --output-format stream-json"
    script = f'touch out; ({feed}) | "$0" run -- "$3" {streams} >out'
    words = ("sh", "-c", script, binary("pillion"), *map(json.dumps, turns), claude)
    lab.run(*words, env={"PATH": os.environ["PATH"], "HOME": str(lab.dir)})
    runs = [(detail["task"], detail["run"]["status"]) for detail in recorded(lab)]
    assert runs == [("One.", "completed"), ("Two.", "completed")]


def test_codex_on_a_terminal_has_a_run_for_each_task(codex, lab):
    provider = Provider(lab, lambda _: Say("Done."))
    settings = f'model = "scripted"\nopenai_base_url = "{provider.url}/v1"\n'
    settings += f'check_for_update_on_startup = false\n[projects."{lab.dir}"]\n'
    write(lab.dir / ".codex/config.toml", settings + 'trust_level = "trusted"\n')
    write(lab.dir / ".codex/auth.json", json.dumps({"OPENAI_API_KEY": KEY}))
    terminal = Terminal(lab, binary("pillion"), "run", "--", codex, "One.")

    def completed():
        return [d.get("task") for d in recorded(lab) if d["run"]["status"] == "completed"]

    terminal.wait_for("Done.")
    terminal.type("\x1b[200~Two.\x1b[201~\r")
    wait_for(lambda: "Two." in completed(), "the second task")
    terminal.type("\x1b[200~/quit\x1b[201~\r")
    terminal.wait_for("see the runs with")
    # Codex also asks the model for a title, in a conversation of its own.
    assert [d["task"] for d in recorded(lab) if not d["run"].get("aside")] == ["One.", "Two."]


def test_claude_codes_title_is_not_the_last_run(claude, lab):
    env = {"ANTHROPIC_BASE_URL": Provider(lab, lambda _: Say("Done.")).url}
    settings = {"env": {**env, "ANTHROPIC_AUTH_TOKEN": KEY}}
    write(lab.dir / ".claude/settings.json", json.dumps(settings))
    trusted = {str(lab.dir): {"hasTrustDialogAccepted": True}}
    state = {"hasCompletedOnboarding": True, "theme": "dark", "projects": trusted}
    write(lab.dir / ".claude.json", json.dumps(state))
    terminal = Terminal(lab, binary("pillion"), "run", "--", claude, TASK)

    terminal.wait_for("Done.")
    wait_for(lambda: any(d["run"].get("aside") for d in recorded(lab)), "the request for a title")
    assert json.loads(pillion(lab, "runs", "show", "last", "--json"))["task"] == TASK
