-- Text that comes from users is `bytea` in UTF-8, since `text` cannot hold NUL, and is indexed by
-- its hash, since it may be too long for an index. Times are nanoseconds since 1970.

-- The record itself, in commit order.
CREATE TABLE log (
    seq bigint PRIMARY KEY,
    received bigint NOT NULL,
    key bigint NOT NULL, -- a hash of its id and source
    opens_run boolean NOT NULL,
    shape smallint NOT NULL, -- 0: an event; 1: a call
    body bytea NOT NULL
);
CREATE INDEX log_by_key ON log (key);

-- The parts of the bodies that the log refers to by hash, each stored once in a project.
CREATE TABLE content (hash bytea PRIMARY KEY, list boolean NOT NULL, body bytea NOT NULL);

-- One row: a place that the log has reached, should its last record be removed, and how often
-- unused content has been swept away.
CREATE TABLE marks (reached bigint NOT NULL, sweeps bigint NOT NULL);
INSERT INTO marks VALUES (0, 0);

-- Each transaction adds rows of its own, so a block may have several.
CREATE TABLE postings (
    term bigint NOT NULL,
    period bigint NOT NULL,
    block bigint NOT NULL,
    members bigint NOT NULL,
    earliest bigint NOT NULL,
    latest bigint NOT NULL
);
CREATE INDEX postings_by_term ON postings (term, period, block);

-- The records about knowledge and hints, and the view that is kept of them.
CREATE TABLE view_feed (seq bigint PRIMARY KEY);
CREATE TABLE view_rows (key bytea PRIMARY KEY, value bytea NOT NULL);

CREATE TABLE runs (
    seq bigint PRIMARY KEY, -- the record that opened the run
    key bigint NOT NULL, -- a hash of its id and project
    project bigint NOT NULL, -- a hash, like the next two
    status bigint NOT NULL,
    target bigint NOT NULL,
    started bigint NOT NULL,
    due bigint,
    tally bytea NOT NULL
);
CREATE INDEX runs_by_key ON runs (key);
CREATE INDEX runs_by_lane ON runs (project, status, target, started, seq);
CREATE INDEX runs_by_due ON runs (due) WHERE due IS NOT NULL;

-- Work that waits to be done on a run. A job is in hand while `until` lies ahead.
CREATE TABLE jobs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    line smallint NOT NULL,
    project bytea NOT NULL,
    run bytea NOT NULL,
    asked bigint NOT NULL,
    worker bytea,
    until bigint
);
CREATE UNIQUE INDEX jobs_by_run ON jobs (sha256(run), sha256(project), line);
CREATE INDEX jobs_by_line ON jobs (line, id);
CREATE INDEX jobs_in_hand ON jobs (until) WHERE until IS NOT NULL;

CREATE TABLE tokens (
    number bigint GENERATED ALWAYS AS IDENTITY,
    id bytea PRIMARY KEY,
    secret_sha256 bytea NOT NULL UNIQUE,
    subject bytea NOT NULL,
    role bytea NOT NULL,
    projects bytea NOT NULL,
    created bigint NOT NULL,
    revoked bigint
);

-- What parts of a node keep between starts, such as a bridge's cursor.
CREATE TABLE state (space bytea NOT NULL, key bytea NOT NULL, value bytea NOT NULL);
CREATE UNIQUE INDEX state_by_key ON state (sha256(space), sha256(key));

-- The planner's statistics would keep samples of what has been erased.
ALTER TABLE log ALTER body SET STATISTICS 0;
ALTER TABLE content ALTER body SET STATISTICS 0;
ALTER TABLE view_rows ALTER key SET STATISTICS 0, ALTER value SET STATISTICS 0;
ALTER TABLE runs ALTER tally SET STATISTICS 0;
ALTER TABLE jobs ALTER project SET STATISTICS 0, ALTER run SET STATISTICS 0;
ALTER TABLE state ALTER key SET STATISTICS 0, ALTER value SET STATISTICS 0;
