"""The plainest durable event log, as a yardstick: `plain_ingest.py FILE_OR_URL DATA EVENTS`."""

import random
import sqlite3
import sys
import time
from collections.abc import Iterator

BATCH = 100
EVENTS_IN_A_RUN = 20

SCHEMA = """
CREATE TABLE events (id text NOT NULL UNIQUE, run text NOT NULL, type text, at bigint, data text);
CREATE INDEX events_by_run ON events (run);
"""

Batches = Iterator[list[tuple[str, str, str, int, str]]]


def random_id() -> str:
    return f"{random.getrandbits(128):032x}"


def batches(data: str, events: int) -> Batches:
    for _ in range(events // BATCH):
        yield [
            (random_id(), run, "tool.completed", time.time_ns(), data)
            for run in [random_id() for _ in range(BATCH // EVENTS_IN_A_RUN)]
            for _ in range(EVENTS_IN_A_RUN)
        ]


def into_sqlite(file: str, work: Batches) -> float:
    db = sqlite3.connect(file)
    db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {SCHEMA}")
    start = time.perf_counter()
    for rows in work:
        with db:
            db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", rows)
    db.close()
    return time.perf_counter() - start


def into_postgres(url: str, work: Batches) -> float:
    import psycopg

    columns = "unnest(%b::text[], %b::text[], %b::text[], %b::bigint[], %b::text[])"
    insert = f"INSERT INTO events SELECT * FROM {columns}"
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(SCHEMA)
        start = time.perf_counter()
        for rows in work:
            db.execute(insert, [list(column) for column in zip(*rows, strict=True)])
        return time.perf_counter() - start


if __name__ == "__main__":
    store, data, events = sys.argv[1], sys.argv[2], int(sys.argv[3])
    into = into_postgres if "://" in store else into_sqlite
    print(events / into(store, batches(data, events)))
