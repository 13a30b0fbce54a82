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
use rusqlite::{Connection, OptionalExtension, Row};

use self::index::Index;
use crate::error::{Error, Result};
use crate::event::nanos;
use crate::record::Record;

pub(crate) struct Database {
    db: Connection,
    index: Index,
    has_appended: bool,
}

impl Database {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        Ok(Self { db: open::open(path)?, index: Index::default(), has_appended: false })
    }

    pub fn now(&self) -> Result<i64> {
        Ok(nanos(Timestamp::now()))
    }

    /// Nothing is lost if this fails: the log holds all that the index is made from.
    fn save_index(&mut self) {
        if let Err(error) = self.transaction(WRITE, |db, index| index.save(db)) {
            tracing::warn!(%error, "cannot save the journal's index");
        }
    }

    /// Runs `work` on one state of the store, with an index that covers all of it.
    fn transaction<T>(
        &mut self,
        begin: &str,
        work: impl FnOnce(&Connection, &mut Index) -> Result<T>,
    ) -> Result<T> {
        let Self { db, index, .. } = self;
        db.prepare_cached(begin)?.execute([])?;
        let caught_up = index.catch_up(db);
        let before = index.extent();
        let done = caught_up.and_then(|()| work(db, index)).and_then(|value| {
            db.prepare_cached("COMMIT")?.execute([])?;
            Ok(value)
        });
        if done.is_err() {
            // SQLite has already rolled back after some failures.
            let _ = db.execute_batch("ROLLBACK");
            index.rewind(before);
        }
        done
    }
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
