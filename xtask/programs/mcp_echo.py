"""The official Python SDK's MCP server at its fastest: stateless, plain JSON, and no log."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("echo", log_level="WARNING")


@server.tool()
async def echo(text: str) -> str:
    """Gives the text back."""
    return text


if __name__ == "__main__":
    port = int(sys.argv[1])
    server.run(
        "streamable-http", host="127.0.0.1", port=port, stateless_http=True, json_response=True
    )
