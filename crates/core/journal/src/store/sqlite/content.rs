//! Keeps the table of content, whose rows never change.

use rusqlite::{Connection, OptionalExtension, params};

use super::Database;
use crate::content::{Hash, Node};
use crate::error::Result;

impl Database {
    pub fn content(&mut self, hashes: &[Hash]) -> Result<Vec<Node>> {
        let mut select = self.db.prepare_cached("SELECT list, body FROM content WHERE hash = ?")?;
        let mut nodes = Vec::with_capacity(hashes.len());
        for &hash in hashes {
            let found = select.query_row([hash], |row| row.try_into()).optional()?;
            nodes.extend(found.map(|(list, body)| Node { hash, list, body }));
        }
        Ok(nodes)
    }
}

pub(super) fn add(db: &Connection, nodes: &[Node]) -> Result<()> {
    for Node { hash, list, body } in nodes {
        let mut insert = db.prepare_cached("INSERT OR IGNORE INTO content VALUES (?, ?, ?)")?;
        insert.execute(params![hash, list, body])?;
    }
    Ok(())
}
