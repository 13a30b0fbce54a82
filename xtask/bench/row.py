"""What a benchmark row is, and when it has met its target."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Self, TypeVar

from harness.lab import Lab

T = TypeVar("T")

CALLERS = 64
SMALL = 256
LARGE = 16 * 1024

# Where bare Rust itself misses a target, this share of its speed counts as meeting it.
SHARE_OF_CEILING = 0.8


@dataclass(frozen=True)
class Figure:
    """What one round gave: `value` in the row's unit, latencies in seconds, and peak bytes."""

    value: float
    p50: float | None = None
    p99: float | None = None
    peak: float | None = None

    @classmethod
    def of(cls, times: Sequence[float], value: float) -> Self:
        """With the percentiles of `times`."""
        ranked = sorted(times)
        return cls(value, ranked[len(ranked) // 2], ranked[len(ranked) * 99 // 100])

    @classmethod
    def printed(cls, output: str) -> Self:
        """From a program whose last line gives the fields in order, as far as it knows them."""
        return cls(*map(float, output.splitlines()[-1].split()))


# Runs one round of about the given number of seconds.
Measure = Callable[[int], Figure]


@dataclass(frozen=True)
class Sides(Generic[T]):
    """Pillion, what it is compared with, and bare Rust doing the least that the work allows."""

    ours: T
    peer: T | None = None
    ceiling: T | None = None


@dataclass(frozen=True)
class Row:
    """`target` bounds ours divided by the peer's figure, or ours alone if there is no peer."""

    name: str
    work: str
    peer: str
    target: float | None
    prepare: Callable[[Lab], Sides[Measure]]
    unit: str = "/s"
    at_most: bool = False

    def verdict(self, figures: Sides[Figure]) -> str:
        ours, ceiling = figures.ours.value, figures.ceiling
        bound = (self.target or 0) * (figures.peer.value if figures.peer else 1)
        if ours <= bound if self.at_most else ours >= bound:
            return "met"
        if ceiling is None or ceiling.value >= bound:
            return "missed"
        share = ours / ceiling.value
        return f"{'met' if share >= SHARE_OF_CEILING else 'missed'}: {share:.0%} of the ceiling"


def at_sizes(
    name: str, work: str, peer: str, usual: int, prepare: Callable[..., Sides[Measure]]
) -> list[Row]:
    """Rows without a target, for `prepare(lab, size=...)` at the usual size and ten times that.

    `work` has a place for the size, as in "{:,} tools".
    """
    sizes = {f"{name}-1x": usual, f"{name}-10x": usual * 10}
    return [
        Row(name, work.format(size), peer, None, partial(prepare, size=size))
        for name, size in sizes.items()
    ]


def prose(size: int) -> str:
    """About this many bytes in several scripts, with characters that JSON must escape."""
    sentence = 'Größe 42 für "Zoë":\t пункт выдачи №7.\n小包は金曜日に届きます 📦 C:\\orders. '
    return (sentence * (size // len(sentence.encode()) + 1)).encode()[:size].decode(errors="ignore")


def text(size: int) -> str:
    """Prose of this length."""
    sentence = "Look up order 7 and tell the customer when the parcel will arrive. "
    return (sentence * (size // len(sentence) + 1))[:size]


def payload(size: int) -> str:
    """A JSON object of exactly this many bytes."""
    return json.dumps({"text": text(size - len('{"text":""}'))}, separators=(",", ":"))
