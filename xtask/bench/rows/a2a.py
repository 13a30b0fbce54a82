"""The A2A door beside the official Python server, each with an agent that echoes."""

import json

from bench.row import SMALL, Measure, Row, Sides, text
from bench.rows.http import recorded
from bench.wrk import wrk
from harness.lab import Lab, free_port
from harness.node import ECHO, Node
from harness.peers import PROGRAMS, peer


def send_message(lab: Lab) -> Sides[Measure]:
    node, port = Node(lab, {"agent": "echo", "bridges": [ECHO]}), free_port()
    python = peer("a2a-sdk") / "bin/python"
    lab.start(python, PROGRAMS / "a2a_server.py", port, "stream").wait_for_port(port)
    message = {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": text(SMALL - 16)}]}
    params = {"message": message}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})

    def side(url: str) -> Measure:
        done = "TASK_STATE_COMPLETED"
        return wrk(lab, url, node.token, body=body, expect=done, headers=["A2A-Version: 1.0"])

    return Sides(recorded(node, side(f"{node.url}/a2a")), side(f"http://127.0.0.1:{port}/rpc"))


ROWS = [Row("a2a", "A2A `SendMessage`, recorded", "Python `a2a-sdk` server", 20, send_message)]
