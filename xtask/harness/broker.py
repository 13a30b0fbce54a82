"""NATS servers with JetStream that can be killed and started again, alone or as a cluster."""

import signal
from contextlib import suppress

import httpx

from harness.lab import Arg, Lab, free_port
from harness.peers import nats_server


class Broker:
    """One server. Its port and its streams outlive a restart, and `process` is the current one."""

    def __init__(self, lab: Lab, version: str = "newest", *options: Arg, wait: bool = True) -> None:
        self.port, self._monitor = free_port(), free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self._lab = lab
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

    def _get(self, page: str) -> httpx.Response:
        return httpx.get(f"http://127.0.0.1:{self._monitor}/{page}", trust_env=False)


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
