//! Keeps the table of tokens.

use rusqlite::{Connection, params};

use super::Database;
use crate::TokenRow;
use crate::error::{Error, Result};
use crate::event::{nanos, timestamp};
use crate::record::encode;

impl Database {
    pub fn add_token(&self, token: &TokenRow) -> Result<()> {
        add(&self.db, token)
    }

    pub fn tokens(&self) -> Result<Vec<TokenRow>> {
        all(&self.db)
    }

    pub fn revoke_token(&self, id: &str, now: i64) -> Result<bool> {
        let sql = "UPDATE tokens SET revoked = coalesce(revoked, ?) WHERE id = ?";
        Ok(self.db.execute(sql, params![now, id])? > 0)
    }
}

pub(super) fn add(db: &Connection, token: &TokenRow) -> Result<()> {
    let TokenRow { id, secret_sha256, subject, role, projects, created, revoked } = token;
    let values = params![
        id,
        secret_sha256,
        subject,
        role,
        encode(projects),
        nanos(*created),
        revoked.map(nanos)
    ];
    db.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?)", values)?;
    Ok(())
}

pub(super) fn all(db: &Connection) -> Result<Vec<TokenRow>> {
    let mut select = db.prepare_cached(
        "SELECT id, secret_sha256, subject, role, projects, created, revoked
             FROM tokens ORDER BY rowid",
    )?;
    let rows = select.query_and_then([], |row| {
        Ok(TokenRow {
            id: row.get(0)?,
            secret_sha256: row.get(1)?,
            subject: row.get(2)?,
            role: row.get(3)?,
            projects: serde_json::from_str(&row.get::<_, String>(4)?).map_err(Error::store)?,
            created: timestamp(row.get(5)?),
            revoked: row.get::<_, Option<i64>>(6)?.map(timestamp),
        })
    })?;
    rows.collect()
}
