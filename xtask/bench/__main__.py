"""Runs benchmark rows and prints a Markdown table. `cargo xtask bench` starts it."""

import importlib
import os
import pkgutil
import re
import sys
from operator import attrgetter
from pathlib import Path

from bench import rows as families
from bench.row import Figure, Row, Sides
from harness.lab import Lab

COLUMNS = ["Row", "Work", "Pillion", "p50", "p99", "Peak", "Peer", "Bare Rust", "Ratio", "Target"]


def main(seconds: int, rounds: int, names: list[str]) -> None:
    rows = select(tuple(names))
    print(f"{machine()}; median of {rounds} rounds of {seconds} s.\n")
    print_line(COLUMNS)
    print_line(["---"] * len(COLUMNS))
    for row in rows:
        print_line(cells(row, measure(row, seconds, rounds)))


def select(names: tuple[str, ...]) -> list[Row]:
    modules = (f"{families.__name__}.{it.name}" for it in pkgutil.iter_modules(families.__path__))
    rows: list[Row] = [row for module in modules for row in importlib.import_module(module).ROWS]
    for name in names:
        if not any(row.name.startswith(name) for row in rows):
            sys.exit(f"no row {name}; there are: {', '.join(row.name for row in rows)}")
    return [row for row in rows if row.name.startswith(names or "")]


def measure(row: Row, seconds: int, rounds: int) -> Sides[Figure]:
    """Gives each side's round with the median value."""
    with Lab() as lab:
        sides = {name: side for name, side in vars(row.prepare(lab)).items() if side}
        taken = [{name: side(seconds) for name, side in sides.items()} for _ in range(rounds)]
    ranked = {name: sorted((it[name] for it in taken), key=attrgetter("value")) for name in sides}
    return Sides(**{name: figures[rounds // 2] for name, figures in ranked.items()})


def cells(row: Row, figures: Sides[Figure]) -> list[str]:
    def amount(figure: Figure | None) -> str:
        return f"{number(figure.value)}{row.unit}" if figure else ""

    ours, peer = figures.ours, figures.peer
    times = "\N{MULTIPLICATION SIGN}"
    bound = f"{'≤' if row.at_most else '≥'} {row.target or 0:g}{times if peer else row.unit}"
    return [
        f"`{row.name}`",
        row.work,
        amount(ours),
        duration(ours.p50) if ours.p50 else "",
        duration(ours.p99) if ours.p99 else "",
        f"{ours.peak / 2**20:,.0f} MiB" if ours.peak else "",
        f"{amount(peer)}, {row.peer}" if peer else "",
        amount(figures.ceiling),
        f"{number(ours.value / peer.value)}{times}" if peer else "",
        f"{bound}, {row.verdict(figures)}" if row.target else "",
    ]


def duration(seconds: float) -> str:
    for scale, unit in ((1, "s"), (1e-3, "ms")):
        if seconds >= scale * 0.9995:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def number(value: float) -> str:
    for scale, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= scale * 0.9995:
            return f"{value / scale:.3g}{suffix}"
    return f"{value:.3g}"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores, {model[1] if model else os.uname().machine}"


def print_line(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
