"""A running `pillion serve`, and its clients."""

import json
import ssl
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from harness.lab import ENVIRONMENT, PATIENCE, Arg, Lab
from harness.peers import binary

Config = Mapping[str, Any]

ECHO: Config = {"name": "echo", "type": "echo"}


class Node:
    """A node with its own data folder and port, ready when the constructor returns.

    `config` is the content of its config file, and `options` are added to `pillion serve`.
    `http` is a client that holds the admin token; it checks certificates against `trust`.
    With a `port`, the node keeps its address when it is started again.
    """

    def __init__(
        self,
        lab: Lab,
        config: Config,
        *options: Arg,
        env: Mapping[str, str] | None = None,
        trust: ssl.SSLContext | None = None,
        port: int = 0,
        data: Path | None = None,
    ) -> None:
        folder = lab.folder("node")
        self.data = data or folder / "data"
        self.config = folder / "pillion.json"
        self.config.write_text(json.dumps(config))
        self.http = lab.enter_context(
            httpx.Client(timeout=PATIENCE, trust_env=False, verify=trust or True)
        )
        self._lab = lab
        self._options = ("--config", self.config, "--data", self.data, *options)
        self._listen = f"127.0.0.1:{port}"
        self._env = {**ENVIRONMENT, **(env or {})}
        self.start()

    def start(self) -> None:
        """Starts the node again on the same data, once `process` has stopped."""
        self.process = self._lab.start(
            binary("pillion"), "serve", "--listen", self._listen, *self._options, env=self._env
        )
        self.process.wait_until(self._ready, "readiness")
        self.token = (self.data / "admin.token").read_text().strip()
        self.http.base_url = httpx.URL(self.url)
        self.http.headers["authorization"] = f"Bearer {self.token}"

    def invoke(self, target: str, payload: Any, headers: Mapping[str, str] | None = None) -> Any:
        """The reply to a call through the HTTP door, which must succeed."""
        reply = self.http.post(f"/v1/agents/{target}/invoke", json=payload, headers=headers)
        return _json(reply)

    def stream(self, target: str, payload: Any) -> list[Any]:
        """Every envelope of a stream through the HTTP door."""
        reply = self.http.post(f"/v1/agents/{target}/stream", json=payload).raise_for_status()
        lines = reply.text.split("\n")
        return [json.loads(line[5:]) for line in lines if line.startswith("data:")]

    def get(self, path: str, **query: str | int) -> Any:
        """The JSON at a route, which must succeed."""
        return _json(self.http.get(path, params=query))

    def wait_for_target(self, name: str) -> None:
        """Waits until a bridge has found its server and serves this target."""
        self.process.wait_until(lambda: name in self.targets(), name)

    def targets(self) -> dict[str, Any]:
        return {target["name"]: target for target in self.get("/v1/targets")["targets"]}

    def last_run(self) -> Any:
        return json.loads(self.cli("runs", "show", "last", "--json"))

    def cli(self, *words: Arg) -> str:
        """What a client command prints about this node's data folder, running or not."""
        return pillion(self._lab, *words, "--data", self.data)

    def _ready(self) -> bool:
        # A node that was killed has left its old address behind, so read the file each time.
        with suppress(FileNotFoundError, json.JSONDecodeError, httpx.TransportError):
            self.url: str = json.loads((self.data / "node.json").read_text())["url"].rstrip("/")
            return self.http.get(f"{self.url}/readyz").is_success
        return False


def pillion(lab: Lab, *words: Arg) -> str:
    """Runs a `pillion` command that must succeed, and gives its stdout."""
    return lab.run(binary("pillion"), *words)


def _json(reply: httpx.Response) -> Any:
    if not reply.is_success:
        raise AssertionError(f"{reply.url.path} answered {reply.status_code}: {reply.text}")
    return reply.json()
