"""The plainest event log on PostgreSQL, as a yardstick: `postgres_ingest.py URL DATA EVENTS`."""

import random
import sys
import time

import psycopg

BATCH = 100
EVENTS_IN_A_RUN = 20

SCHEMA = """
CREATE TABLE events (id text NOT NULL UNIQUE, run text NOT NULL, type text, at bigint, data text);
CREATE INDEX events_by_run ON events (run);
"""

INSERT = """
INSERT INTO events
SELECT * FROM unnest(%b::text[], %b::text[], %b::text[], %b::bigint[], %b::text[])
"""


def random_id() -> str:
    return f"{random.getrandbits(128):032x}"


def main(url: str, data: str, events: int) -> None:
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(SCHEMA)
        start = time.perf_counter()
        for _ in range(events // BATCH):
            rows = [
                (random_id(), run, "tool.completed", time.time_ns(), data)
                for run in [random_id() for _ in range(BATCH // EVENTS_IN_A_RUN)]
                for _ in range(EVENTS_IN_A_RUN)
            ]
            db.execute(INSERT, [list(column) for column in zip(*rows, strict=True)])
        print(events / (time.perf_counter() - start))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
