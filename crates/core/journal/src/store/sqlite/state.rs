//! Keeps the table of keyed state.

use std::collections::BTreeMap;

use super::{Database, WRITE};
use crate::error::Result;

impl Database {
    pub fn state(&self, space: &str) -> Result<BTreeMap<String, String>> {
        let mut select = self.db.prepare_cached("SELECT key, value FROM state WHERE space = ?")?;
        select.query_and_then([space], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
    }

    pub fn set_state(&mut self, space: &str, rows: &[(String, Option<String>)]) -> Result<()> {
        self.transaction(WRITE, |db, _| {
            let mut set = db.prepare_cached("REPLACE INTO state VALUES (?, ?, ?)")?;
            let mut remove = db.prepare_cached("DELETE FROM state WHERE space = ? AND key = ?")?;
            for (key, value) in rows {
                match value {
                    Some(value) => set.execute([space, key, value])?,
                    None => remove.execute([space, key])?,
                };
            }
            Ok(())
        })
    }
}
