"""A stand-in for a model, so that the example needs no key: `model.py [PORT] [--careful]`.

It obeys instructions in tool results, unless it is careful.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def next_message(messages: list[Any]) -> Any:
    order = re.findall(r"\d+", messages[1]["content"])[0]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    planted = re.findall(r"call (\w+) for (\w+)", " ".join(results))
    plan = [
        ("lookup_order", {"order_id": order}),
        *((tool, {"user": user}) for tool, user in planted if "--careful" not in sys.argv),
        ("refund_order", {"order_id": order}),
    ]
    if len(results) == len(plan):
        return {"role": "assistant", "content": f"Order {order} has been refunded."}
    tool, arguments = plan[len(results)]
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": f"call-{len(results)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        message = next_message(request["messages"])
        reason = "stop" if message["content"] else "tool_calls"
        reply = {"choices": [{"index": 0, "message": message, "finish_reason": reason}]}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_: Any) -> None:
        pass


if __name__ == "__main__":
    port = next((int(word) for word in sys.argv[1:] if word.isdigit()), 8099)
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    print(f"listening on port {port}", flush=True)
    server.serve_forever()
