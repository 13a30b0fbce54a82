//! Keeps the table of keyed state.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension};

use super::{Database, WRITE};
use crate::error::Result;

impl Database {
    pub fn state(&self, space: &str) -> Result<BTreeMap<String, String>> {
        let mut select = self.db.prepare_cached("SELECT key, value FROM state WHERE space = ?")?;
        select.query_and_then([space], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
    }

    pub fn swap_state(
        &mut self,
        (space, key): (&str, &str),
        old: Option<&str>,
        new: Option<&str>,
    ) -> Result<bool> {
        self.transaction(WRITE, |db, _| {
            let mut get =
                db.prepare_cached("SELECT value FROM state WHERE space = ? AND key = ?")?;
            let found: Option<String> = get.query_row([space, key], |row| row.get(0)).optional()?;
            if found.as_deref() != old {
                return Ok(false);
            }
            set(db, space, key, new).map(|()| true)
        })
    }

    pub fn set_state(&mut self, space: &str, rows: &[(String, Option<String>)]) -> Result<()> {
        self.transaction(WRITE, |db, _| {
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
