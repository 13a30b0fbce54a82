//! What export, import and removal ask of a database: its rows as they are stored.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use foldhash::HashSet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{RunRow, Store};
use crate::content::{Hash, Node};
use crate::error::Result;
use crate::record::Record;
use crate::{Line, TokenRow};

/// A stretch of rows ends after this many, or once it has this many bytes.
pub const STRETCH: (usize, usize) = (1000, 16 << 20);

/// One transaction on the whole store.
pub trait Tables {
    /// The last place in the log that has been given out. Its record may have been removed.
    fn reached(&self) -> Result<i64>;

    /// The next stretch of records after the place `after`. It is empty only at the end.
    fn log(&self, after: i64, only: Only) -> Result<Vec<LogRow>>;

    /// The runs with these projects and ids.
    fn runs(&self, names: &HashSet<(&str, &str)>) -> Result<Vec<RunRow>>;

    /// Removes records and runs, with what leads to them and their jobs.
    fn remove(&mut self, records: &[(LogRow, Record)], runs: &[RunRow]) -> Result<()>;

    /// The next stretch of the content's hashes, in order.
    fn hashes(&self, after: &[u8]) -> Result<Vec<Hash>>;

    /// Those of these nodes that list others.
    fn lists(&self, hashes: &[Hash]) -> Result<Vec<Node>>;

    /// Removes content, and counts one more sweep.
    fn sweep(&mut self, hashes: &[Hash]) -> Result<()>;

    /// Visits every row but those of the log.
    fn dump(&self, visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()>;

    /// Removes what a node that was merely started leaves, unless the store holds a token.
    fn clear(&mut self) -> Result<bool>;

    /// Adds rows, those of the log in order, and takes all places up to `reached` as given out.
    fn restore(&mut self, rows: Vec<Row>, reached: Option<i64>) -> Result<()>;
}

#[derive(Clone, Copy)]
pub enum Only {
    All,
    Knowledge,
    /// Those that refer to content, and enough others that no stretch reads far into the log.
    WithContent,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// It sees one state of the store.
    Read,
    /// It does so for as long as it likes.
    Export,
    /// It has the log to itself.
    Write,
    /// It has everything to itself, for as long as it likes.
    Restore,
}

/// How it is serialised is the format of an export.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Row {
    Log(LogRow),
    Content { hash: Bytes, list: bool, body: Bytes },
    Run { seq: i64, tally: String },
    View { key: Bytes, value: Bytes },
    Job { line: Line, project: String, run: String },
    Token(TokenRow),
    State { space: String, key: String, value: String },
}

#[derive(Serialize, Deserialize)]
pub struct LogRow {
    pub seq: i64,
    pub received: i64,
    pub opens_run: bool,
    pub shape: u8,
    pub body: String,
}

impl LogRow {
    pub fn record(&self) -> Option<Record> {
        Record::read(self.shape, self.body.as_bytes())
    }
}

pub struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        BASE64_STANDARD
            .decode(String::deserialize(from)?)
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

pub(super) fn node(hash: Bytes, list: bool, body: Bytes) -> Result<Node> {
    let hash = hash.0.as_slice().try_into().map_err(crate::Error::store)?;
    Ok(Node { hash, list, body: body.0 })
}

impl Store {
    pub async fn tables<T: Send + 'static>(
        &self,
        access: Access,
        work: impl FnOnce(&mut dyn Tables) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        ask!(self, |database| database.tables(access, work))
    }
}
