"""Durable events beside bare JetStream, and three nodes beside one."""

from functools import partial

from bench.row import CALLERS, SMALL, Figure, Measure, Row, Sides, at_sizes, payload
from harness.broker import Broker
from harness.lab import Lab
from harness.peers import binary, start_nats

# How many calls each node runs at once.
PLACES = 16


def durable(lab: Lab, work: str = "durable", size: int = CALLERS) -> Sides[Measure]:
    def side(command: str) -> Measure:
        def measure(seconds: int) -> Figure:
            # A new server for each round, so that every one begins with an empty stream.
            with Lab() as own:
                load = ("invoke", payload(SMALL), size, seconds, Broker(own).url)
                return Figure.printed(lab.run(binary("driver"), command, *load))

        return measure

    return Sides(side(work), side(f"bare-{work}"))


def nodes(lab: Lab) -> Sides[Measure]:
    def side(count: int) -> Measure:
        nats = start_nats(lab)
        for _ in range(count):
            lab.start(binary("driver"), "limited-serve", nats, PLACES).wait_for_output("ready")
        load = ("limited-call", "invoke", payload(SMALL), count * PLACES)
        return lambda seconds: Figure.printed(lab.run(binary("driver"), *load, seconds, nats))

    return Sides(side(3), side(1))


ROWS = [
    Row("fleet-durable", "Durable publish", "bare JetStream", 0.7, durable),
    Row("fleet-nodes", "Three nodes, handler limited by concurrency", "one node", 2.7, nodes),
    *at_sizes(
        "fleet-group",
        "A durable group, {} at once",
        "bare JetStream",
        1,
        partial(durable, work="group"),
    ),
]
