"""HAProxy, with the configuration that docs/deploy.md gives."""

import re
from pathlib import Path

from faults.client import Client
from harness.lab import Lab, free_port
from harness.peers import peer

MANUAL = Path(__file__).parents[2] / "docs/deploy.md"


class Balancer:
    """Listens on `port`, in front of three nodes."""

    def __init__(self, lab: Lab, nodes: list[int]) -> None:
        self.port, self._statistics = free_port(), free_port()
        config = MANUAL.read_text().split("```haproxy\n")[1].split("```")[0]
        ports = iter(nodes)
        config = re.sub(r"\S+\.internal:7700", lambda _: f"127.0.0.1:{next(ports)}", config)
        config = re.sub(r"bind .*", f"bind 127.0.0.1:{self.port}", config)
        config += f"listen statistics\n  bind 127.0.0.1:{self._statistics}\n  stats uri /\n"
        file = lab.folder("haproxy") / "haproxy.cfg"
        file.write_text(config)
        root = peer("haproxy")
        libraries = [root / "usr/lib", *root.glob("usr/lib/*-linux-*")]
        env = {"LD_LIBRARY_PATH": ":".join(map(str, libraries))}
        self._process = lab.start(root / "usr/sbin/haproxy", "-f", file, env=env)
        self._process.wait_for_port(self._statistics)

    def wait_until(self, node: int, state: str) -> None:
        """Waits until its checks have found a node `UP` or `DOWN`."""

        def states() -> list[str]:
            table = Client(self._statistics).open("/;csv").read().decode()
            return [row.split(",")[17] for row in table.splitlines() if row.startswith("nodes,")]

        self._process.wait_until(lambda: states()[node] == state, f"node {node} to be {state}")
