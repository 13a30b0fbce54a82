"""Large SQLite journals, made by copying the rows of five reported runs with SQL."""

import atexit
import functools
import shutil
import sqlite3
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bench.row import SMALL, payload, prose
from harness.events import BATCH, EVENTS, reported
from harness.lab import Lab
from harness.node import Node
from harness.peers import binary

# Copy `n` of the batch happened and was received `n` seconds after this, and has `n` in its ids.
EPOCH = 1_700_000_000
MARK = "@@"
EVENTS_IN_A_RUN = 20

COPY = f"""
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TEMP TABLE old_log AS SELECT * FROM log WHERE seq <= {BATCH};
CREATE TEMP TABLE old_runs AS SELECT * FROM runs;
DELETE FROM log; DELETE FROM runs; DELETE FROM keys; DELETE FROM postings; DELETE FROM jobs;
DELETE FROM view_feed; DELETE FROM view_rows; UPDATE cursors SET seq = 0;
INSERT INTO log SELECT n * {BATCH} + seq, at * 1000000000, opens_run, shape,
    replace(replace(body, '{MARK}', n), {EPOCH}, at) FROM copies CROSS JOIN old_log;
INSERT INTO runs SELECT n * {BATCH} + seq, project, status, target, at * 1000000000, due,
    json_set(replace(replace(tally, '{MARK}', n), {EPOCH}, at), '$.heard', at * 1000000000,
        '$.run.started_at', time, '$.run.ended_at', time) FROM copies CROSS JOIN old_runs;
PRAGMA journal_mode = WAL;
"""


def unindexed(lab: Lab, events: int, data: Path) -> Path:
    """Fills the folder `data`. Its index is still to be made, like that of a killed node's tail."""
    node = Node(lab, {}, data=data)
    batch = [event for run in range(BATCH // EVENTS_IN_A_RUN) for event in _run(run)]
    node.http.post(EVENTS, json={"events": batch}).raise_for_status()
    node.process.stop()
    with closing(sqlite3.connect(data / "journal.db")) as db:
        db.execute("CREATE TEMP TABLE copies (n, at, time)")
        copies = ((n, EPOCH + n, _time(EPOCH + n)) for n in range(events // BATCH))
        db.executemany("INSERT INTO copies VALUES (?, ?, ?)", copies)
        db.executescript(COPY)
    return data


@functools.cache
def shared(events: int) -> Path:
    """A data folder that lasts for all rows."""
    data = Path(tempfile.mkdtemp(prefix="pillion-journal-"))
    atexit.register(shutil.rmtree, data)
    with Lab() as lab:
        file = unindexed(lab, events, data) / "journal.db"
        # A process that has appended saves the index as it ends.
        lab.run(binary("driver"), "ingest", file, payload(SMALL), BATCH, timeout=1200)
    return data


def _run(run: int) -> list[dict[str, Any]]:
    name = f"run-{MARK}-{run}"
    events = [reported(name, "run.started", title=f"Rückgabe №{MARK}.{run}", agent_id=f"a{run}")]
    while len(events) < EVENTS_IN_A_RUN - 1:
        events.append(reported(name, "tool.started", tool="shell", arguments=prose(SMALL // 2)))
        events.append(reported(name, "tool.completed", tool="shell", output=prose(SMALL)))
    events.append(reported(name, "run.completed" if run else "run.failed"))
    for place, event in enumerate(events):
        event.update(event_id=f"{name}/{place}", occurred_at=_time(EPOCH))
        event["context"].update(task=f"task-{MARK}", actor={"id": f"user-{run}"})
    return events


def _time(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat()
