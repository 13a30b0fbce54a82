"""The journal on PostgreSQL: durable ingest."""

from bench.row import SMALL, Figure, Measure, Row, Sides, payload
from harness.lab import Arg, Lab
from harness.peers import PROGRAMS, binary, peer
from harness.postgres import Postgres

# Ingest slows as tables grow, so the sides of a round write equally many events.
EVENTS_FOR_A_SECOND = 50_000


def ingest(lab: Lab) -> Sides[Measure]:
    server = Postgres(lab)

    def side(*program: Arg) -> Measure:
        def measure(seconds: int) -> Figure:
            url, events = server.database(), seconds * EVENTS_FOR_A_SECOND
            rate = Figure.printed(lab.run(*program, url, payload(SMALL), events, timeout=600))
            # No round pays for the checkpoint or the vacuum of the one before.
            server.sql(f"DROP DATABASE {url.rpartition('/')[2]} (FORCE)")
            return rate

        return measure

    return Sides(
        side(binary("driver"), "ingest"),
        side(peer("psycopg") / "bin/python", PROGRAMS / "plain_ingest.py"),
    )


ROWS = [Row("postgres-ingest", "Durable ingest, PostgreSQL", "a plain batch insert", 1, ingest)]
