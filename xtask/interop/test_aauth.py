"""AAuth: PyPI's `aauth` verifies a managed agent's enrolment, and its model and MCP requests."""

import json

import pytest

from harness.lab import ENVIRONMENT, free_port
from harness.peers import PROGRAMS, binary, peer


class World:
    def __init__(self, lab, **env):
        self.lab, self.key = lab, lab.dir / "keys/agent.key"
        self.ports = free_port(), free_port()
        program = peer("aauth") / "bin/python", PROGRAMS / "aauth_server.py"
        self.server = lab.start(*program, *self.ports, env=env)
        self.server.wait_for_port(self.ports[0])

    def run(self, *flags, token="one-time-token"):
        provider, tools = (f"http://127.0.0.1:{port}" for port in self.ports)
        agent = self.lab.start(
            *(binary("pillion"), "--mode", "once", "--instruction", "Count.", "--model", "any"),
            *("--mcp", f"tools={tools}/mcp", "--aauth-provider", provider),
            *("--aauth-key-file", self.key, "--aauth-enroll-token", token, *flags),
            env={**ENVIRONMENT, "INTELLIGENCE": provider},
        )
        return agent.wait(), agent

    def seen(self, path=None):
        requests = [json.loads(line) for line in self.server.stdout.splitlines()]
        return [request for request in requests if path in (None, request["path"])]


@pytest.mark.parametrize("strict", ["", "yes"], ids=["as-published", "rfc-9421"])
def test_every_request_is_signed_and_the_token_is_renewed(lab, strict):
    world = World(lab, LIFETIME="10", STRICT=strict)
    (lab.dir / "assertion").write_text("from-the-platform\n")
    code, agent = world.run("--aauth-enroll-assertion-file", lab.dir / "assertion")
    assert (code, agent.stdout.strip()) == (0, "signed and delivered")
    # The provider, the model and the MCP server may each refuse the first spelling, once.
    assert sum(not request["valid"] for request in world.seen()) == (0 if strict else 3)
    assert world.seen("/enroll")[0]["body"]["enrollment_assertion"] == "from-the-platform"
    models = world.seen("/v1/chat/completions")
    assert len({request["key"]["params"]["jwt"] for request in models}) > 1
    calls = [it for it in world.seen("/mcp/") if it["body"].get("method") == "tools/call"]
    assert {request["authorization"] for request in calls} == {"AAuth granted"}
    assert {request["authorization"] for request in models} == {None}

    assert "aauth.ready" in agent.stderr
    assert "aauth:tester@provider.example" in agent.stderr
    assert world.key.stat().st_mode & 0o777 == 0o600
    for secret in (world.key.read_text().strip(), "one-time-token", "from-the-platform"):
        assert secret not in agent.stderr


def test_a_restart_keeps_the_key_and_needs_no_new_enrolment(lab):
    world = World(lab)
    assert [world.run()[0], world.run()[0]] == [0, 0]
    assert len({request["key"]["params"]["x"] for request in world.seen("/agent-token")}) == 1


@pytest.mark.parametrize(
    ("fault", "token", "said"),
    [
        ("issuer", "one-time-token", "another issuer"),
        ("key", "one-time-token", "another key"),
        ("person", "one-time-token", "person server"),
        ("", "some-other-token", "unknown enrolment token"),
    ],
)
def test_what_goes_wrong_is_named(lab, fault, token, said):
    world = World(lab, FAULT=fault)
    code, agent = world.run(token=token)
    assert code != 0
    assert said in agent.stderr
    assert world.seen("/v1/chat/completions") == []


def test_a_damaged_key_is_a_usage_error_and_is_left_alone(lab):
    world = World(lab)
    world.key.parent.mkdir()
    world.key.write_text("short")
    code, agent = world.run()
    assert (code, world.key.read_text(), world.seen()) == (2, "short", [])
    assert "32-byte" in agent.stderr
