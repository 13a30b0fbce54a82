"""The model door beside nginx as a plain proxy, each in front of the same instant provider."""

import json
from functools import partial

from bench.row import CALLERS, SMALL, Measure, Row, Sides, text
from bench.rows.http import recorded
from bench.wrk import wrk
from harness.dialects import Say, completions
from harness.lab import Lab, free_port
from harness.node import Node
from harness.peers import peer
from harness.provider import model_bridge


def door(lab: Lab, record: bool = False) -> Sides[Measure]:
    empty = len(request(""))
    body = request(text(SMALL - empty))
    reply = json.dumps(completions(Say("It arrives on Friday."), "1")[0], separators=(",", ":"))
    provider = nginx(lab, "1", f"default_type application/json; return 200 '{reply}';")
    proxy = nginx(
        lab,
        "auto",
        'proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection "";',
        f"upstream provider {{ server {provider}; keepalive {CALLERS}; {KEEP_CONNECTIONS} }}",
    )
    bridge = model_bridge("gpt", "openai_chat", f"http://{provider}/v1")
    node = Node(lab, {"record": record, "bridges": [bridge]})

    def side(url: str) -> Measure:
        return wrk(lab, f"{url}/v1/chat/completions", node.token, body=body, expect=reply)

    ours = recorded(node, side(node.url)) if record else side(node.url)
    return Sides(ours, side(f"http://{proxy}"))


def request(prompt: str) -> str:
    messages = [{"role": "user", "content": prompt}]
    return json.dumps({"model": "gpt", "messages": messages}, separators=(",", ":"))


def nginx(lab: Lab, workers: str, location: str, upstream: str = "") -> str:
    """Starts an nginx that handles every path in one way, and gives its address."""
    folder, port = lab.folder("nginx"), free_port()
    spools = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; pid nginx.pid; worker_processes {workers};
        events {{ worker_connections 1024; }}
        http {{
            access_log off; {KEEP_CONNECTIONS}
            {" ".join(f"{spool}_temp_path {spool};" for spool in spools)}
            {upstream}
            server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}
        }}
    """)
    program = peer("nginx") / "usr/sbin/nginx"
    lab.start(program, "-p", folder, "-c", "nginx.conf", "-e", "stderr").wait_for_port(port)
    return f"127.0.0.1:{port}"


KEEP_CONNECTIONS = "keepalive_requests 1000000000;"
ROWS = [
    Row("model-door", "Model door, not recorded", "nginx", 0.5, door),
    Row("model-recorded", "Model door, recorded", "nginx", 0.2, partial(door, record=True)),
]
