"""The `openai` and `anthropic` packages through the model door, to a script and to llama.cpp."""

import json

import httpx
import pytest

from harness.dialects import OUTPUT_TOKENS, Say, ToolCall
from harness.llama import start_llama
from harness.node import Node
from harness.peers import PROGRAMS, peer
from harness.provider import KEY, Provider, Raw, in_turn, model_bridge

APIS = {"gpt": ["chat", "responses"], "claude": ["messages"]}
each_dialect = pytest.mark.parametrize("model", APIS)


def ask(lab, node, model, apis=None):
    """What the packages read from each API of the model, without a stream and with one."""
    env = {
        "OPENAI_BASE_URL": f"{node.url}/v1",
        "OPENAI_API_KEY": node.token,
        "ANTHROPIC_BASE_URL": node.url,
        "ANTHROPIC_API_KEY": node.token,
    }
    program = (peer("model-sdks") / "bin/python", PROGRAMS / "ask_model.py")
    lines = lab.run(*program, model, *(apis or APIS[model]), env=env, timeout=200).splitlines()
    assert lines
    return [result for line in lines for result in json.loads(line)]


def start(lab, reply):
    provider = Provider(lab, in_turn(reply))
    return provider, Node(lab, {"bridges": provider.bridges()})


@each_dialect
def test_text_tool_calls_and_usage_arrive(lab, model):
    provider, node = start(lab, Say("Grüße aus Paris", [ToolCall("add", {"a": 1})]))
    expected = {"text": "Grüße aus Paris", "calls": [["add", {"a": 1}]], "tokens": OUTPUT_TOKENS}
    assert ask(lab, node, model) == [expected] * 2 * len(APIS[model])
    for asked in provider.asked:
        assert asked.body["model"] == "scripted"
        assert KEY in str(asked.headers)
        assert node.token not in str(asked)


@each_dialect
def test_a_rate_limit_is_the_providers_own(lab, model):
    _, node = start(lab, Raw.json(429, {"error": {"message": "slow down"}}, {"retry-after": "3"}))
    for result in ask(lab, node, model):
        assert (result["error"], result["retry_after"]) == ("RateLimitError", "3")
        assert "slow down" in result["message"]


def test_our_own_answers_are_read_by_both_packages(lab):
    _, node = start(lab, Say("unused"))
    both = ["claude", "gpt"]
    assert ask(lab, node, "gpt", ["models"])[0] == {"openai": both, "anthropic": both}
    for result in ask(lab, node, "gpt", ["messages"]) + ask(lab, node, "claude", ["chat"]):
        assert result["error"] == "BadRequestError"
        assert "does not translate" in result["message"]


def test_a_cut_stream_is_cut_and_recorded_as_failed(lab):
    begun = b'data: {"choices":[{"index":0,"delta":{"content":"Par"}}]}\n\n'
    _, node = start(lab, Raw(200, [begun], {"content-type": "text/event-stream"}, cut=True))
    got = bytearray()
    request = node.http.stream("POST", "/v1/chat/completions", json={"model": "gpt"})
    with request as reply, pytest.raises(httpx.RemoteProtocolError):
        for chunk in reply.iter_raw():
            got += chunk
    assert got == begun
    assert node.last_run()["run"]["status"] == "failed"


def test_bytes_survive_nats(lab, nats):
    chunks = [b'{\r\n "a": "\xe2\x82', b'\xac\xff"', b"\x00" * 2_000_000, b"}\n"]
    provider = Provider(lab, in_turn(Raw(418, chunks, {"x-ratelimit-limit-tokens": "9"})))
    Node(lab, {"bridges": provider.bridges(), "expose": ["gpt"]}, "--nats", nats)
    front = Node(lab, {}, "--nats", nats)
    reply = front.http.post("/v1/responses?a=b", json={"model": "gpt"})
    assert (reply.status_code, reply.headers["x-ratelimit-limit-tokens"]) == (418, "9")
    assert reply.content == b"".join(chunks)
    assert provider.asked[0].path == "/v1/responses?a=b"
    assert front.http.post("/v1/messages", json={"model": "claude"}).status_code == 404


def test_llama_cpp_answers_on_every_api(lab):
    url = start_llama(lab)
    bridges = [
        model_bridge("gpt", "openai_chat", f"{url}/v1"),
        model_bridge("claude", "anthropic_chat", url),
    ]
    node = Node(lab, {"bridges": bridges})
    for model in APIS:
        for result in ask(lab, node, model):
            assert result.get("text") and result["tokens"] > 0, result
    runs = node.get("/v1/runs")["runs"]
    assert runs and not [run for run in runs if run["status"] in ("failed", "cancelled")]

    plain = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8}
    for stream in (False, True):
        reply = json.loads(node.cli("invoke", "gpt", json.dumps({**plain, "stream": stream})))
        assert reply["choices"][0]["message"]["content"]
