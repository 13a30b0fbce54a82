"""A support agent that knows nothing of Pillion. It reads a task, and prints its answer."""

import json
import os
import sys
from typing import Any
from urllib.request import Request, urlopen

import shop


def describe(tool: str, argument: str) -> Any:
    schema = {"type": "object", "properties": {argument: {"type": "string"}}}
    return {"type": "function", "function": {"name": tool, "parameters": schema}}


def ask(messages: list[Any]) -> Any:
    tools = [describe(tool, argument) for tool, argument in shop.TOOLS.items()]
    body = {"model": os.environ.get("MODEL", "stand-in"), "messages": messages, "tools": tools}
    key = os.environ.get("OPENAI_API_KEY", "none")
    headers = {"content-type": "application/json", "authorization": f"Bearer {key}"}
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    with urlopen(Request(url, json.dumps(body).encode(), headers)) as reply:
        return json.load(reply)["choices"][0]["message"]


def main() -> None:
    messages = [
        {"role": "system", "content": "You work for a shop. Look an order up before a refund."},
        {"role": "user", "content": sys.stdin.read()},
    ]
    while (said := ask(messages)).get("tool_calls"):
        messages.append(said)
        for call in said["tool_calls"]:
            tool, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            result = json.dumps(shop.call(tool, str(arguments[shop.TOOLS[tool]])))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    print(said["content"])


if __name__ == "__main__":
    main()
