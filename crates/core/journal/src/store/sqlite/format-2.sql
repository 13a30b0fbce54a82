-- The keys of the records after the cursor `merged`. Keys are random, so adding some rewrites most
-- of the table that takes them. This one stays small, and is merged into `keys` now and then.
CREATE TABLE young_keys (
    hash INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (hash, seq)
) STRICT, WITHOUT ROWID;
INSERT INTO cursors SELECT 'merged', seq FROM cursors WHERE name = 'index';
