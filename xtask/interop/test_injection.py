"""Hints in the prompts of unmodified agents, of the model door and of the built-in agent."""

import json

import pytest

from harness.dialects import Say, ToolCall
from harness.knowledge import propose
from harness.node import Node, pillion
from harness.peers import PROGRAMS, peer
from harness.provider import Provider, in_turn
from harness.recording import events, pointed_at, recorded, run

NOTES = "<notes-from-earlier-runs>"
WORDS_ONLY = {"embedding_model": "none"}


def quote(country):
    return Say(calls=[ToolCall("quote_shipping", {"country": country})])


def without_notes(asked, detail):
    """The requests as they were before the one injection of a run."""
    [injected] = events(detail, "hint.injected")
    notes = json.dumps(injected["text"], ensure_ascii=False)[1:-1].encode()
    assert all(request.raw.count(notes) == 1 for request in asked)
    return [request.raw.replace(notes, b"") for request in asked]


def test_what_one_run_learns_is_in_the_prompt_of_the_next(lab):
    def ship(task, *options):
        provider = Provider(lab, in_turn(quote("Norway"), quote("NO"), Say("It is 12 EUR.")))
        agent = [peer("model-sdks") / "bin/python", PROGRAMS / "shipping_agent.py", task]
        run(lab, pointed_at(provider.url), *options, "--", *agent)
        return provider.asked

    first = ship("Get a shipping quote for a parcel to Norway", "--hints")
    assert not any(NOTES.encode() in request.raw for request in first)

    task = "What does shipping a parcel to Sweden cost?"
    hinted, plain = ship(task, "--hints"), ship(task)
    prompt = hinted[0].body["messages"][1]["content"]
    assert prompt.startswith(NOTES) and prompt.endswith(task)
    assert "ISO 3166" in prompt and "NO" in prompt
    detail = recorded(lab)[1]
    assert without_notes(hinted, detail) == [request.raw for request in plain]
    assert (detail["task"], detail["run"]["tool_calls"]) == (task, 2)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_every_turn_of_a_service_has_the_same_notes(lab, api):
    provider = Provider(lab, in_turn(Say(calls=[ToolCall("add", {"a": 2, "b": 3})]), Say("5")))
    pillion(lab, "knowledge", "add", "For 2 plus 3, use the tool add")
    agent = [peer("model-sdks") / "bin/python", PROGRAMS / "sdk_agent.py", api]
    run(lab, pointed_at(provider.url), "--hints", "--service", "--", *agent)
    [detail] = recorded(lab)
    assert len(without_notes(provider.asked, detail)) == 2
    assert (detail["task"], detail["run"]["status"]) == ("What is 2 plus 3?", "completed")


@pytest.mark.parametrize("inject", [False, True])
def test_one_setting_serves_the_door_and_the_built_in_agent(lab, inject):
    provider, task = Provider(lab, in_turn(Say("Done."))), "Deploy the billing service"
    bridges = [*provider.bridges(), {"name": "ops", "type": "agent", "config": {"model": "claude"}}]
    node = Node(lab, {"bridges": bridges, "knowledge": {**WORDS_ONLY, "inject": inject}})
    propose(node, {"k1": "Deploy the billing service only after its migration"})

    node.http.post("/v1/responses", json={"model": "gpt", "input": task}).raise_for_status()
    through_door = node.last_run()
    node.invoke("ops", {"text": task})
    for request, detail in zip(provider.asked, [through_door, node.last_run()], strict=True):
        assert (b"after its migration" in request.raw) == inject
        assert len(events(detail, "hint.injected")) == inject
        assert detail["task"] == task
