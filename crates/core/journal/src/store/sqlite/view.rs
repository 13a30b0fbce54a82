//! The view table, and the list of the records that feed it.

use rusqlite::{Connection, OptionalExtension, params};

use super::{Database, READ, WRITE, load, transaction};
use crate::error::Result;
use crate::event::timestamp;
use crate::record::Record;
use crate::{Event, View, ViewAccess, ViewRow};

impl Database {
    pub fn view<T>(
        &mut self,
        access: ViewAccess,
        work: impl FnOnce(&dyn View) -> Result<T>,
    ) -> Result<T> {
        let db = &self.db;
        if access == ViewAccess::Derive {
            db.execute_batch("PRAGMA synchronous = NORMAL")?;
        }
        let begin = if access == ViewAccess::Read { READ } else { WRITE };
        let done = transaction(db, begin, |db| work(&Transaction(db)));
        if access == ViewAccess::Derive {
            db.execute_batch("PRAGMA synchronous = FULL")?;
        }
        done
    }
}

/// Lists the record at `seq` if the view needs it, so that the view never reads the others.
pub(super) fn feed(db: &Connection, seq: i64, record: &Record) -> Result<()> {
    if record.is_about_knowledge() {
        db.prepare_cached("INSERT INTO view_feed VALUES (?)")?.execute([seq])?;
    }
    Ok(())
}

struct Transaction<'a>(&'a Connection);

impl View for Transaction<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut select = self.0.prepare_cached("SELECT value FROM view_rows WHERE key = ?")?;
        Ok(select.query_row([key], |row| row.get(0)).optional()?)
    }

    fn scan(&self, start: &[u8], end: &[u8], limit: usize, back: bool) -> Result<Vec<ViewRow>> {
        let mut select = self.0.prepare_cached(match back {
            false => "SELECT key, value FROM view_rows WHERE key >= ? AND key < ? ORDER BY key",
            true => "SELECT key, value FROM view_rows WHERE key >= ? AND key < ? ORDER BY key DESC",
        })?;
        let rows = select.query_map([start, end], |row| row.try_into())?;
        Ok(rows.take(limit).collect::<rusqlite::Result<_>>()?)
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let sql = "INSERT INTO view_rows VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2";
        self.0.prepare_cached(sql)?.execute(params![key, value])?;
        Ok(())
    }

    fn delete(&self, start: &[u8], end: &[u8]) -> Result<()> {
        let sql = "DELETE FROM view_rows WHERE key >= ? AND key < ?";
        self.0.prepare_cached(sql)?.execute([start, end])?;
        Ok(())
    }

    fn last_event(&self) -> Result<i64> {
        let mut select = self.0.prepare_cached("SELECT coalesce(max(seq), 0) FROM view_feed")?;
        Ok(select.query_row([], |row| row.get(0))?)
    }

    fn events(&self, after: i64, limit: usize) -> Result<Vec<(i64, Option<Event>)>> {
        let sql = "SELECT seq FROM view_feed WHERE seq > ? ORDER BY seq";
        let mut select = self.0.prepare_cached(sql)?;
        let places = select.query_map([after], |row| row.get(0))?.take(limit);
        let events = places.map(|seq| {
            let seq = seq?;
            let Some((Record::Event(event), received)) = load(self.0, seq)? else {
                return Ok((seq, None));
            };
            Ok((seq, Some(Event { received_at: Some(timestamp(received)), ..event })))
        });
        events.collect()
    }
}
