//! Creates, checks and migrates the schema.

use super::{Connection, Session, WRITE};
use crate::error::{Error, Result};

/// Step `n` takes a store from format `n` to `n + 1`. A released step is never edited.
const MIGRATIONS: &[&str] = &[include_str!("format-1.sql")];

impl Session {
    /// Connects for the first time, which does not wait for a server that is down.
    pub fn open(mut self) -> Result<Self> {
        let name = self.server.database.to_string();
        let named = |error| match error {
            Error::Store(why) if !why.starts_with(&name) => Error::Store(format!("{name}: {why}")),
            other => other,
        };
        let db = self.connection.insert(Connection::open(&self.server.database)?);
        if format(db).map_err(named)? < MIGRATIONS.len() {
            self.transaction(WRITE, migrate).map_err(named)?;
        }
        Ok(self)
    }
}

fn migrate(db: &Connection) -> Result<()> {
    // Another node may have got there first.
    let found = format(db)?;
    if found == 0 {
        // A role that was given the schema may have no right to make one.
        if db.query("SELECT FROM pg_namespace WHERE nspname = 'pillion'", &[])?.is_empty() {
            db.script("CREATE SCHEMA pillion")?;
        }
        db.script("CREATE TABLE pillion.journal_format AS SELECT 0 AS format")?;
    }
    MIGRATIONS[found..].iter().try_for_each(|step| db.script(step))?;
    db.script(&format!("UPDATE pillion.journal_format SET format = {}", MIGRATIONS.len()))
}

/// The store's format, if this release can use it.
pub(super) fn format(db: &Connection) -> Result<usize> {
    let sql = "SELECT bool_or(relname = 'journal_format') FROM pg_class
               JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE nspname = 'pillion'";
    match db.query(sql, &[])?[0].get(0) {
        None => return Ok(0),
        Some(false) => return Err(Error::store("its schema `pillion` is another program's")),
        Some(true) => {}
    }
    let sql = "SELECT coalesce(max(format), 0) FROM pillion.journal_format";
    let (found, known) = (db.query(sql, &[])?[0].get::<_, i32>(0) as u32, MIGRATIONS.len() as u32);
    if found > known { Err(Error::NewerFormat { found, known }) } else { Ok(found as usize) }
}
