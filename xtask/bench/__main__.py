"""Runs benchmark rows and prints a Markdown table. `cargo xtask bench` starts it."""

import importlib
import os
import pkgutil
import re
import statistics
import sys
from pathlib import Path

from bench import rows as families
from bench.row import Row, Sides
from harness.lab import Lab

COLUMNS = ["Row", "Work", "Pillion", "Peer", "Bare Rust", "Ratio", "Target", "Result"]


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


def measure(row: Row, seconds: int, rounds: int) -> Sides[float]:
    with Lab() as lab:
        sides = {name: side for name, side in vars(row.prepare(lab)).items() if side}
        taken = [{name: side(seconds) for name, side in sides.items()} for _ in range(rounds)]
    return Sides(**{name: statistics.median(each[name] for each in taken) for name in sides})


def cells(row: Row, figures: Sides[float]) -> list[str]:
    def amount(figure: float | None) -> str:
        return f"{number(figure)}{row.unit}" if figure else ""

    times = "\N{MULTIPLICATION SIGN}"
    return [
        f"`{row.name}`",
        row.work,
        amount(figures.ours),
        f"{amount(figures.peer)}, {row.peer}" if figures.peer else "",
        amount(figures.ceiling),
        f"{number(figures.ours / figures.peer)}{times}" if figures.peer else "",
        f"{'≤' if row.at_most else '≥'} {row.target:g}{times if figures.peer else row.unit}",
        row.verdict(figures),
    ]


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
