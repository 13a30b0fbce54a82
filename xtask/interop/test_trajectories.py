"""Public agent trajectories, played through the model door with nothing that names their runs."""

import gzip
import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness.node import Node
from harness.provider import Asked, Provider, Raw

AT_ONCE = 16
# The node passes this header on, and neither links nor records by it.
SCRIPT = "idempotency-key"

Message = dict[str, Any]
Story = tuple[str, tuple[tuple[str, str, str], ...], str | None]


def test_every_run_is_recorded_with_exactly_its_tools(lab, shared):
    conversations = load(shared)

    def replay(asked: Asked) -> Raw:
        messages = conversations[int(asked.headers[SCRIPT])]
        message = messages[len(asked.body["messages"])]
        return Raw.json(200, {"choices": [{"message": message, "finish_reason": "stop"}]})

    node = Node(lab, {"bridges": Provider(lab, replay).bridges()})

    def play(number: int) -> list[str]:
        messages = conversations[number]
        replies = [
            node.http.post(
                "/v1/chat/completions",
                json={"model": "gpt", "messages": messages[:place]},
                headers={SCRIPT: str(number)},
            ).raise_for_status()
            for place, message in enumerate(messages)
            if message["role"] == "assistant"
        ]
        return [reply.headers["x-run-id"] for reply in replies]

    with ThreadPoolExecutor(AT_ONCE) as pool:
        runs = {run for played in pool.map(play, range(len(conversations))) for run in played}

    wanted = Counter(story for messages in conversations for story in tasks(messages))
    recorded = Counter(story_of(node.get(f"/v1/runs/{run}")) for run in runs)
    missing, extra = list((wanted - recorded).elements()), list((recorded - wanted).elements())
    print(f"{len(conversations)} conversations, {len(runs)} runs, {len(extra)} redacted")
    for story in extra:
        original = next((one for one in missing if redacts(story, one)), None)
        assert original is not None, story
        missing.remove(original)
    assert missing == []


def test_runs_are_shown_and_compared(lab, shared):
    first = next(messages for messages in load(shared) if messages[2].get("tool_calls"))
    first = [*first[:4], {"role": "assistant", "content": "Done."}]
    second = [*first[:3], {**first[3], "content": "Something else"}, first[4]]

    def replay(asked: Asked) -> Raw:
        return Raw.json(200, {"choices": [{"message": first[len(asked.body["messages"])]}]})

    node = Node(lab, {"bridges": Provider(lab, replay).bridges()})
    runs = []
    for messages in first, second:
        for place in (n for n, message in enumerate(messages) if message["role"] == "assistant"):
            body = {"model": "gpt", "messages": messages[:place]}
            run = node.http.post("/v1/chat/completions", json=body).headers["x-run-id"]
        runs.append(run)

    shown, compared = node.cli("runs", "show", "last"), node.cli("runs", "compare", *runs)
    print(shown, compared)
    assert "result     Something else" in shown
    assert "tokens   unknown" in shown
    assert "First difference: the result of step 2" in compared
    assert "No step differs" in node.cli("runs", "compare", runs[0], runs[0])


def load(shared: Path) -> list[list[Message]]:
    conversations = []
    for file in sorted((shared / "data" / "trajectories").glob("*.jsonl.gz")):
        for line in gzip.decompress(file.read_bytes()).splitlines():
            messages = json.loads(line)["messages"]
            # A result reaches the door only in a further request.
            if messages[-1]["role"] == "tool":
                messages.append({"role": "assistant", "content": "Goodbye."})
            conversations.append(messages)
    assert conversations
    # Alike conversations run at the same time.
    return sorted(conversations, key=lambda messages: json.dumps(messages[:2]))


def tasks(messages: list[Message]) -> list[Story]:
    """Each turn of the person's, with its tool calls and its final answer."""
    stories: list[Story] = []
    task, asked, tools = "", {}, []
    for message in messages:
        if message["role"] == "user":
            task = message["content"].strip()
        elif message["role"] == "tool":
            call = asked[message["tool_call_id"]]
            tools.append((call["name"], plain(json.loads(call["arguments"])), message["content"]))
        elif message.get("tool_calls"):
            asked = {call["id"]: call["function"] for call in message["tool_calls"]}
        elif message["role"] == "assistant":
            answer = message["content"] or ""
            stories.append((task, tuple(tools), answer if answer.strip() else None))
            tools = []
    return stories


def story_of(detail: Any) -> Story:
    tools = [step for step in detail["steps"] if step["kind"] == "tool"]
    run = detail["run"]
    assert (run["status"], run["tool_calls"]) == ("completed", len(tools)), detail["steps"]
    calls = tuple((step["name"], plain(step["arguments"]), step["result"]) for step in tools)
    return detail["task"], calls, detail["answer"]


def plain(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def redacts(recorded: Any, original: Any) -> bool:
    """Whether the two differ only where `recorded` says that something was removed."""
    if isinstance(recorded, tuple):
        return len(recorded) == len(original) and all(map(redacts, recorded, original))
    if recorded is None or original is None:
        return recorded is original
    kept = map(re.escape, re.split(r"<redacted:\w+>", recorded))
    return re.fullmatch(".+".join(kept), original, re.DOTALL) is not None
