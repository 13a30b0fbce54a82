//! The view table, and the list of the records that feed it.

use super::{Connection, READ, Session, WRITE_VIEW, decode};
use crate::error::Result;
use crate::event::timestamp;
use crate::record::Record;
use crate::{Event, View, ViewAccess, ViewRow};

impl Session {
    /// Even what is derived is durable here: nodes outlive a crash of the database, and remember
    /// what they have read.
    pub fn view<T>(
        &mut self,
        access: ViewAccess,
        work: impl FnOnce(&dyn View) -> Result<T>,
    ) -> Result<T> {
        self.transaction(if access == ViewAccess::Read { READ } else { WRITE_VIEW }, |db| work(db))
    }
}

impl View for Connection {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let found = self.query("SELECT value FROM view_rows WHERE key = $1", &[&key])?;
        Ok(found.first().map(|row| row.get(0)))
    }

    fn scan(&self, start: &[u8], end: &[u8], limit: usize, back: bool) -> Result<Vec<ViewRow>> {
        let sql = format!(
            "SELECT key, value FROM view_rows WHERE key >= $1 AND key < $2 ORDER BY key {} LIMIT $3",
            if back { "DESC" } else { "ASC" }
        );
        let rows = self.query(&sql, &[&start, &end, &i64::try_from(limit).ok()])?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let sql =
            "INSERT INTO view_rows VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET value = $2";
        self.execute(sql, &[&key, &value]).map(drop)
    }

    fn delete(&self, start: &[u8], end: &[u8]) -> Result<()> {
        self.execute("DELETE FROM view_rows WHERE key >= $1 AND key < $2", &[&start, &end])
            .map(drop)
    }

    fn last_event(&self) -> Result<i64> {
        Ok(self.query("SELECT coalesce(max(seq), 0) FROM view_feed", &[])?[0].get(0))
    }

    fn events(&self, after: i64, limit: usize) -> Result<Vec<(i64, Option<Event>)>> {
        let sql = "SELECT seq, received, shape, body FROM log WHERE seq = ANY(ARRAY(
                       SELECT seq FROM view_feed WHERE seq > $1 ORDER BY seq LIMIT $2))
                   ORDER BY seq";
        let rows = self.query(sql, &[&after, &i64::try_from(limit).ok()])?;
        let events = rows.iter().map(|row| match decode(row) {
            Some((seq, Record::Event(event), received)) => {
                (seq, Some(Event { received_at: Some(timestamp(received)), ..event }))
            }
            _ => (row.get(0), None),
        });
        Ok(events.collect())
    }
}
