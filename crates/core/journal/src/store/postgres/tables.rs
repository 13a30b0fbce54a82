//! Reads, restores and removes rows as they are stored.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use futures_util::TryStreamExt;

use super::append::HEAD;
use super::rows::Rows;
use super::{Connection, READ, Session, WRITE, WRITE_VIEW, runs, small, text};
use crate::Line;
use crate::content::{Hash, Node};
use crate::error::{Error, Result};
use crate::record::Record;
use crate::store::tables::{self, Access, Bytes, LogRow, Only, Row, STRETCH, Tables};
use crate::store::{RunRow, terms};

/// How long a scrub waits for transactions that can still see what was removed.
const READERS: Duration = Duration::from_secs(30);

impl Session {
    pub fn tables<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut dyn Tables) -> Result<T>,
    ) -> Result<T> {
        let patient = "SET LOCAL idle_in_transaction_session_timeout = 0;
                       SET LOCAL tcp_user_timeout = 0";
        let begin = match access {
            Access::Read => READ.into(),
            Access::Export => format!("{READ}; {patient}"),
            Access::Write => WRITE.into(),
            Access::Restore => [WRITE, WRITE_VIEW, patient].join(";"),
        };
        self.transaction(&begin, |db| work(&mut Transaction(db)))
    }

    /// A plain vacuum would only mark the space as free.
    pub fn scrub(&mut self) -> Result<()> {
        // The rewrite keeps what any of these may need. Of another role's session, `backend_type` is
        // hidden. A standby's is in no database, and autovacuum has no user.
        let older = "SELECT FROM (
            SELECT unnest(ARRAY[backend_xmin, backend_xid]) FROM pg_stat_activity
                WHERE coalesce(datname = current_database(), true) AND usesysid IS NOT NULL
            UNION ALL SELECT xmin FROM pg_replication_slots
            UNION ALL SELECT transaction FROM pg_prepared_xacts) held (oldest)
            WHERE age(oldest) >= age($1::text::xid8::xid)";
        self.repeatable(|db| {
            let now: String = db.query("SELECT pg_current_xact_id()::text", &[])?[0].get(0);
            let began = Instant::now();
            while !db.query(older, &[&now])?.is_empty() {
                if began.elapsed() > READERS {
                    return Err(Error::store(
                        "an old transaction or a standby can still read what was erased",
                    ));
                }
                std::thread::sleep(Duration::from_millis(20));
            }
            for table in ["log", "content", "runs", "view_rows", "jobs", "postings"] {
                let file = || -> Result<u32> {
                    let sql = "SELECT pg_relation_filenode($1::text::regclass)";
                    Ok(db.query(sql, &[&table])?[0].get(0))
                };
                let before = file()?;
                // While it waits for a reader of the table, all that come after it wait too.
                db.script("SET lock_timeout = '10s'")?;
                let rewritten = db.script(&format!("VACUUM FULL {table}"));
                db.script("SET lock_timeout = 0").and(rewritten)?;
                // A table that the role may not rewrite is skipped with a mere warning.
                if file()? == before {
                    return Err(Error::Store(format!(
                        "only its owner can rewrite pillion.{table}"
                    )));
                }
            }
            Ok(())
        })
    }
}

struct Transaction<'a>(&'a Connection);

