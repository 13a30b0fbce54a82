"""The HTTP door as outside tools meet it: TLS, tokens and Prometheus."""

import json
import resource
import socket
import ssl

import httpx
import pytest
import trustme

from harness.lab import ENVIRONMENT
from harness.node import ECHO, Node
from harness.peers import binary, peer


@pytest.fixture
def authority(lab):
    """The certificate file of a private authority that has issued `cert.pem` for `key.pem`."""
    ca = trustme.CA()
    issued = ca.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(lab.dir / "cert.pem")
    issued.private_key_pem.write_to_path(lab.dir / "key.pem")
    ca.cert_pem.write_to_path(lab.dir / "ca.pem")
    return lab.dir / "ca.pem"


@pytest.fixture
def tls_node(lab, authority):
    options = ("--tls-cert", lab.dir / "cert.pem", "--tls-key", lab.dir / "key.pem")
    trust = ssl.create_default_context(cafile=authority)
    return Node(lab, {"bridges": [ECHO]}, *options, trust=trust)


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_curl_calls_over_tls(lab, authority, tls_node, version):
    reply = lab.run(
        *("curl", "--silent", "--show-error", "--fail-with-body", "--noproxy", "*"),
        *("--cacert", authority, f"--tlsv{version}", "--tls-max", version),
        *("--oauth2-bearer", tls_node.token, "--json", '{"text":"hello"}'),
        f"{tls_node.url}/v1/agents/echo/invoke",
    )
    assert json.loads(reply) == {"text": "hello"}


def test_a_thousand_streams_open_under_the_usual_limit_on_files(lab):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
        node = Node(lab, {})
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    head = f"GET /v1/events/news HTTP/1.1\r\nauthorization: Bearer {node.token}\r\n\r\n"
    for _ in range(1000):
        stream = lab.enter_context(socket.create_connection(("127.0.0.1", node.http.base_url.port)))
        stream.sendall(head.encode())
        assert stream.recv(12) == b"HTTP/1.1 200"


def test_a_tls_port_serves_no_plain_http(tls_node):
    assert tls_node.url.startswith("https://")
    with pytest.raises(httpx.TransportError):
        httpx.get(tls_node.url.replace("https", "http") + "/healthz", trust_env=False)
    assert tls_node.stream("echo", 7)[-1]["payload"] == 7


def test_the_cli_calls_over_tls(lab, authority, tls_node):
    command = (binary("pillion"), "invoke", "echo", "7", "--json")
    command += ("--url", tls_node.url, "--token", tls_node.token)
    assert lab.start(*command).wait() != 0
    assert json.loads(lab.run(*command, env={**ENVIRONMENT, "SSL_CERT_FILE": str(authority)})) == 7


def test_a_token_works_from_its_creation_until_it_is_revoked(lab):
    node = Node(lab, {"bridges": [ECHO]})

    def create(role):
        options = ("--role", role, "--project", "default", "--json")
        return json.loads(node.cli("token", "create", f"a-{role}", *options))

    def status(token):
        headers = {"authorization": f"Bearer {token}"}
        return node.http.post("/v1/agents/echo/invoke", json=1, headers=headers).status_code

    reader, writer = create("reader"), create("writer")
    assert [status(it) for it in ("unknown", reader["token"], writer["token"])] == [401, 403, 200]
    listed = node.cli("token", "list")
    assert "a-writer" in listed
    assert writer["token"] not in listed
    node.cli("token", "revoke", writer["id"])
    assert status(writer["token"]) == 401


def test_promtool_accepts_the_metrics(lab):
    node = Node(lab, {"bridges": [ECHO]})
    node.invoke("echo", {"text": "hello"})
    node.http.post("/v1/agents/nobody/invoke")
    metrics = node.http.get("/metrics").raise_for_status().text
    assert 'target="echo"' in metrics
    (lab.dir / "metrics").write_text(metrics)
    lab.run("sh", "-c", '"$0" check metrics < metrics', peer("promtool") / "usr/bin/promtool")
