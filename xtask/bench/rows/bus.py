"""The library beside OpenAgentIO's Python SDK, in memory and over NATS."""

import json
from functools import partial
from pathlib import Path

from bench.row import CALLERS, LARGE, SMALL, Figure, Measure, Row, Sides, at_sizes, payload, prose
from harness.lab import Arg, Lab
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
    side = partial(nats_side, lab, (work, payload(size), callers))
    return Sides(side(binary("driver")), side(*sdk()), side(binary("driver"), prefix="bare-"))


def nats_side(lab: Lab, load: tuple[Arg, ...], *program: Path, prefix: str = "") -> Measure:
    nats = start_nats(lab)

    def measure(seconds: int) -> Figure:
        # A new responder for each round, since the count of events starts from zero.
        responder = lab.start(*program, f"{prefix}serve", nats)
        responder.wait_for_output("ready")
        figure = Figure.printed(lab.run(*program, f"{prefix}call", *load, seconds, nats))
        responder.stop()
        return figure

    return measure


def large_text(lab: Lab, size: int) -> Sides[Measure]:
    file = lab.dir / "payload.json"
    file.write_text(json.dumps({"text": prose(size * 1000)}, ensure_ascii=False))
    side = partial(nats_side, lab, ("invoke", f"@{file}", 8), binary("driver"))
    return Sides(side(), side(prefix="bare-"))


def open_streams(lab: Lab, size: int) -> Sides[Measure]:
    def side(callers: int) -> Measure:
        load = ("call", "stream", payload(SMALL), callers)
        return lambda seconds: Figure.printed(lab.run(binary("driver"), *load, seconds))

    return Sides(side(size), side(CALLERS))


def open_streams_over_nats(lab: Lab, size: int) -> Sides[Measure]:
    def side(callers: int) -> Measure:
        return nats_side(lab, ("stream", payload(SMALL), callers), binary("driver"))

    return Sides(side(size), side(CALLERS))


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
    *at_sizes("nats-text", "NATS invoke, {} kB of non-ASCII text", "bare Rust", 90, large_text),
    *at_sizes("memory-open", "In-memory frames, {:,} streams", "64 streams", 1000, open_streams),
    *at_sizes("nats-open", "NATS frames, {:,} streams", "64 streams", 1000, open_streams_over_nats),
]
