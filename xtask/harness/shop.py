"""A node that has been at work: a shop's support agent, with runs, lessons and evaluations."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

from harness.dialects import Say, ToolCall
from harness.events import reported
from harness.knowledge import report
from harness.lab import Lab
from harness.node import ECHO, Node
from harness.peers import binary
from harness.provider import Asked, Provider

Event = dict[str, Any]

LESSONS = {
    "days": ("Refunds reach the customer's card within 5 working days", "refunds"),
    "days-new": ("Refunds reach the customer's card within 10 working days", "refunds"),
    "delivered": ("Only a delivered order can be refunded; offer to cancel otherwise", "refunds"),
    "gift": ("A gift card purchase is refunded as store credit, never as cash", "refunds"),
    "customs": ("Parcels to Norway and Switzerland need a customs form", "shipping"),
    "cutoff": ("Orders placed after 14:00 leave the warehouse on the next day", "shipping"),
    "tracking": ("A tracking number works about two hours after the label is printed", "shipping"),
    "helmet": ("Helmets run one size small, so suggest the larger of two sizes", "sizing"),
    "gloves": ("Leather gloves stretch by half a size in the first month", "sizing"),
    "vat": ("An invoice for a business needs its VAT number", "billing"),
}


class Shop:
    """`node` serves the agent `support`, whose scripted model uses the sample MCP server."""

    def __init__(self, lab: Lab) -> None:
        self.refunds = True
        self._lab = lab
        shop = {"command": str(binary("pillion")), "args": ["sample-mcp"]}
        agent = {"model": "gpt", "tools": ["shop.*"], "description": "Answers customers."}
        bridges = [
            {"name": "shop", "type": "mcp_tool", "config": shop},
            Provider(lab, self._reply).bridges()[0],
            {"name": "support", "type": "agent", "config": agent},
            ECHO,
        ]
        self.node = Node(lab, {"bridges": bridges, "knowledge": {"embedding_model": "none"}})
        self.node.wait_for_target("shop.lookup_order")

    def ask(self, text: str) -> str:
        """Gives the agent a task, and returns the id of its run."""
        reply = self.node.http.post("/v1/agents/support/invoke", json={"text": text})
        return str(reply.raise_for_status().headers["x-run-id"])

    def evaluate(self) -> None:
        """Runs a suite whose case `refund` passes as long as `refunds` is set."""
        looks_up = {"tool_called": "lookup_order"}
        refunds = {"tool_called": "refund_order"}
        cases = [
            {"id": "status", "prompt": "Where is order 1002", "checks": [looks_up]},
            {"id": "refund", "prompt": "Refund order 1003", "checks": [refunds]},
        ]
        suite = self._lab.dir / "support.json"
        suite.write_text(json.dumps({"agent": "support", "trials": 2, "cases": cases}))
        place = ("--config", self.node.config, "--data", self.node.data)
        process = self._lab.start(binary("pillion"), "eval", suite, *place)
        if process.wait() != (0 if self.refunds else 1):
            raise AssertionError(process.report())

    def teach(self) -> None:
        """Adds `LESSONS`, of which `days-new` contradicts `days`."""
        events = [
            reported("", "knowledge.proposed", knowledge_id=name, proposition=text, topics=[topic])
            for name, (text, topic) in LESSONS.items()
        ]
        for name in ("delivered", "customs", "cutoff", "helmet"):
            events.append(reported("", "knowledge.confirmed", knowledge_id=name))
        link = {"knowledge_id": "days-new", "target_id": "days", "relation": "contradicts"}
        report(self.node, [*events, reported("", "knowledge.linked", **link)])

    def _reply(self, asked: Asked) -> Say:
        """Forgets the prefix of the order's id at first, and corrects that after the error."""
        messages = asked.body["messages"]
        task = next(message["content"] for message in messages if message["role"] == "user")
        number, turn = task.split()[-1], sum(message["role"] == "tool" for message in messages)
        calls = [("lookup_order", number), ("lookup_order", f"ORD-{number}")]
        if self.refunds and "efund" in task:
            calls.append(("refund_order", f"ORD-{number}"))
        if turn == len(calls):
            done = "is refunded" if len(calls) == 3 else "has left our warehouse"
            return Say(f"Order ORD-{number} {done}.")
        tool, order = calls[turn]
        return Say(calls=[ToolCall(f"shop__{tool}", {"order_id": order}, f"call_{turn}")])


def story(
    run: str, task: str, steps: int, minutes_ago: float = 60, end: str = "completed"
) -> list[Event]:
    """The events of a reported run: model and tool calls in turn, and a silence after the third."""
    clock = datetime.now(UTC) - timedelta(minutes=minutes_ago)
    events: list[Event] = []

    def add(seconds: float, event_type: str, **data: Any) -> None:
        nonlocal clock
        clock += timedelta(seconds=seconds)
        events.append({**reported(run, event_type, **data), "occurred_at": clock.isoformat()})

    add(0, "run.started", prompt=task, agent_id="warehouse")
    for step in range(steps):
        wait, call = 4 if step == 3 else 0.02, {"operation_id": str(step)}
        if step % 2 == 0:
            add(wait, "model.started", **call, model="gpt-4o-mini")
            tokens = {"input_tokens": 800 + 150 * step, "output_tokens": 60}
            add(
                1.1,
                "model.completed",
                **call,
                **tokens,
                model="gpt-4o-mini",
                content="Let me check.",
            )
        else:
            add(wait, "tool.started", **call, tool="stock", arguments={"shelf": step})
            add(0.3, "tool.completed", **call, tool="stock", output={"left": 12})
    if end != "running":
        add(0.01, f"run.{end}")
    return events
