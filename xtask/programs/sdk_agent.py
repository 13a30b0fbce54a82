"""A tool loop on a provider's own SDK. The argument is `chat`, `responses` or `messages`."""

import json
import sys
from typing import Any

TASK = "What is 2 plus 3?"
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}


def add(arguments: dict[str, int]) -> str:
    return str(arguments["a"] + arguments["b"])


def chat(history: list[Any]) -> Any:
    from openai import OpenAI

    client = OpenAI()
    tools = [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}]
    while True:
        reply = client.chat.completions.create(model="m", messages=history, tools=tools)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        history.append(message)
        for call in message.tool_calls:
            result = add(json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})


def responses(history: list[Any]) -> Any:
    from openai import OpenAI

    client = OpenAI()
    tools = [{"type": "function", "name": "add", "parameters": SCHEMA}]
    while True:
        *_, last = client.responses.create(model="m", input=history, tools=tools, stream=True)
        calls = [item for item in last.response.output if item.type == "function_call"]
        if not calls:
            return last.response.output_text
        history += last.response.output
        for call in calls:
            result = add(json.loads(call.arguments))
            history += [{"type": "function_call_output", "call_id": call.call_id, "output": result}]


def messages(history: list[Any]) -> Any:
    from anthropic import Anthropic

    client = Anthropic()
    tools = [{"name": "add", "input_schema": SCHEMA}]
    while True:
        with client.messages.stream(model="m", max_tokens=99, messages=history, tools=tools) as got:
            content = got.get_final_message().content
        calls = [block for block in content if block.type == "tool_use"]
        if not calls:
            return content[0].text
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": add(call.input)}
            for call in calls
        ]
        history += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]


if __name__ == "__main__":
    loop = {"chat": chat, "responses": responses, "messages": messages}[sys.argv[1]]
    print(loop([{"role": "user", "content": TASK}]))
