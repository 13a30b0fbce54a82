//! Appends to the log.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use rusqlite::{CachedStatement, Connection, OptionalExtension, params};

use super::index::{self, Index};
use super::{Database, WRITE, content, cursor, jobs, load, runs, search, view};
use crate::content::Node;
use crate::error::Result;
use crate::event::nanos;
use crate::list::{Filter, Page, Position};
use crate::record::{Entry, Record};
use crate::store::append::{Appending, RunRow, fold};
use crate::store::terms;
use crate::store::thread::Writer;
use crate::{Event, IngestStatus, Line, Run};

pub(super) const INSERT: &str = "INSERT INTO log VALUES (?, ?, ?, ?, ?)";

impl Writer for Database {
    fn append(&mut self, entries: &[Entry], sweeps: &AtomicI64) -> Result<Vec<IngestStatus>> {
        self.appended += entries.len();
        self.indexed(WRITE, |db, index| {
            // Times of receipt never fall along the log, even if the clock is set back.
            let mut latest =
                db.prepare_cached("SELECT received FROM log ORDER BY seq DESC LIMIT 1")?;
            let latest = latest.query_row([], |row| row.get(0)).optional()?;
            let now = nanos(jiff::Timestamp::now());
            let received = now.max(latest.unwrap_or(now));
            let swept = cursor(db, "sweeps")?;
            sweeps.store(swept, Relaxed);
            let (insert, keys) = (db.prepare_cached(INSERT)?, index::keys(db)?);
            let mut log = Log { db, index, insert, keys, received };
            let (statuses, moved) = fold(&mut log, entries, now, swept)?;
            runs::save(db, &moved).map(|()| statuses)
        })
    }

    fn tidy(&mut self) {
        if self.index.is_full() {
            self.save_index();
        }
        self.index.sift(&self.db, self.appended);
    }

    fn close(mut self) {
        if self.appended > 0 || self.index.is_costly() {
            self.save_index();
        }
    }
}

struct Log<'a> {
    db: &'a Connection,
    index: &'a mut Index,
    insert: CachedStatement<'a>,
    keys: CachedStatement<'a>,
    received: i64,
}

impl Appending for Log<'_> {
    fn namesakes(&mut self, record: &Record) -> Result<Vec<Record>> {
        let (key, mut found) = (terms::key(record), Vec::new());
        for seq in self.index.find(&mut self.keys, key..=key)? {
            found.extend(load(self.db, seq)?.map(|(record, _)| record));
        }
        Ok(found)
    }

    fn run(&mut self, project: &str, id: &str) -> Result<Option<RunRow>> {
        runs::find(self.db, self.index, &mut self.keys, (project, id))
    }

    fn events(&self, filter: &Filter) -> Result<Vec<(Position, Event)>> {
        search::events(self.db, self.index, filter, Page::ALL)
    }

    fn next_seq(&self) -> i64 {
        self.index.next_seq()
    }

    fn push(&mut self, Entry { record, shape, body, .. }: &Entry, opens_run: bool) -> Result<()> {
        let seq = self.index.next_seq();
        self.insert.execute(params![seq, self.received, opens_run, shape, body])?;
        view::feed(self.db, seq, record)?;
        self.index.add(seq, record, opens_run, body.len());
        Ok(())
    }

    fn add_content(&mut self, nodes: &[Node]) -> Result<()> {
        content::add(self.db, nodes)
    }

    fn add_job(&mut self, run: &Run) -> Result<()> {
        jobs::add(self.db, Line::Quick, &run.project, &run.id)
    }
}
