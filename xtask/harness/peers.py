"""Where peers and our own binaries are, and how the shared servers start."""

import functools
import json
import os
import subprocess
from pathlib import Path

from harness.lab import Lab

# Scripts that run in a peer's environment and not in the harness's.
PROGRAMS = Path(__file__).parent.parent / "programs"


@functools.cache
def peer(name: str) -> Path:
    """The folder of the peer described in `peers/NAME.yaml`, installed on first use."""
    return Path(subprocess.check_output([os.environ["XTASK"], "install", name], text=True).strip())


def binary(name: str) -> Path:
    """A program that xtask has built: `pillion`, `driver` or `examples/NAME`."""
    return Path(os.environ["XTASK_BINARIES"]) / name


def nats_server(version: str) -> Path:
    """The server's binary; `version` is `2.9` or `newest`."""
    return peer(f"nats-{version}") / "usr/sbin/nats-server"


def start_nats(lab: Lab, version: str = "newest", *options: str | Path) -> str:
    """Starts a NATS server and gives its URL."""
    folder = lab.folder("nats")
    server = lab.start(
        nats_server(version), "-a", "127.0.0.1", "-p", "-1", "--ports_file_dir", folder, *options
    )
    ports = server.wait_until(
        lambda: "".join(file.read_text() for file in folder.glob("*.ports")), "its port"
    )
    return str(json.loads(ports)["nats"][0])


def start_library_peer(lab: Lab, nats: str) -> None:
    """Starts `driver/src/peer.rs`, a program on the library, and waits until it serves."""
    lab.start(binary("driver"), "peer", nats).wait_for_output("ready")
