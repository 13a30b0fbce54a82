"""The npm package as a client of a node, and commands that start a node of their own."""

import json
import shutil
from functools import partial

from bench.measures import command
from bench.row import SMALL, Figure, Measure, Sides, at_sizes, prose
from harness import npm
from harness.lab import Lab
from harness.node import ECHO, Config, Node
from harness.peers import PROGRAMS, binary


def typescript(lab: Lab, works: list[str], size: int, text: str) -> Sides[Measure]:
    node = Node(lab, {"record": False, "bridges": [ECHO]})
    env = npm.project(lab, PILLION_URL=node.url, PILLION_TOKEN=node.token)
    program = shutil.copy(PROGRAMS / "typescript_sizes.mjs", lab.dir)
    (lab.dir / "text.txt").write_text(text)

    def measure(work: str, seconds: int) -> Figure:
        return Figure.printed(lab.run("node", program, work, size, seconds, env=env))

    return Sides(*(partial(measure, work) for work in works))


def invoke(lab: Lab, size: int) -> Sides[Measure]:
    return typescript(lab, ["invoke", "fetch"], size, prose(size))


def follow(lab: Lab, size: int) -> Sides[Measure]:
    return typescript(lab, ["follow"], size, prose(SMALL))


def one_shot(lab: Lab, bridges: list[Config]) -> Sides[Measure]:
    config = json.dumps({"bridges": [*bridges, ECHO]}, ensure_ascii=False, indent=2)
    (lab.dir / "pillion.yaml").write_text(config)
    return Sides(command(lab, binary("pillion"), "invoke", "echo", '"Größe"', expect="Größe"))


def large_config(lab: Lab, size: int) -> Sides[Measure]:
    model = {"base_url": "http://127.0.0.1:1/v1", "model": "m"}
    agent = {"model": "model", "instruction": prose(1000)}
    agents: list[Config] = [
        {"name": f"agent{at}", "type": "agent", "config": agent} for at in range(size)
    ]
    return one_shot(lab, [{"name": "model", "type": "openai_chat", "config": model}, *agents])


def slow_servers(lab: Lab, size: int) -> Sides[Measure]:
    script = 'sleep 0.3; exec "$0" sample-mcp'
    slow = {"command": "sh", "args": ["-c", script, str(binary("pillion"))]}
    return one_shot(
        lab, [{"name": f"slow{at}", "type": "mcp_tool", "config": slow} for at in range(size)]
    )


ROWS = [
    *at_sizes("typescript-invoke", "npm package, invoke of {:,} bytes", "`fetch`", 100_000, invoke),
    *at_sizes("typescript-follow", "npm package, events to {:,} open streams", "", 100, follow),
    *at_sizes("command-config", "`pillion invoke`, config of {:,} agents", "", 100, large_config),
    *at_sizes("command-servers", "`pillion invoke`, slow MCP servers: {:,}", "", 1, slow_servers),
]
