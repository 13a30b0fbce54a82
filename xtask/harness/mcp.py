"""Real MCP servers, and the bridge configs that reach them."""

import shutil
from pathlib import Path

from harness.lab import PATIENCE, Arg, Lab, Process
from harness.node import Config
from harness.peers import PROGRAMS, binary, peer


def stdio_bridge(name: str, *command: Arg) -> Config:
    program, *args = (str(word) for word in command)
    return _bridge(name, command=program, args=args)


def http_bridge(name: str, port: int) -> Config:
    return _bridge(name, transport="streamable_http", http_url=f"http://127.0.0.1:{port}/mcp")


def sample_bridge() -> Config:
    """Serves `sample.echo` from the server that is built into `pillion`."""
    return stdio_bridge("sample", binary("pillion"), "sample-mcp")


def npm_server(name: str) -> Path:
    """The reference server `filesystem` or `everything`. Both stop at revision 2025-11-25."""
    return peer("mcp-servers") / f"node_modules/.bin/mcp-server-{name}"


def python_server() -> list[Path]:
    """The command of `programs/mcp_server.py`, which speaks revision 2026-07-28."""
    return [peer("mcp-python") / "bin/python", PROGRAMS / "mcp_server.py"]


def start_everything(lab: Lab, port: int) -> Process:
    """Serves server-everything over HTTP, with an empty environment since a tool reveals it."""
    node = (shutil.which("node") or "node", "--require", PROGRAMS / "loopback.cjs")
    server = lab.start(*node, npm_server("everything"), "streamableHttp", env={"PORT": str(port)})
    server.wait_for_port(port)
    return server


def start_python_server(lab: Lab, port: int) -> Process:
    server = lab.start(*python_server(), port)
    server.wait_for_port(port)
    return server


def _bridge(name: str, **config: object) -> Config:
    return {"name": name, "type": "mcp_tool", "config": {**config, "timeout": PATIENCE}}
