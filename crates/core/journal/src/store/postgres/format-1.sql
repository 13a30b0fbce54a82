-- Text that comes from users is `bytea` in UTF-8, since `text` cannot hold NUL, and is indexed by
-- its hash, since it may be too long for an index. Times are nanoseconds since 1970.

-- The record itself, in commit order.
CREATE TABLE log (
    seq bigint PRIMARY KEY,
    received bigint NOT NULL,
    key bigint NOT NULL, -- a hash of its id and source
    digest bigint NOT NULL, -- another, which refuses a reported event's repeat; else `seq`
    opens_run boolean NOT NULL,
    shape smallint NOT NULL, -- 0: an event; 1: a call
    body bytea NOT NULL
);
CREATE UNIQUE INDEX log_by_key ON log (key, digest);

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
    words bytea NOT NULL, -- what a search looks at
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
ALTER TABLE runs ALTER words SET STATISTICS 0, ALTER tally SET STATISTICS 0;
ALTER TABLE jobs ALTER project SET STATISTICS 0, ALTER run SET STATISTICS 0;
ALTER TABLE state ALTER key SET STATISTICS 0, ALTER value SET STATISTICS 0;

-- Adds rows, given by column, and gives the time. A writer that has not taken the log's lock says
-- what it expects: the last place, the number of sweeps, keys that no record has, and the tallies
-- under some runs' keys. If the store differs, nothing is added and the result is null.
CREATE FUNCTION append(
    last_seq bigint, last_sweeps bigint, new_keys bigint[], run_keys bigint[], tallies bytea[],
    l1 bigint[], l2 bigint[], l3 bigint[], l4 bigint[], l5 boolean[], l6 smallint[], l7 bytea[],
    p1 bigint[], p2 bigint[], p3 bigint[], p4 bigint[], p5 bigint[], p6 bigint[],
    r1 bigint[], r2 bigint[], r3 bigint[], r4 bigint[], r5 bigint[], r6 bigint[], r7 bigint[],
    r8 bytea[], r9 bytea[],
    c1 bytea[], c2 boolean[], c3 bytea[], j1 smallint[], j2 bytea[], j3 bytea[], feed bigint[]
) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF last_seq IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock(1346980942, 1);
        PERFORM FROM marks WHERE reached <= last_seq AND sweeps = last_sweeps
            AND NOT EXISTS (SELECT FROM log WHERE seq > last_seq)
            AND tallies = ARRAY(SELECT tally FROM (
                SELECT seq, tally FROM runs WHERE key = ANY(run_keys) OFFSET 0) found ORDER BY seq);
        IF NOT FOUND THEN RETURN NULL; END IF;
        IF new_keys <> '{}' THEN
            PERFORM FROM log WHERE key = ANY(new_keys);
            IF FOUND THEN RETURN NULL; END IF;
        END IF;
    END IF;
    -- In the select list, `unnest` streams its rows; after `FROM` it would store them first.
    IF l1 <> '{}' THEN
        INSERT INTO log SELECT
            unnest(l1), unnest(l2), unnest(l3), unnest(l4), unnest(l5), unnest(l6), unnest(l7);
    END IF;
    IF p1 <> '{}' THEN
        INSERT INTO postings SELECT
            unnest(p1), unnest(p2), unnest(p3), unnest(p4), unnest(p5), unnest(p6);
    END IF;
    IF r1 <> '{}' AND tallies = '{}' THEN
        INSERT INTO runs SELECT unnest(r1), unnest(r2), unnest(r3), unnest(r4), unnest(r5),
            unnest(r6), unnest(r7), unnest(r8), unnest(r9);
    ELSIF r1 <> '{}' THEN
        INSERT INTO runs SELECT unnest(r1), unnest(r2), unnest(r3), unnest(r4), unnest(r5),
            unnest(r6), unnest(r7), unnest(r8), unnest(r9)
        ON CONFLICT (seq) DO UPDATE SET status = excluded.status, target = excluded.target,
            started = excluded.started, due = excluded.due, words = excluded.words,
            tally = excluded.tally;
    END IF;
    IF c1 <> '{}' THEN
        INSERT INTO content SELECT unnest(c1), unnest(c2), unnest(c3) ON CONFLICT DO NOTHING;
    END IF;
    IF j1 <> '{}' THEN
        INSERT INTO jobs (line, project, run, asked) SELECT unnest(j1), unnest(j2), unnest(j3), 1
        ON CONFLICT (sha256(run), sha256(project), line) DO UPDATE SET asked = jobs.asked + 1;
    END IF;
    IF feed <> '{}' THEN
        INSERT INTO view_feed SELECT unnest(feed);
    END IF;
    RETURN (extract(epoch FROM clock_timestamp()) * 1000000)::bigint * 1000;
END $$;
