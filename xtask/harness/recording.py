"""Programs under `pillion run`, and what was recorded of them."""

import json
import os
from collections.abc import Mapping
from typing import Any

from harness.lab import Arg, Lab, Process
from harness.node import pillion
from harness.peers import binary
from harness.provider import KEY


def pointed_at(url: str) -> dict[str, str]:
    """The variables of a user whose two providers are both at `url`."""
    return {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
    }


def start_run(lab: Lab, variables: Mapping[str, str], *words: Arg) -> Process:
    """Starts `pillion run` at home in the lab, with no variable of the developer's but `PATH`."""
    plain = {"PATH": os.environ["PATH"], "HOME": str(lab.dir), "PILLION_EMBEDDING_MODEL": "none"}
    return lab.start(binary("pillion"), "run", *words, env={**plain, **variables})


def run(lab: Lab, variables: Mapping[str, str], *words: Arg) -> Process:
    """Runs a program that must succeed."""
    process = start_run(lab, variables, *words)
    if process.wait() != 0:
        raise AssertionError(process.report())
    return process


def recorded(lab: Lab) -> list[Any]:
    """All of every run in the lab's data folder, the oldest first."""
    listed = json.loads(pillion(lab, "runs", "list", "--json", "--limit", 500))["runs"]
    return [json.loads(pillion(lab, "runs", "show", run["id"], "--json")) for run in listed[::-1]]


def events(detail: Any, kind: str) -> list[Any]:
    """The data of a run's events of one type."""
    return [event["data"] for event in detail["events"] if event["type"] == kind]


def is_stored(lab: Lab, text: str) -> bool:
    return any(text.encode() in file.read_bytes() for file in lab.dir.glob(".pillion/journal*"))