impl Tables for Transaction<'_> {
    fn reached(&self) -> Result<i64> {
        Ok(self.0.query(HEAD, &[])?[0].get(0))
    }

    fn log(&self, after: i64, only: Only) -> Result<Vec<LogRow>> {
        let test = match only {
            Only::All => "seq > $1",
            Only::Knowledge => {
                "seq = ANY(ARRAY(SELECT seq FROM view_feed WHERE seq > $1 ORDER BY seq LIMIT $2))"
            }
            Only::WithContent => {
                r#"seq > $1 AND (shape = 1 AND position('"tree":' IN body) > 0 OR seq % 64 = 0)"#
            }
        };
        let sql = format!(
            "SELECT seq, received, opens_run, shape, body FROM (
                 SELECT *, sum(length(body)) OVER (ORDER BY seq) - length(body) AS before
                 FROM (SELECT * FROM log WHERE {test} ORDER BY seq LIMIT $2) next) sized
             WHERE before < $3 ORDER BY seq"
        );
        let rows = self.0.query(&sql, &[&after, &(STRETCH.0 as i64), &(STRETCH.1 as i64)])?;
        let row = |row: &tokio_postgres::Row| LogRow {
            seq: row.get(0),
            received: row.get(1),
            opens_run: row.get(2),
            shape: row.get::<_, i16>(3) as u8,
            body: text(row, 4),
        };
        Ok(rows.iter().map(row).collect())
    }

    fn runs(&self, names: &HashSet<(&str, &str)>) -> Result<Vec<RunRow>> {
        runs::find(self.0, names)
    }

    fn remove(&mut self, records: &[(LogRow, Record)], runs: &[RunRow]) -> Result<()> {
        const CLEAR: &str = "UPDATE postings SET members = members & ~gone
            FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[]) old (t, p, b, gone)
            WHERE term = t AND period = p AND block = b AND members & gone <> 0";
        const EMPTY: &str = "DELETE FROM postings
            USING unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[]) old (t, p, b, gone)
            WHERE term = t AND period = p AND block = b AND members & ~gone = 0";
        const JOBS: &str = "DELETE FROM jobs USING unnest($1::bytea[], $2::bytea[]) old (p, r)
            WHERE sha256(run) = sha256(r) AND sha256(project) = sha256(p)";

        let mut postings = BTreeMap::<[i64; 3], i64>::new();
        for (row, record) in records {
            terms::postings(row.seq, record, false, |place, posting| {
                *postings.entry(place).or_default() |= posting.members;
            });
        }
        let [term, period, block] =
            [0, 1, 2].map(|part| Vec::from_iter(postings.keys().map(|place| place[part])));
        let members = Vec::from_iter(postings.values());
        let places = Vec::from_iter(records.iter().map(|(row, _)| row.seq));
        let openers = Vec::from_iter(runs.iter().map(|row| row.seq));
        let projects = Vec::from_iter(runs.iter().map(|row| row.tally.run.project.as_bytes()));
        let ids = Vec::from_iter(runs.iter().map(|row| row.tally.run.id.as_bytes()));
        let removed = self.0.pipeline(&[
            ("UPDATE marks SET reached = $1", &[&self.reached()?]),
            ("DELETE FROM log WHERE seq = ANY($1)", &[&places]),
            ("DELETE FROM view_feed WHERE seq = ANY($1)", &[&places]),
            (EMPTY, &[&term, &period, &block, &members]),
            (CLEAR, &[&term, &period, &block, &members]),
            ("DELETE FROM runs WHERE seq = ANY($1)", &[&openers]),
            (JOBS, &[&projects, &ids]),
        ]);
        removed.map(drop)
    }

    fn hashes(&self, after: &[u8]) -> Result<Vec<Hash>> {
        let sql = "SELECT hash FROM content WHERE hash > $1 ORDER BY hash LIMIT $2";
        let rows = self.0.query(sql, &[&after, &(STRETCH.0 as i64)])?;
        rows.iter().map(|row| row.get::<_, &[u8]>(0).try_into().map_err(Error::store)).collect()
    }

    fn lists(&self, hashes: &[Hash]) -> Result<Vec<Node>> {
        let sql = "SELECT hash, list, body FROM content WHERE hash = ANY($1) AND list";
        let hashes = Vec::from_iter(hashes.iter().map(Hash::as_slice));
        self.0.query(sql, &[&hashes])?.iter().map(small::node).collect()
    }

    fn sweep(&mut self, hashes: &[Hash]) -> Result<()> {
        let hashes = Vec::from_iter(hashes.iter().map(Hash::as_slice));
        self.0.execute("DELETE FROM content WHERE hash = ANY($1)", &[&hashes])?;
        self.0.script("UPDATE marks SET sweeps = sweeps + 1")
    }

    fn dump(&self, visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let db = self.0;
        let mut each = |sql: &str, read: fn(&tokio_postgres::Row) -> Row| -> Result<()> {
            let mut rows = std::pin::pin!(db.wait(db.client.query_raw(sql, [0_i32; 0]))?);
            while let Some(row) = db.wait(rows.try_next())? {
                visit(read(&row))?;
            }
            Ok(())
        };
        each("SELECT hash, list, body FROM content", |row| Row::Content {
            hash: Bytes(row.get(0)),
            list: row.get(1),
            body: Bytes(row.get(2)),
        })?;
        each("SELECT seq, tally FROM runs", |row| Row::Run {
            seq: row.get(0),
            tally: text(row, 1),
        })?;
        each("SELECT key, value FROM view_rows", |row| Row::View {
            key: Bytes(row.get(0)),
            value: Bytes(row.get(1)),
        })?;
        each("SELECT line, project, run FROM jobs ORDER BY id", |row| Row::Job {
            line: Line::numbered(row.get(0)),
            project: text(row, 1),
            run: text(row, 2),
        })?;
        each("SELECT space, key, value FROM state", |row| Row::State {
            space: text(row, 0),
            key: text(row, 1),
            value: text(row, 2),
        })?;
        small::tokens(db)?.into_iter().map(Row::Token).try_for_each(visit)
    }

    fn clear(&mut self) -> Result<bool> {
        if !small::tokens(self.0)?.is_empty() {
            return Ok(false);
        }
        self.0.script("DELETE FROM view_rows; DELETE FROM state; DELETE FROM jobs").map(|()| true)
    }

    fn restore(&mut self, rows: Vec<Row>, reached: Option<i64>) -> Result<()> {
        let (db, mut new, mut runs) = (self.0, Rows::default(), Vec::new());
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for row in rows {
            match row {
                Row::Log(row) => {
                    let (record, place) = (row.record(), (row.seq, row.received, row.opens_run));
                    new.push(place, record.as_ref(), row.shape, row.body.into());
                }
                Row::Content { hash, list, body } => {
                    new.content.push(tables::node(hash, list, body)?)
                }
                Row::Run { seq, tally } => runs.extend(RunRow::read(seq, tally.as_bytes())),
                Row::View { key, value } => {
                    keys.push(key.0);
                    values.push(value.0);
                }
                Row::Job { line, project, run } => new.ask(line, project, run),
                Row::Token(token) => small::add_token(db, &token)?,
                Row::State { space, key, value } => {
                    small::set_state(db, &space, &[(&*key, Some(&*value))].into())?
                }
            }
        }
        new.runs = runs::Columns::of(&runs);
        new.write(db, false)?;
        let view = "INSERT INTO view_rows SELECT * FROM unnest($1::bytea[], $2::bytea[])";
        db.execute(view, &[&keys, &values])?;
        db.execute("UPDATE marks SET reached = $1 WHERE reached < $1", &[&reached]).map(drop)
    }
}
