//! The store on SQLite: one connection, used by one thread.

mod content;
mod index;
mod jobs;
mod open;
mod runs;
mod search;
mod sieve;
mod state;
mod tokens;
mod view;

use std::path::Path;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};

use self::index::{Index, Key};
use self::runs::Changes;
use crate::IngestStatus;
use crate::error::{Error, Result};
use crate::event::nanos;
use crate::list::Page;
use crate::record::{Entry, Record};

pub(super) struct Database {
    db: Connection,
    index: Index,
    has_appended: bool,
}

impl Database {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        Ok(Self { db: open::open(path)?, index: Index::default(), has_appended: false })
    }

    pub fn append(&mut self, entries: &[Entry]) -> Result<Vec<IngestStatus>> {
        self.has_appended = true;
        self.transaction(WRITE, |db, index| {
            // Times of receipt never fall along the log, even if the clock is set back.
            let mut latest =
                db.prepare_cached("SELECT received FROM log ORDER BY seq DESC LIMIT 1")?;
            let latest = latest.query_row([], |row| row.get(0)).optional()?;
            let now = nanos(Timestamp::now());
            let received = now.max(latest.unwrap_or(now));
            let mut insert = db.prepare_cached("INSERT INTO log VALUES (?, ?, ?, ?, ?)")?;
            let mut keys = index::keys(db)?;
            let mut runs = Changes::default();
            let mut statuses = Vec::with_capacity(entries.len());
            'entries: for entry @ Entry { record, .. } in entries {
                let labels = record.labels();
                if let Record::Event(event) = record {
                    for seq in index.find(&mut keys, Key::Event.exact(labels.id, labels.source))? {
                        if let Some((Record::Event(stored), _)) = load(db, seq)?
                            && (&stored.event_id, &stored.source.id)
                                == (&event.event_id, &event.source.id)
                        {
                            statuses.push(match event.repeats(&stored) {
                                true => IngestStatus::Repeated,
                                false => IngestStatus::Rejected,
                            });
                            continue 'entries;
                        }
                    }
                }
                content::add(db, &entry.content)?;
                let (mut run, mut instead) = (None, None);
                if record.moves_a_run() {
                    let name = (labels.project, labels.run);
                    let row = run.insert(runs.get(db, index, &mut keys, name, index.next_seq())?);
                    let find = |filter| search::events(db, index, &filter, Page::ALL);
                    instead = row.tally.follow(entry, find)?;
                }
                for Entry { record, shape, body, .. } in
                    instead.as_deref().unwrap_or(std::slice::from_ref(entry))
                {
                    let seq = index.next_seq();
                    let opens_run = run.as_ref().is_some_and(|run| run.seq == seq);
                    if let Some(run) = &mut run {
                        run.tally.apply(record, now);
                        jobs::note(db, record, &run.tally.run)?;
                    }
                    insert.execute(params![seq, received, opens_run, shape, body])?;
                    view::feed(db, seq, record)?;
                    index.add(seq, record, opens_run, body.len());
                }
                statuses.push(IngestStatus::Accepted);
            }
            runs.save(db)?;
            Ok(statuses)
        })
    }

    /// Does the work that no caller has to wait for.
    pub fn tidy(&mut self) {
        if self.index.is_full() {
            self.save_index();
        }
    }

    pub fn close(mut self) {
        if self.has_appended {
            self.save_index();
        }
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

/// Reads a row that begins with `shape, body`. A damaged one must not hide the others.
fn decode(row: &Row<'_>) -> rusqlite::Result<Option<Record>> {
    let record = Record::decode(row.get(0)?, row.get_ref(1)?.as_str().unwrap_or_default());
    Ok(record.inspect_err(|error| tracing::error!(%error, "skipped a damaged record")).ok())
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::store(error)
    }
}
