//! Reads, restores and removes rows as they are stored.

use foldhash::HashSet;
use rusqlite::{Connection, OptionalExtension, params};

use super::index::{self, Index};
use super::{Database, READ, WRITE, append, content, jobs, runs, state, tokens, view};
use crate::Line;
use crate::content::{Hash, Node};
use crate::error::{Error, Result};
use crate::record::Record;
use crate::store::RunRow;
use crate::store::tables::{self, Access, Bytes, LogRow, Only, Row, STRETCH, Tables};

impl Database {
    pub fn tables<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut dyn Tables) -> Result<T>,
    ) -> Result<T> {
        let begin = if matches!(access, Access::Read | Access::Export) { READ } else { WRITE };
        self.indexed(begin, |db, index| work(&mut Transaction { db, index }))
    }

    /// Zeroing what is deleted would not do: pages also keep old copies of rows that have moved.
    pub fn scrub(&mut self) -> Result<()> {
        self.indexed(WRITE, |db, index| {
            // Until then other writers wait, unless this process ends first.
            db.execute(
                "REPLACE INTO cursors VALUES ('scrub', (unixepoch() + 86400) * 1000000000)",
                [],
            )?;
            index.save(db)
        })?;
        let on_disk = self.db.path().is_some_and(|path| !path.is_empty());
        // The copy that is made on the way may be larger than memory.
        self.db.pragma_update(None, "temp_store", if on_disk { "FILE" } else { "MEMORY" })?;
        let checkpoint =
            || self.db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
        let blocked = self.db.execute_batch("VACUUM").and_then(|()| checkpoint());
        self.db.execute_batch(
            "PRAGMA temp_store = MEMORY; DELETE FROM cursors WHERE name = 'scrub'",
        )?;
        match blocked? {
            true => Err(Error::store("another process is still reading what was erased")),
            false => Ok(()),
        }
    }

    /// How many bytes are in use.
    pub fn size(&self) -> Result<u64> {
        let sql = "SELECT (page_count - freelist_count) * page_size
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self.db.query_row(sql, [], |row| row.get::<_, i64>(0))? as u64)
    }
}

struct Transaction<'a> {
    db: &'a Connection,
    index: &'a mut Index,
}

impl Transaction<'_> {
    fn execute(&self, sql: &str, params: impl rusqlite::Params) -> Result<()> {
        Ok(self.db.prepare_cached(sql)?.execute(params).map(drop)?)
    }
}

