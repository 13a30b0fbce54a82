"""What a benchmark row is, and when it has met its target."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from harness.lab import Lab

T = TypeVar("T")

# Runs one round of about the given number of seconds, and gives its figure.
Measure = Callable[[int], float]

CALLERS = 64
SMALL = 256
LARGE = 16 * 1024

# Where bare Rust itself misses a target, this share of its speed counts as meeting it.
SHARE_OF_CEILING = 0.8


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
    target: float
    prepare: Callable[[Lab], Sides[Measure]]
    unit: str = "/s"
    at_most: bool = False

    def verdict(self, figures: Sides[float]) -> str:
        bound = self.target * (figures.peer or 1)
        if figures.ours <= bound if self.at_most else figures.ours >= bound:
            return "met"
        if figures.ceiling is None or figures.ceiling >= bound:
            return "missed"
        share = figures.ours / figures.ceiling
        return f"{'met' if share >= SHARE_OF_CEILING else 'missed'}: {share:.0%} of the ceiling"


def text(size: int) -> str:
    """Prose of this length."""
    sentence = "Look up order 7 and tell the customer when the parcel will arrive. "
    return (sentence * (size // len(sentence) + 1))[:size]


def payload(size: int) -> str:
    """A JSON object of exactly this many bytes."""
    return json.dumps({"text": text(size - len('{"text":""}'))}, separators=(",", ":"))
