"""That agent's MCP server. It notes each refund in `refunds.txt`."""

from pathlib import Path

from mcp.server.fastmcp import FastMCP

server = FastMCP("shop", log_level="WARNING")


@server.tool()
def refund_order(order_id: str) -> str:
    """Refunds an order."""
    if not order_id.startswith("ORD-"):
        raise ValueError("an order id begins with ORD-")
    with Path("refunds.txt").open("a") as refunds:
        print(order_id, file=refunds)
    return f"{order_id} is refunded"


server.run()
