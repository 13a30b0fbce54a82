//! The store on SQLite: one connection, used by one thread.

mod append;
mod content;
mod index;
mod jobs;
mod open;
mod runs;
mod search;
mod sieve;
mod state;
mod tables;
mod tokens;
mod view;

use std::path::Path;

use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row};

use self::index::Index;
use crate::error::{Error, Result};
use crate::event::nanos;
use crate::record::Record;

pub(crate) struct Database {
    db: Connection,
    index: Index,
    /// How many entries this process has been given.
    appended: usize,
}

impl Database {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        Ok(Self { db: open::open(path)?, index: Index::default(), appended: 0 })
    }

    pub fn now(&self) -> Result<i64> {
        Ok(nanos(Timestamp::now()))
    }

    /// Nothing is lost if this fails: the log holds all that the index is made from.
    fn save_index(&mut self) {
        if let Err(error) = self.indexed(WRITE, |db, index| index.save(db)) {
            tracing::warn!(%error, "cannot save the journal's index");
        }
    }

    /// A [`transaction`] with an index that covers the whole log.
    fn indexed<T>(
        &mut self,
        begin: &str,
        work: impl FnOnce(&Connection, &mut Index) -> Result<T>,
    ) -> Result<T> {
        let (index, mut before) = (&mut self.index, None);
        let done = transaction(&self.db, begin, |db| {
            index.catch_up(db)?;
            before = Some(index.extent());
            work(db, index)
        });
        done.inspect_err(|_| before.into_iter().for_each(|extent| index.rewind(extent)))
    }
}

/// Runs `work` on one state of the store.
fn transaction<T>(
    db: &Connection,
    begin: &str,
    work: impl FnOnce(&Connection) -> Result<T>,
) -> Result<T> {
    // A store that is being rewritten has not failed, and however long that takes nothing is lost.
    while let Err(error) = db.prepare_cached(begin)?.execute([]) {
        let busy = error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
        if !busy || cursor(db, "scrub")? < nanos(Timestamp::now()) {
            return Err(error.into());
        }
    }
    let done = work(db).and_then(|value| {
        db.prepare_cached("COMMIT")?.execute([])?;
        Ok(value)
    });
    // SQLite has already rolled back after some failures.
    done.inspect_err(|_| drop(db.execute_batch("ROLLBACK")))
}

/// The number that `cursors` has under `name`, or 0.
fn cursor(db: &Connection, name: &str) -> Result<i64> {
    let mut select = db.prepare_cached("SELECT seq FROM cursors WHERE name = ?")?;
    Ok(select.query_row([name], |row| row.get(0)).optional()?.unwrap_or(0))
}

const READ: &str = "BEGIN";
const WRITE: &str = "BEGIN IMMEDIATE";

/// A record, and when it was received.
fn load(db: &Connection, seq: i64) -> Result<Option<(Record, i64)>> {
    let mut select = db.prepare_cached("SELECT shape, body, received FROM log WHERE seq = ?")?;
    let found = select.query_row([seq], |row| Ok(decode(row)?.zip(Some(row.get(2)?))));
    Ok(found.optional()?.flatten())
}

/// Reads a row that begins with `shape, body`.
fn decode(row: &Row<'_>) -> rusqlite::Result<Option<Record>> {
    Ok(Record::read(row.get(0)?, row.get_ref(1)?.as_bytes().unwrap_or_default()))
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::store(error)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn writer_outwaits_a_rewrite_but_no_other_lock() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Database::open(Some(&folder.path().join("journal.db"))).unwrap();
        let (mut writer, other) = (open(), open());
        writer.db.busy_timeout(Duration::from_millis(1)).unwrap();
        other.db.execute_batch(WRITE).unwrap();
        writer.set_state("s", &[]).unwrap_err();
        let rewrite = "INSERT INTO cursors VALUES ('scrub', 1 << 62); COMMIT; BEGIN IMMEDIATE";
        other.db.execute_batch(rewrite).unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(100));
            drop(other);
        });
        writer.set_state("s", &[]).unwrap();
    }
}
