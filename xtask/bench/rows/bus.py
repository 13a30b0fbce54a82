"""The library beside OpenAgentIO's Python SDK, in memory and over NATS."""

from functools import partial
from pathlib import Path

from bench.row import CALLERS, LARGE, SMALL, Figure, Measure, Row, Sides, payload
from harness.lab import Lab
from harness.peers import PROGRAMS, binary, peer, start_nats


def sdk() -> list[Path]:
    """The command that runs the SDK's side."""
    return [peer("openagentio") / "bin/python", PROGRAMS / "openagentio_bench.py"]


def in_memory(lab: Lab, work: str) -> Sides[Measure]:
    def side(*program: Path) -> Measure:
        load = ("call", work, payload(SMALL), CALLERS)
        return lambda seconds: Figure.printed(lab.run(*program, *load, seconds))

    return Sides(side(binary("driver")), side(*sdk()))


def over_nats(lab: Lab, work: str, size: int = SMALL, callers: int = CALLERS) -> Sides[Measure]:
    def side(*program: Path, prefix: str = "") -> Measure:
        nats = start_nats(lab)

        def measure(seconds: int) -> Figure:
            # A new responder for each round, since the count of events starts from zero.
            responder = lab.start(*program, f"{prefix}serve", nats)
            responder.wait_for_output("ready")
            rate = lab.run(*program, f"{prefix}call", work, payload(size), callers, seconds, nats)
            responder.stop()
            return Figure.printed(rate)

        return measure

    return Sides(side(binary("driver")), side(*sdk()), side(binary("driver"), prefix="bare-"))


SDK = "Python SDK"
ROWS = [
    Row("memory-invoke", "In-memory invoke", SDK, 50, partial(in_memory, work="invoke")),
    Row("memory-stream", "In-memory stream frames", SDK, 35, partial(in_memory, work="stream")),
    Row("nats-invoke", "NATS invoke", SDK, 7, partial(over_nats, work="invoke")),
    Row("nats-large", "NATS invoke, 16 KiB", SDK, 5, partial(over_nats, work="invoke", size=LARGE)),
    Row(
        "nats-single",
        "NATS invoke, one caller",
        SDK,
        2.5,
        partial(over_nats, work="invoke", callers=1),
    ),
    Row("nats-stream", "NATS stream frames", SDK, 14, partial(over_nats, work="stream")),
    Row("nats-publish", "NATS publish to a subscriber", SDK, 5, partial(over_nats, work="publish")),
]