impl Tables for Transaction<'_> {
    fn reached(&self) -> Result<i64> {
        Ok(self.index.next_seq() - 1)
    }

    fn log(&self, after: i64, only: Only) -> Result<Vec<LogRow>> {
        let (from, test) = match only {
            Only::All => ("log", ""),
            Only::Knowledge => ("view_feed CROSS JOIN log USING (seq)", ""),
            Only::WithContent => {
                ("log", r#"AND (shape = 1 AND instr(body, '"tree":') OR seq % 64 = 0)"#)
            }
        };
        let mut select = self.db.prepare_cached(&format!(
            "SELECT seq, received, opens_run, shape, CAST(body AS BLOB) FROM {from}
             WHERE seq > ? {test} ORDER BY seq"
        ))?;
        let (mut rows, mut found, mut bytes) = (select.query([after])?, Vec::new(), 0);
        while found.len() < STRETCH.0
            && bytes < STRETCH.1
            && let Some(row) = rows.next()?
        {
            let (seq, received, opens_run, shape, body): (_, _, _, _, Vec<u8>) = row.try_into()?;
            bytes += body.len();
            let body = String::from_utf8(body)
                .unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into());
            found.push(LogRow { seq, received, opens_run, shape, body });
        }
        Ok(found)
    }

    fn runs(&self, names: &HashSet<(&str, &str)>) -> Result<Vec<RunRow>> {
        let mut keys = index::keys(self.db)?;
        let found = names.iter().map(|name| runs::find(self.db, self.index, &mut keys, *name));
        found.filter_map(Result::transpose).collect()
    }

    fn remove(&mut self, records: &[(LogRow, Record)], runs: &[RunRow]) -> Result<()> {
        self.index.remove(self.db, records)?;
        for (LogRow { seq, .. }, record) in records {
            self.execute("DELETE FROM log WHERE seq = ?", [seq])?;
            if record.is_about_knowledge() {
                self.execute("DELETE FROM view_feed WHERE seq = ?", [seq])?;
            }
        }
        for RunRow { seq, tally } in runs {
            self.execute("DELETE FROM runs WHERE seq = ?", [seq])?;
            let jobs = "DELETE FROM jobs WHERE line IN (0, 1) AND project = ? AND run = ?";
            self.execute(jobs, [&tally.run.project, &tally.run.id])?;
        }
        Ok(())
    }

    fn hashes(&self, after: &[u8]) -> Result<Vec<Hash>> {
        let sql = "SELECT hash FROM content WHERE hash > ? ORDER BY hash";
        let mut select = self.db.prepare_cached(sql)?;
        select.query_and_then([after], |row| Ok(row.get(0)?))?.take(STRETCH.0).collect()
    }

    fn lists(&self, hashes: &[Hash]) -> Result<Vec<Node>> {
        let mut select =
            self.db.prepare_cached("SELECT body FROM content WHERE hash = ? AND list")?;
        let mut nodes = Vec::new();
        for &hash in hashes {
            let found = select.query_row([hash], |row| row.get(0)).optional()?;
            nodes.extend(found.map(|body| Node { hash, list: true, body }));
        }
        Ok(nodes)
    }

    fn sweep(&mut self, hashes: &[Hash]) -> Result<()> {
        for hash in hashes {
            self.execute("DELETE FROM content WHERE hash = ?", [hash])?;
        }
        let sql =
            "INSERT INTO cursors VALUES ('sweeps', 1) ON CONFLICT DO UPDATE SET seq = seq + 1";
        self.execute(sql, [])
    }

    fn dump(&self, visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let mut each = |sql, read: fn(&rusqlite::Row<'_>) -> rusqlite::Result<Row>| {
            self.db.prepare(sql)?.query_map([], read)?.try_for_each(|row| visit(row?))
        };
        each("SELECT hash, list, body FROM content", |row| {
            Ok(Row::Content {
                hash: Bytes(row.get(0)?),
                list: row.get(1)?,
                body: Bytes(row.get(2)?),
            })
        })?;
        each("SELECT seq, tally FROM runs", |row| {
            Ok(Row::Run { seq: row.get(0)?, tally: row.get(1)? })
        })?;
        each("SELECT key, value FROM view_rows", |row| {
            Ok(Row::View { key: Bytes(row.get(0)?), value: Bytes(row.get(1)?) })
        })?;
        each("SELECT line, project, run FROM jobs ORDER BY id", |row| {
            Ok(Row::Job {
                line: Line::numbered(row.get(0)?),
                project: row.get(1)?,
                run: row.get(2)?,
            })
        })?;
        each("SELECT space, key, value FROM state", |row| {
            Ok(Row::State { space: row.get(0)?, key: row.get(1)?, value: row.get(2)? })
        })?;
        tokens::all(self.db)?.into_iter().map(Row::Token).try_for_each(visit)
    }

    fn clear(&mut self) -> Result<bool> {
        if !tokens::all(self.db)?.is_empty() {
            return Ok(false);
        }
        self.db.execute_batch("DELETE FROM view_rows; DELETE FROM state; DELETE FROM jobs")?;
        Ok(true)
    }

    fn restore(&mut self, rows: Vec<Row>, reached: Option<i64>) -> Result<()> {
        let db = self.db;
        for row in rows {
            match row {
                Row::Log(row) => {
                    let LogRow { seq, received, opens_run, shape, ref body } = row;
                    self.execute(append::INSERT, params![seq, received, opens_run, shape, body])?;
                    if let Some(record) = row.record() {
                        view::feed(db, seq, &record)?;
                        self.index.add(seq, &record, opens_run, body.len());
                    }
                }
                Row::Content { hash, list, body } => {
                    content::add(db, &[tables::node(hash, list, body)?])?;
                }
                Row::Run { seq, tally } => {
                    runs::save(db, RunRow::read(seq, tally.as_bytes()).as_slice())?;
                }
                Row::View { key, value } => {
                    self.execute("INSERT INTO view_rows VALUES (?, ?)", [key.0, value.0])?;
                }
                Row::Job { line, project, run } => jobs::add(db, line, &project, &run)?,
                Row::Token(token) => tokens::add(db, &token)?,
                Row::State { space, key, value } => state::set(db, &space, &key, Some(&value))?,
            }
        }
        reached.into_iter().for_each(|reached| self.index.skip_to(reached));
        if reached.is_some() || self.index.is_full() { self.index.save(db) } else { Ok(()) }
    }
}
