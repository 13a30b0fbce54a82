"""The plainest durable event log, as a yardstick: `sqlite_ingest.py FILE DATA EVENTS`."""

import random
import sqlite3
import sys
import time

BATCH = 100
EVENTS_IN_A_RUN = 20

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE events (id TEXT NOT NULL UNIQUE, run TEXT NOT NULL, type TEXT, at INTEGER, data TEXT);
CREATE INDEX events_by_run ON events (run);
"""


def random_id() -> str:
    return f"{random.getrandbits(128):032x}"


def main(file: str, data: str, events: int) -> None:
    db = sqlite3.connect(file)
    db.executescript(SCHEMA)
    start = time.perf_counter()
    for _ in range(events // BATCH):
        rows = [
            (random_id(), run, "tool.completed", time.time_ns(), data)
            for run in [random_id() for _ in range(BATCH // EVENTS_IN_A_RUN)]
            for _ in range(EVENTS_IN_A_RUN)
        ]
        with db:
            db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", rows)
    db.close()
    print(events / (time.perf_counter() - start))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
