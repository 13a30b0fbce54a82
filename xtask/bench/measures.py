"""Ways to take a figure: of a call that is repeated, of a whole command, and of a server."""

import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from bench.row import Figure, Measure
from harness.lab import ENVIRONMENT, Arg, Lab, Process
from harness.peers import peer


def timed(call: Callable[[], object], callers: int = 1, each: int = 1) -> Measure:
    """Repeats `call`, which checks its own reply and does `each` units of work, at least once."""

    def repeat(end: float) -> list[float]:
        times: list[float] = []
        while not times or time.monotonic() < end:
            started = time.monotonic()
            call()
            times.append(time.monotonic() - started)
        return times

    def measure(seconds: int) -> Figure:
        started = time.monotonic()
        with ThreadPoolExecutor(callers) as pool:
            times = [it for own in pool.map(repeat, [started + seconds] * callers) for it in own]
        return Figure.of(times, each * len(times) / (time.monotonic() - started))

    return measure


def command(
    lab: Lab, *words: Arg, expect: str, env: Mapping[str, str] = ENVIRONMENT, each: int = 1
) -> Measure:
    """Repeats a whole command, whose output must contain `expect`."""
    peaks = lab.folder("command") / "peaks"
    gnu_time = (peer("time") / "usr/bin/time", "--format=%M", "--append", "--output", peaks)

    def run() -> None:
        process = lab.start(*gnu_time, *words, env=env)
        # A wait with a timeout polls, which would add milliseconds to each time.
        if process.wait(None) != 0 or expect not in process.stdout:
            raise AssertionError(f"no {expect!r} from\n{process.report()}")

    def measure(seconds: int) -> Figure:
        figure = timed(run, each=each)(seconds)
        return replace(figure, peak=1024 * max(map(int, peaks.read_text().split())))

    return measure


def with_peak(server: Process, measure: Measure) -> Measure:
    """Adds the most memory that `server` has held since it started."""

    def round_(seconds: int) -> Figure:
        figure = measure(seconds)
        status = Path(f"/proc/{server.pid}/status").read_text()
        [kib] = re.findall(r"VmHWM:\s*(\d+)", status)
        return replace(figure, peak=1024 * int(kib))

    return round_
