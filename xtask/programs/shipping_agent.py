"""An agent on OpenAI's SDK whose one tool takes only ISO country codes. It is given its task."""

import json
import sys
from typing import Any

from openai import OpenAI

SCHEMA = {"type": "object", "properties": {"country": {"type": "string"}}}
TOOLS: Any = [{"type": "function", "function": {"name": "quote_shipping", "parameters": SCHEMA}}]


def quote_shipping(country: str) -> str:
    if len(country) != 2:
        return f"Error: unknown country {country!r}, expected an ISO 3166 code"
    return "12 EUR"


def main(task: str) -> None:
    client = OpenAI()
    history: list[Any] = [
        {"role": "system", "content": "You work in a shop."},
        {"role": "user", "content": task},
    ]
    while True:
        reply = client.chat.completions.create(model="m", messages=history, tools=TOOLS)
        history.append(reply.choices[0].message)
        if not (calls := history[-1].tool_calls):
            return
        for call in calls:
            result = quote_shipping(**json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})


if __name__ == "__main__":
    main(sys.argv[1])
