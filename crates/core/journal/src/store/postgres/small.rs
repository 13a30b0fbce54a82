//! Keeps the tables that are read and written a few rows at a time: content, tokens and state.

use std::collections::BTreeMap;

use tokio_postgres::Row;

use super::{Connection, Session, text};
use crate::TokenRow;
use crate::content::{Hash, Node};
use crate::error::{Error, Result};
use crate::event::{nanos, timestamp};
use crate::lease::SPACE;
use crate::record::encode;

const HELD: &str = "substring(state.value FROM position(' ' IN state.value) + 1) = $2";

impl Session {
    pub fn content(&mut self, hashes: &[Hash]) -> Result<Vec<Node>> {
        let sql = "SELECT hash, list, body FROM content WHERE hash = ANY($1)";
        let hashes = Vec::from_iter(hashes.iter().map(Hash::as_slice));
        self.repeatable(|db| db.query(sql, &[&hashes]))?.iter().map(node).collect()
    }

    pub fn add_token(&mut self, token: &TokenRow) -> Result<()> {
        self.once(|db| add_token(db, token))
    }

    pub fn tokens(&mut self) -> Result<Vec<TokenRow>> {
        self.repeatable(tokens)
    }

    pub fn revoke_token(&mut self, id: &str, now: i64) -> Result<bool> {
        let sql = "UPDATE tokens SET revoked = coalesce(revoked, $1) WHERE id = $2";
        self.repeatable(|db| Ok(db.execute(sql, &[&now, &id.as_bytes()])? > 0))
    }

    pub fn state(&mut self, space: &str) -> Result<BTreeMap<String, String>> {
        let sql = "SELECT key, value FROM state WHERE sha256(space) = sha256($1)";
        let rows = self.repeatable(|db| db.query(sql, &[&space.as_bytes()]))?;
        Ok(rows.iter().map(|row| (text(row, 0), text(row, 1))).collect())
    }

    pub fn hold_lease(&mut self, texts: [&str; 3], now: i64) -> Result<bool> {
        let sql = format!(
            "INSERT INTO state VALUES ('{SPACE}', $1, $3) ON CONFLICT (sha256(space), sha256(key))
             DO UPDATE SET value = $3
             WHERE {HELD} OR split_part(encode(state.value, 'escape'), ' ', 1)::bigint <= $4"
        );
        let [name, holder, value] = texts.map(str::as_bytes);
        self.repeatable(|db| Ok(db.execute(&sql, &[&name, &holder, &value, &now])? > 0))
    }

    pub fn release_lease(&mut self, name: &str, holder: &str) -> Result<()> {
        let sql = format!(
            "DELETE FROM state
             WHERE sha256(space) = sha256('{SPACE}') AND sha256(key) = sha256($1) AND {HELD}"
        );
        self.repeatable(|db| db.execute(&sql, &[&name.as_bytes(), &holder.as_bytes()]).map(drop))
    }

    pub fn set_state(&mut self, space: &str, rows: &[(String, Option<String>)]) -> Result<()> {
        let rows = rows.iter().map(|(key, value)| (&**key, value.as_deref())).collect();
        self.once(|db| set_state(db, space, &rows))
    }
}

/// Reads a row of `hash, list, body`.
pub(super) fn node(row: &Row) -> Result<Node> {
    let hash = row.get::<_, &[u8]>(0).try_into().map_err(Error::store)?;
    Ok(Node { hash, list: row.get(1), body: row.get(2) })
}

pub(super) fn add_token(db: &Connection, token: &TokenRow) -> Result<()> {
    let TokenRow { id, secret_sha256, subject, role, projects, created, revoked } = token;
    let sql = "INSERT INTO tokens (id, secret_sha256, subject, role, projects, created, revoked)
               VALUES ($1, $2, $3, $4, $5, $6, $7)";
    let projects = encode(projects);
    let [id, subject, role, projects] = [id, subject, role, &projects].map(String::as_bytes);
    let (hash, created, revoked) = (&secret_sha256[..], nanos(*created), revoked.map(nanos));
    db.execute(sql, &[&id, &hash, &subject, &role, &projects, &created, &revoked]).map(drop)
}

pub(super) fn tokens(db: &Connection) -> Result<Vec<TokenRow>> {
    let sql = "SELECT id, secret_sha256, subject, role, projects, created, revoked
               FROM tokens ORDER BY number";
    let token = |row: &Row| {
        Ok(TokenRow {
            id: text(row, 0),
            secret_sha256: row.get::<_, &[u8]>(1).try_into().map_err(Error::store)?,
            subject: text(row, 2),
            role: text(row, 3),
            projects: serde_json::from_slice(row.get(4)).map_err(Error::store)?,
            created: timestamp(row.get(5)),
            revoked: row.get::<_, Option<i64>>(6).map(timestamp),
        })
    };
    db.query(sql, &[])?.iter().map(token).collect()
}

/// It is one statement, so a node that freezes holds no lock.
pub(super) fn set_state(
    db: &Connection,
    space: &str,
    rows: &BTreeMap<&str, Option<&str>>,
) -> Result<()> {
    let sql = "WITH given (k, v) AS (SELECT * FROM unnest($2::bytea[], $3::bytea[])),
        removed AS (DELETE FROM state USING given
            WHERE v IS NULL AND sha256(space) = sha256($1) AND sha256(key) = sha256(k))
        INSERT INTO state SELECT $1, k, v FROM given WHERE v IS NOT NULL
        ON CONFLICT (sha256(space), sha256(key)) DO UPDATE SET value = excluded.value";
    let keys = Vec::from_iter(rows.keys().map(|key| key.as_bytes()));
    let values = Vec::from_iter(rows.values().map(|value| value.map(str::as_bytes)));
    db.execute(sql, &[&space.as_bytes(), &keys, &values]).map(drop)
}
