"""A real OpenClaw gateway through its bridge, in a network namespace with only loopback."""

import json
import os
from contextlib import suppress

import httpx
import pytest

from harness import wheel
from harness.dialects import Say
from harness.isolation import loopback_only
from harness.lab import free_port, wait_for
from harness.node import Node
from harness.peers import peer
from harness.provider import KEY, Provider, in_turn

pytestmark = [pytest.mark.opt_in, pytest.mark.timeout(900)]

TOKEN = "token-of-the-gateway"
ANSWER = "Paris is the capital of France."


def settings(port, provider):
    """A gateway with one model, no tool, and nothing that runs by itself or calls out."""
    model = {"id": "scripted", "name": "scripted", "contextWindow": 32768, "maxTokens": 256}
    local = {"baseUrl": f"{provider.url}/v1", "apiKey": KEY, "api": "openai-completions"}
    off = {"enabled": False}
    return {
        "gateway": {
            "mode": "local",
            "bind": "loopback",
            "port": port,
            "auth": {"mode": "token", "token": TOKEN},
            "controlUi": off,
            "http": {"endpoints": {"chatCompletions": {"enabled": True}}},
        },
        "models": {
            "mode": "replace",
            "catalogRefresh": off,
            "providers": {"local": {**local, "models": [model]}},
        },
        "agents": {
            "defaults": {
                "model": {"primary": "local/scripted"},
                "skipBootstrap": True,
                "skills": [],
                "heartbeat": {"every": "0m"},
            }
        },
        "tools": {"deny": ["*"]},
        "update": {"checkOnStart": False},
        "discovery": {"mdns": {"mode": "off"}},
        **dict.fromkeys(["plugins", "browser", "cron"], off),
    }


def ready(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/readyz", trust_env=False).is_success
    return False


def test_a_gateway_streams_and_keeps_a_session(lab):
    program, node_js = peer("openclaw") / "node_modules/.bin/openclaw", peer("node-26") / "bin"
    wheel.environment()
    lab.enter_context(loopback_only())
    provider, port, home = Provider(lab, in_turn(Say(ANSWER))), free_port(), lab.folder("home")
    (home / "openclaw.json").write_text(json.dumps(settings(port, provider)))
    env = {
        "HOME": str(home),
        "PATH": f"{node_js}:{os.defpath}",
        "OPENCLAW_CONFIG_PATH": str(home / "openclaw.json"),
        "OPENCLAW_OFFLINE": "1",
        "OPENCLAW_NO_RESPAWN": "1",
    }
    lab.start(program, "gateway", env=env)
    url = f"http://127.0.0.1:{port}"
    wait_for(lambda: ready(url), "the gateway", timeout=400)

    config = {"base_url": f"{url}/v1", "model": "openclaw/default", "request_timeout": 300}
    bridges = [
        {"name": name, "type": "openclaw_chat_sse", "config": {**config, "token": token}}
        for name, token in [("claw", TOKEN), ("stranger", "not-the-token")]
    ]
    node = Node(lab, {"bridges": bridges})
    node.http.timeout = httpx.Timeout(300)
    node.http.headers["x-session-id"] = "one"

    *deltas, last = node.stream("claw", {"text": "What is the capital of France?"})
    assert "".join(frame["payload"]["delta"] for frame in deltas) == ANSWER
    assert last["payload"]["text"] == ANSWER

    node.invoke("claw", {"text": "And of Spain?"})
    assert b"What is the capital of France?" in provider.asked[-1].raw
    assert node.stream("stranger", {"text": "Hello"})[-1]["payload"]["code"] == "AUTH_FAILURE"

    example = wheel.start_example(lab, "openclaw", OPENCLAW_URL=f"{url}/v1", OPENCLAW_TOKEN=TOKEN)
    assert (example.wait(300), example.stdout) == (0, f"{ANSWER}\n")
