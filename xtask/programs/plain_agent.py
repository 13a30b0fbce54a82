"""An agent that starts at once: `plain_agent.py [TASK]`, or `plain_agent.py --servers FILE`.

It asks the model `gpt` once, about its argument or its stdin. With a file of MCP servers, its task
is what the tool `echo` of the server `shop` gives back.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.request import Request, urlopen


def echo(servers: str) -> str:
    shop = json.loads(Path(servers).read_text())["mcpServers"]["shop"]
    command, env = [shop["command"], *shop["args"]], os.environ | shop.get("env", {})
    params = {"name": "echo", "arguments": {"text": "Hello"}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as server:
        assert server.stdin and server.stdout
        print(json.dumps(call), file=server.stdin, flush=True)
        return str(json.loads(server.stdout.readline())["result"]["content"][0]["text"])


def ask(task: str) -> str:
    body = json.dumps({"model": "gpt", "messages": [{"role": "user", "content": task}]})
    key = os.environ.get("OPENAI_API_KEY", "none")
    headers = {"content-type": "application/json", "authorization": f"Bearer {key}"}
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    with urlopen(Request(url, body.encode(), headers)) as reply:
        return str(json.load(reply)["choices"][0]["message"]["content"])


match sys.argv[1:]:
    case ["--servers", servers]:
        print(ask(echo(servers)))
    case words:
        print(ask(" ".join(words) or sys.stdin.read()))
