"""Runs the faults and prints their counts as Markdown. `cargo xtask faults` starts it."""

import functools
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from bench.__main__ import machine, print_line
from faults.counts import Counts
from faults.rig import FULL, SHORT, Form, Rig
from faults.scenarios import FAULTS
from harness.isolation import private_mounts
from harness.lab import Lab
from harness.postgres import Postgres

# It needs all the processors.
ALONE = "long-run"


def main(form: Form, names: tuple[str, ...]) -> None:
    for name in names:
        if not any(fault.startswith(name) for fault in FAULTS):
            sys.exit(f"no fault {name}; there are: {', '.join(FAULTS)}")
    chosen = [name for name in FAULTS if name.startswith(names or "")]
    private_mounts()
    began = time.monotonic()
    with Lab() as lab:
        run_one = functools.partial(run, form, Postgres(lab))
        pool = ThreadPoolExecutor(form.at_once)
        lab.callback(pool.shutdown, cancel_futures=True)
        results = list(pool.map(run_one, [name for name in chosen if name != ALONE]))
        results += map(run_one, {ALONE}.intersection(chosen))

    print(f"{machine()}; the {form.name} form, in {time.monotonic() - began:.0f} s.")
    totals = [[f"`{it.fault}`", *it.cells()] for it in results]
    print_table(["Fault", *Counts.COLUMNS], totals)
    figures = [[f"`{it.fault}`", *figure] for it in results for figure in it.figures]
    print_table(["Fault", "Measure", "Figure", "Required"], figures)
    if broken := [f"{it.fault}: {problem}" for it in results for problem in it.problems]:
        sys.exit("\n".join(["", "FAILED", *broken]))


def run(form: Form, database: Postgres, name: str) -> Counts:
    counts, began = Counts(name), time.monotonic()
    with Lab() as lab:
        try:
            FAULTS[name](Rig(lab, form, counts, database))
        except Exception:
            counts.problems.append(traceback.format_exc())
        if counts.problems:
            print(lab.report(), file=sys.stderr)
    verdict = "FAILED" if counts.problems else "passed"
    print(f"{name} {verdict} in {time.monotonic() - began:.0f} s", file=sys.stderr)
    return counts


def print_table(columns: list[str], rows: list[list[str]]) -> None:
    print()
    for row in [columns, ["---"] * len(columns), *rows]:
        print_line(row)


if __name__ == "__main__":
    main({"short": SHORT, "full": FULL}[sys.argv[1]], tuple(sys.argv[2:]))
