-- The record itself, in commit order. All else but `content`, `tokens` and `state` can be rebuilt
-- from it.
CREATE TABLE log (
    seq INTEGER PRIMARY KEY,
    received INTEGER NOT NULL, -- nanoseconds since 1970, like every time here
    opens_run INTEGER NOT NULL,
    shape INTEGER NOT NULL, -- 0: an event; 1: a call
    body TEXT NOT NULL
) STRICT;

-- The parts of the bodies that the log refers to by hash, each stored once in a project.
CREATE TABLE content (
    hash BLOB NOT NULL UNIQUE,
    list INTEGER NOT NULL, -- 0: text; 1: the hashes of other rows
    body BLOB NOT NULL
) STRICT;

-- How far each follower of the log has come.
CREATE TABLE cursors (name TEXT PRIMARY KEY, seq INTEGER NOT NULL) STRICT, WITHOUT ROWID;
INSERT INTO cursors VALUES ('index', 0);

CREATE TABLE keys (
    hash INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (hash, seq)
) STRICT, WITHOUT ROWID;

CREATE TABLE postings (
    term INTEGER NOT NULL,
    period INTEGER NOT NULL,
    block INTEGER NOT NULL,
    members INTEGER NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    PRIMARY KEY (term, period, block)
) STRICT, WITHOUT ROWID;

-- The records about knowledge and hints, and the view that is kept of them.
CREATE TABLE view_feed (seq INTEGER PRIMARY KEY) STRICT;
CREATE TABLE view_rows (key BLOB PRIMARY KEY, value BLOB NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE runs (
    seq INTEGER PRIMARY KEY, -- the record that opened the run
    project TEXT NOT NULL,
    status TEXT NOT NULL,
    target TEXT NOT NULL,
    started INTEGER NOT NULL,
    due INTEGER,
    tally TEXT NOT NULL
) STRICT;
CREATE INDEX runs_by_lane ON runs (project, status, target, started);
CREATE INDEX runs_by_due ON runs (due) WHERE due IS NOT NULL;

-- Work that waits to be done on a run. A job is in hand while `until` lies ahead.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    line INTEGER NOT NULL,
    project TEXT NOT NULL,
    run TEXT NOT NULL,
    asked INTEGER NOT NULL,
    worker TEXT,
    until INTEGER,
    UNIQUE (line, project, run)
) STRICT;
CREATE INDEX jobs_by_line ON jobs (line);
CREATE INDEX jobs_in_hand ON jobs (until) WHERE until IS NOT NULL;

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    secret_sha256 BLOB NOT NULL UNIQUE,
    subject TEXT NOT NULL,
    role TEXT NOT NULL,
    projects TEXT NOT NULL,
    created INTEGER NOT NULL,
    revoked INTEGER
) STRICT;

-- What parts of a node keep between starts, such as a bridge's cursor.
CREATE TABLE state (
    space TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (space, key)
) STRICT, WITHOUT ROWID;
