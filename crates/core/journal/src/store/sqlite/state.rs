//! Keeps the table of keyed state.

use std::collections::BTreeMap;

use rusqlite::Connection;

use super::{Database, WRITE, transaction};
use crate::error::Result;
use crate::lease::SPACE;

const HELD: &str = "substr(CAST(value AS BLOB), instr(value, ' ') + 1) = ?2";

impl Database {
    pub fn state(&self, space: &str) -> Result<BTreeMap<String, String>> {
        let mut select = self.db.prepare_cached("SELECT key, value FROM state WHERE space = ?")?;
        select.query_and_then([space], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
    }

    pub fn hold_lease(&self, [name, holder, value]: [&str; 3], now: i64) -> Result<bool> {
        let sql = format!(
            "INSERT INTO state VALUES ('{SPACE}', ?1, ?3) ON CONFLICT DO UPDATE SET value = ?3
             WHERE {HELD} OR CAST(value AS INTEGER) <= ?4"
        );
        Ok(self.db.prepare_cached(&sql)?.execute((name, holder.as_bytes(), value, now))? > 0)
    }

    pub fn release_lease(&self, name: &str, holder: &str) -> Result<()> {
        let sql = format!("DELETE FROM state WHERE space = '{SPACE}' AND key = ?1 AND {HELD}");
        Ok(self.db.prepare_cached(&sql)?.execute((name, holder.as_bytes())).map(drop)?)
    }

    pub fn set_state(&mut self, space: &str, rows: &[(String, Option<String>)]) -> Result<()> {
        transaction(&self.db, WRITE, |db| {
            rows.iter().try_for_each(|(key, value)| set(db, space, key, value.as_deref()))
        })
    }
}

pub(super) fn set(db: &Connection, space: &str, key: &str, value: Option<&str>) -> Result<()> {
    match value {
        Some(value) => db
            .prepare_cached("REPLACE INTO state VALUES (?, ?, ?)")?
            .execute([space, key, value])?,
        None => db
            .prepare_cached("DELETE FROM state WHERE space = ? AND key = ?")?
            .execute([space, key])?,
    };
    Ok(())
}
