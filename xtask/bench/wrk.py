"""HTTP load from wrk, with every reply checked."""

from collections.abc import Sequence
from pathlib import Path

from bench.row import CALLERS, Figure, Measure
from harness.lab import PATIENCE, Lab
from harness.peers import peer


def wrk(
    lab: Lab,
    url: str,
    token: str,
    *,
    expect: str,
    body: str = "",
    callers: int = CALLERS,
    headers: Sequence[str] = (),
) -> Measure:
    """Measures replies per second. A body makes it a POST; each reply must contain `expect`."""
    root = peer("wrk")
    env = {"LD_LIBRARY_PATH": ":".join(str(folder) for folder in root.glob("usr/lib/*-linux-*"))}
    script = Path(__file__).with_suffix(".lua")
    # A command line could not hold a large body.
    files = lab.folder("wrk")
    (files / "expect").write_text(expect)
    (files / "body").write_text(body)

    def measure(seconds: int) -> Figure:
        options = ["-t1", f"-c{callers}", f"-d{seconds}s", f"--timeout={PATIENCE:g}s", "-s", script]
        options += [f"--header={header}" for header in headers]
        command = [root / "usr/bin/wrk", *options, url, "--", token, files]
        return Figure.printed(lab.run(*map(str, command), env=env))

    return measure
