"""What a scripted model says, written as each provider API writes it."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

INPUT_TOKENS = 11
OUTPUT_TOKENS = 7


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any]
    id: str = "call_1"


@dataclass(frozen=True)
class Say:
    """A model's turn. A stream sends its text and each call's arguments word by word."""

    text: str = ""
    calls: Sequence[ToolCall] = ()


# The reply in one piece, and as the events of a stream.
Written = tuple[dict[str, Any], list[Any]]


def completions(say: Say, serial: str) -> Written:
    head = {"id": f"chatcmpl-{serial}", "created": 1, "model": "scripted"}
    usage = _usage("prompt_tokens", "completion_tokens")
    reason = "tool_calls" if say.calls else "stop"

    def chunk(delta: Any, finish_reason: str | None = None) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {**head, "object": "chat.completion.chunk", "choices": [choice]}

    message: dict[str, Any] = {"role": "assistant", "content": say.text or None}
    events = [chunk({"role": "assistant"}), *(chunk({"content": w}) for w in _words(say.text))]
    for index, call in enumerate(say.calls):
        arguments = json.dumps(call.arguments)
        named = {"id": call.id, "type": "function"}
        function = {"name": call.name, "arguments": arguments}
        message.setdefault("tool_calls", []).append({**named, "function": function})
        parts = [{**named, "function": {**function, "arguments": ""}}]
        parts += [{"function": {"arguments": word}} for word in _words(arguments)]
        events += [chunk({"tool_calls": [{"index": index, **part}]}) for part in parts]
    events += [chunk({}, reason), {**chunk({}), "choices": [], "usage": usage}]
    choice = {"index": 0, "message": message, "finish_reason": reason}
    whole = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    return whole, [*events, "[DONE]"]


def responses(say: Say, serial: str) -> Written:
    head = {"id": f"resp_{serial}", "object": "response", "created_at": 1, "model": "scripted"}
    output: list[Any] = []
    events: list[dict[str, Any]] = []

    def emit(kind: str, **fields: Any) -> None:
        events.append({"type": f"response.{kind}", "sequence_number": len(events), **fields})

    def add(item: dict[str, Any], empty: Any, steps: list[tuple[str, dict[str, Any]]]) -> None:
        place = {"output_index": len(output)}
        item = {"id": f"item_{serial}_{len(output)}", "status": "completed", **item}
        emit("output_item.added", **place, item={**item, **empty, "status": "in_progress"})
        for kind, fields in steps:
            emit(kind, **place, item_id=item["id"], **fields)
        emit("output_item.done", **place, item=item)
        output.append(item)

    emit("created", response={**head, "status": "in_progress", "output": []})
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        steps: list[tuple[str, dict[str, Any]]] = [
            ("content_part.added", {"content_index": 0, "part": {**part, "text": ""}}),
            *(
                ("output_text.delta", {"content_index": 0, "delta": word, "logprobs": []})
                for word in _words(say.text)
            ),
        ]
        add({"type": "message", "role": "assistant", "content": [part]}, {"content": []}, steps)
    for call in say.calls:
        arguments = json.dumps(call.arguments)
        steps = [("function_call_arguments.delta", {"delta": w}) for w in _words(arguments)]
        item = {"type": "function_call", "call_id": call.id, "name": call.name}
        add({**item, "arguments": arguments}, {"arguments": ""}, steps)
    usage = _usage("input_tokens", "output_tokens")
    whole = {**head, "status": "completed", "output": output, "usage": usage}
    emit("completed", response=whole)
    return whole, events


def messages(say: Say, serial: str) -> Written:
    head = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": "scripted"}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    stop = {"stop_reason": "tool_use" if say.calls else "end_turn", "stop_sequence": None}
    begun = {**head, "content": [], "usage": {**usage, "output_tokens": 1}}
    content: list[Any] = []
    events: list[Any] = [{"type": "message_start", "message": begun}]

    def add(block: dict[str, Any], empty: Any, deltas: list[Any]) -> None:
        place = {"index": len(content)}
        events.append({"type": "content_block_start", **place, "content_block": block | empty})
        events.extend({"type": "content_block_delta", **place, "delta": it} for it in deltas)
        events.append({"type": "content_block_stop", **place})
        content.append(block)

    if say.text:
        deltas = [{"type": "text_delta", "text": word} for word in _words(say.text)]
        add({"type": "text", "text": say.text}, {"text": ""}, deltas)
    for call in say.calls:
        words = _words(json.dumps(call.arguments))
        deltas = [{"type": "input_json_delta", "partial_json": word} for word in words]
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        add(block, {"input": {}}, deltas)
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return {**head, "content": content, **stop, "usage": usage}, events


# By the last word of the API's path.
APIS: dict[str, Callable[[Say, str], Written]] = {
    write.__name__: write for write in (completions, responses, messages)
}


def _usage(read: str, written: str) -> dict[str, int]:
    total = INPUT_TOKENS + OUTPUT_TOKENS
    return {read: INPUT_TOKENS, written: OUTPUT_TOKENS, "total_tokens": total}


def _words(text: str) -> list[str]:
    return re.findall(r"\S+\s*|\s+", text)
