"""The Python package: beside OpenAgentIO's Python SDK, and under large work."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from bench.row import CALLERS, SMALL, Figure, Measure, Row, Sides, at_sizes, payload, prose
from bench.rows.bus import SDK, sdk
from harness import wheel
from harness.lab import ENVIRONMENT, Arg, Lab
from harness.peers import PROGRAMS, start_nats


def sides(lab: Lab, work: str, over_nats: bool) -> Sides[Measure]:
    def side(*program: Path, env: Mapping[str, str] = ENVIRONMENT) -> Measure:
        load: tuple[Arg, ...] = (*program, "call", work, payload(SMALL), CALLERS)
        if not over_nats:
            return lambda seconds: Figure.printed(lab.run(*load, seconds, env=env))
        nats = start_nats(lab)

        def measure(seconds: int) -> Figure:
            # A new responder for each round, since the count of events starts from zero.
            responder = lab.start(*program, "serve", nats, env=env)
            responder.wait_for_output("ready")
            rate = lab.run(*load, seconds, nats, env=env)
            responder.stop()
            return Figure.printed(rate)

        return measure

    ours = (wheel.program("python"), PROGRAMS / "python_bench.py")
    return Sides(side(*ours, env=wheel.variables("openagentio")), side(*sdk()))


def sized(works: list[str], lab: Lab, size: int) -> Sides[Measure]:
    (lab.dir / "text.txt").write_text(prose(SMALL))
    program = (wheel.program("python"), PROGRAMS / "python_sizes.py")

    def measure(work: str, seconds: int) -> Figure:
        return Figure.printed(lab.run(*program, work, size, seconds, env=wheel.variables()))

    return Sides(*(partial(measure, work) for work in works))


ROWS = [
    Row(
        f"python-{'nats' if over_nats else 'memory'}-{work}",
        f"Python package, {'NATS' if over_nats else 'in-memory'} {title}",
        SDK,
        2,
        partial(sides, work=work, over_nats=over_nats),
    )
    for over_nats in (False, True)
    for work, title in [("invoke", "invoke"), ("stream", "stream frames"), ("publish", "publish")]
]
ROWS += [
    row
    for name, title, peer, usual, works in [
        ("large", "invoke of {:,} bytes", "`json` alone", 100_000, ["invoke", "recode"]),
        ("open", "frames of {:,} open streams", "", 1000, ["streams"]),
        ("observe", "{:,} tool calls reported in a run", "", 100, ["observe"]),
    ]
    for row in at_sizes(
        f"python-{name}", f"Python package, {title}", peer, usual, partial(sized, works)
    )
]
