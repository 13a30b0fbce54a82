"""A function as a Target that evaluators can call, with evidence of the tool that it uses."""

import os

from pillion import Observer, serve_target

ORDERS = {"7": "shipped"}


def support(text: str, observe: Observer) -> str:
    order = "".join(filter(str.isdigit, text))
    call = observe.tool_call("lookup_order", {"order": order})
    state = ORDERS.get(order, "unknown")
    observe.tool_result(call, state, is_error=order not in ORDERS)
    return f"Order {order} is {state}."


serve_target(support, "support", listen=os.environ.get("LISTEN", "127.0.0.1:7700"))
