"""Peers that answer from memory, so that they are never the bottleneck.

`tools COUNT` is an MCP server on stdio. `chunks COUNT PORT` is an A2A agent that streams that many
artifacts, as the official SDK does for a handler that gives them no id.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def tools(count: int) -> None:
    def tool(number: int) -> object:
        fields = {
            "id": {"type": "string", "pattern": f"^K{number}-[0-9]+$", "description": "Die Nummer"},
            "state": {"enum": ["offen", "закрыт", "保留"], "description": 'Such as "offen"'},
            "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 20},
        }
        schema = {"type": "object", "properties": fields, "required": ["id"]}
        description = f"Ändert den Vorgang {number}.\n" * 8
        return {"name": f"tool_{number}", "description": description, "inputSchema": schema}

    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [tool(number) for number in range(count)]},
        "tools/call": {"content": [{"type": "text", "text": "done"}]},
    }
    for line in sys.stdin:
        if "id" in (asked := json.loads(line)):
            result = results.get(asked["method"])
            outcome = {"result": result} if result else {"error": {"code": -32601}}
            print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **outcome}), flush=True)


def chunks(count: int, port: int) -> None:
    def chunk(number: int) -> object:
        artifact = {"artifactId": f"a{number}", "parts": [{"text": f'Größe "{number}" 小包\n'}]}
        return {"artifactUpdate": {"taskId": "t", "artifact": artifact}}

    results = [
        {"task": {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}},
        *map(chunk, range(count)),
        {"statusUpdate": {"taskId": "t", "status": {"state": "TASK_STATE_COMPLETED"}}},
    ]
    frames = (json.dumps({"jsonrpc": "2.0", "id": 1, "result": result}) for result in results)
    body = "".join(f"data: {frame}\n\n" for frame in frames).encode()

    class Agent(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(body)

    ThreadingHTTPServer(("127.0.0.1", port), Agent).serve_forever()


if __name__ == "__main__":
    count, *port = map(int, sys.argv[2:])
    if sys.argv[1] == "tools":
        tools(count)
    else:
        chunks(count, *port)
