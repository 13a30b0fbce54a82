"""Namespaces: a network with nothing but loopback, and mounts that nobody else sees."""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CLONE_NEWNS = 0x2_0000
CLONE_NEWNET = 0x4000_0000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


@contextmanager
def loopback_only() -> Iterator[None]:
    """Moves this thread, and all that it starts, to a new network namespace. It needs root.

    Install peers first: no registry can be reached from inside.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open("rb") as home:
        _check(libc.unshare(CLONE_NEWNET))
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            yield
        finally:
            _check(libc.setns(home.fileno(), CLONE_NEWNET))


def private_mounts() -> None:
    """Makes what this process mounts from now on go with it. It needs root, and a single thread."""
    _check(ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS))
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


def _check(result: int) -> None:
    if result != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"cannot change a namespace, which needs root: {os.strerror(code)}")
