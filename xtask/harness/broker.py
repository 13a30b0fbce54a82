"""NATS servers with JetStream that can be killed and started again, alone or as a cluster."""

import signal
from contextlib import suppress
from typing import Any

import httpx

from harness.lab import PATIENCE, Arg, Lab, free_port
from harness.peers import nats_server


class Broker:
    """One server. Its port and its streams outlive a restart, and `process` is the current one."""

    def __init__(self, lab: Lab, version: str = "newest", *options: Arg, wait: bool = True) -> None:
        self.port, self._monitor = free_port(), free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self._lab, self._http = (
            lab,
            lab.enter_context(httpx.Client(timeout=PATIENCE, trust_env=False)),
        )
        self._command = (
            *(nats_server(version), "-a", "127.0.0.1", "-p", self.port, "-m", self._monitor),
            *("-js", "-sd", lab.folder("jetstream"), *options),
        )
        self.start(wait=wait)

    def start(self, *, wait: bool = True) -> None:
        self.process = self._lab.start(*self._command)
        if wait:
            self.wait_until_ready()

    def kill(self) -> None:
        self.process.stop(signal.SIGKILL)

    def restart(self) -> None:
        self.kill()
        self.start()

    def wait_until_ready(self) -> None:
        """In a cluster, this waits for a leader too."""

        def healthy() -> bool:
            with suppress(httpx.TransportError):
                return self._get("healthz").is_success
            return False

        self.process.wait_until(healthy, "health")

    def connections(self) -> int:
        return int(self._get("connz").json()["num_connections"])

    def subscriptions(self) -> int:
        """Those of its clients, without JetStream's own."""
        return sum(client["subscriptions"] for client in self._get("connz").json()["connections"])

    def leads(self, stream: str) -> bool:
        """Whether this server of a cluster leads the stream whose name ends so."""
        name = self._get("varz").json()["server_name"]
        return any(it["cluster"].get("leader") == name for it in self._streams(stream))

    def replicas(self, stream: str) -> int:
        """How many copies that stream has, or 0 if none is on this server."""
        return sum(it["config"]["num_replicas"] for it in self._streams(stream))

    def _streams(self, ending: str) -> list[Any]:
        accounts = self._get("jsz?streams=true&config=true").json().get("account_details", [])
        streams = (it for account in accounts for it in account.get("stream_detail", []))
        return [stream for stream in streams if stream["name"].endswith(ending)]

    def _get(self, page: str) -> httpx.Response:
        return self._http.get(f"http://127.0.0.1:{self._monitor}/{page}")


def cluster(lab: Lab, version: str = "newest", size: int = 3) -> list[Broker]:
    """Servers that have found each other and elected a leader."""
    routes = [f"nats://127.0.0.1:{free_port()}" for _ in range(size)]
    shared = ("--cluster_name", "test", "--routes", ",".join(routes))
    brokers = [
        Broker(lab, version, "-n", f"server-{number}", "--cluster", route, *shared, wait=False)
        for number, route in enumerate(routes)
    ]
    for broker in brokers:
        broker.wait_until_ready()
    return brokers
