"""What a node costs while it does nothing."""

import time

import psutil

from bench.row import Figure, Measure, Row, Sides
from harness.lab import Lab
from harness.node import ECHO, Node


def idle_memory(lab: Lab) -> Sides[Measure]:
    node = Node(lab, {"bridges": [ECHO]})
    # One recorded call, so that what is set up on first use counts too.
    node.invoke("echo", {"text": "hello"})

    def resident(seconds: int) -> Figure:
        time.sleep(seconds)
        return Figure(psutil.Process(node.process.pid).memory_info().rss / 2**20)

    return Sides(resident)


ROWS = [Row("idle-memory", "An idle node, resident", "", 30, idle_memory, " MiB", at_most=True)]
