"""Asks MODEL through each API named, with the providers' own packages, and prints what they read.

Arguments: MODEL API... Addresses and keys come from the usual variables. Each API gives one line
of JSON: its result without a stream, and with one.
"""

import json
import sys
from typing import Any

import anthropic
import openai

MESSAGES: Any = [{"role": "user", "content": "What is the capital of France?"}]


def chat(model: str, stream: bool) -> dict[str, Any]:
    api = openai.OpenAI(max_retries=0).chat.completions
    request: Any = {"model": model, "messages": MESSAGES, "max_tokens": 64}
    if stream:
        with api.stream(**request, stream_options={"include_usage": True}) as events:
            reply = events.until_done().current_completion_snapshot
    else:
        reply = api.create(**request)
    message = reply.choices[0].message
    tools = [call.function for call in message.tool_calls or []]
    calls = [[tool.name, json.loads(tool.arguments)] for tool in tools]
    return {"text": message.content, "calls": calls, "tokens": reply.usage.completion_tokens}


def responses(model: str, stream: bool) -> dict[str, Any]:
    api = openai.OpenAI(max_retries=0).responses
    request: Any = {"model": model, "input": MESSAGES, "max_output_tokens": 64}
    reply = (
        list(api.create(**request, stream=True))[-1].response if stream else api.create(**request)
    )
    tools = [item for item in reply.output if item.type == "function_call"]
    calls = [[tool.name, json.loads(tool.arguments)] for tool in tools]
    return {"text": reply.output_text, "calls": calls, "tokens": reply.usage.output_tokens}


def messages(model: str, stream: bool) -> dict[str, Any]:
    api = anthropic.Anthropic(max_retries=0).messages
    request: Any = {"model": model, "messages": MESSAGES, "max_tokens": 64}
    if stream:
        with api.stream(**request) as events:
            reply = events.get_final_message()
    else:
        reply = api.create(**request)
    text = "".join(block.text for block in reply.content if block.type == "text")
    calls = [[block.name, block.input] for block in reply.content if block.type == "tool_use"]
    return {"text": text, "calls": calls, "tokens": reply.usage.output_tokens}


def models(_model: str, _stream: bool) -> dict[str, Any]:
    clients = {"openai": openai.OpenAI(), "anthropic": anthropic.Anthropic()}
    return {name: [it.id for it in client.models.list()] for name, client in clients.items()}


def attempt(api: str, model: str, stream: bool) -> dict[str, Any]:
    ask = {it.__name__: it for it in (chat, responses, messages, models)}[api]
    try:
        return ask(model, stream)
    except (openai.APIStatusError, anthropic.APIStatusError) as error:
        wait = error.response.headers.get("retry-after")
        return {"error": type(error).__name__, "message": error.message, "retry_after": wait}
    except Exception as error:
        return {"error": type(error).__name__}


if __name__ == "__main__":
    for name in sys.argv[2:]:
        print(json.dumps([attempt(name, sys.argv[1], stream) for stream in (False, True)]))
