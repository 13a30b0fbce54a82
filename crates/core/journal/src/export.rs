//! A whole journal as one file, which either store can be filled from.
//!
//! The file is JSON lines: a head, one line for each row, and an end with the SHA-256 of the lines
//! before it, taken without the white space around them.

use std::io::{self, BufRead, BufWriter, Read, Write};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};
use crate::store::tables::{Access, Only, Row, STRETCH, Tables};
use crate::{Journal, lease};

const FORMAT: u32 = 1;

/// No row is as long as this.
const LONGEST_LINE: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Head {
    pillion_export: u32,
    /// The last place in the log that had been given out.
    #[serde(default)]
    reached: i64,
}

/// What an export holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Moved {
    /// Rows of the log: events, and calls that read back as several.
    pub records: u64,
    /// Runs.
    pub runs: u64,
    /// Tokens, revoked ones too.
    pub tokens: u64,
}

impl Moved {
    fn count(&mut self, row: &Row) {
        match row {
            Row::Log(_) => self.records += 1,
            Row::Run { .. } => self.runs += 1,
            Row::Token(_) => self.tokens += 1,
            _ => {}
        }
    }
}

impl Journal {
    /// Writes the journal as it stands at one moment. Other processes go on writing, but on SQLite
    /// this handle's clones wait, so a node should open another for it.
    #[doc(hidden)]
    pub async fn export(&self, out: impl Write + Send + 'static) -> Result<Moved> {
        self.flush().await?;
        self.store.tables(Access::Export, |tables| export(tables, BufWriter::new(out))).await
    }

    /// Fills an empty store from an export. If that is cut short or damaged, nothing is stored.
    #[doc(hidden)]
    pub async fn import(&self, input: impl BufRead + Send + 'static) -> Result<Moved> {
        let lines = Lines { input, line: Vec::new(), number: 0 };
        self.store.tables(Access::Restore, |tables| import(tables, lines)).await
    }
}

fn export(tables: &dyn Tables, mut out: impl Write) -> Result<Moved> {
    let failed = |error: io::Error| Error::Invalid(format!("cannot write the export: {error}"));
    let (mut digest, mut moved) = (Sha256::new(), Moved::default());
    let mut put = |line: String| {
        digest.update(&line);
        writeln!(out, "{line}").map_err(failed)
    };
    put(crate::record::encode(&Head { pillion_export: FORMAT, reached: tables.reached()? }))?;
    let mut visit = |row: Row| {
        if matches!(&row, Row::State { space, .. } if space == lease::SPACE) {
            return Ok(());
        }
        moved.count(&row);
        put(crate::record::encode(&row))
    };
    let mut rows = tables.log(0, Only::All)?;
    while let Some(after) = rows.last().map(|row| row.seq) {
        rows.into_iter().map(Row::Log).try_for_each(&mut visit)?;
        rows = tables.log(after, Only::All)?;
    }
    tables.dump(&mut visit)?;
    writeln!(out, "{}", end(digest)).and_then(|()| out.flush()).map_err(failed)?;
    Ok(moved)
}

const END: &str = r#"{"end":"#;

fn end(digest: Sha256) -> String {
    let hex: String = digest.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
    format!(r#"{END}{{"sha256":"{hex}"}}}}"#)
}

fn import(tables: &mut dyn Tables, mut lines: Lines<impl BufRead>) -> Result<Moved> {
    let refuse = |why: &str| Error::Invalid(format!("{why}; nothing was imported"));
    let first = lines.next(1 << 10)?.unwrap_or_default();
    let Ok(Head { pillion_export: found @ 1.., reached }) = serde_json::from_slice(first) else {
        return Err(refuse("this is not a file that `pillion export` wrote, or it is compressed"));
    };
    if found > FORMAT {
        return Err(Error::NewerFormat { found, known: FORMAT });
    }
    if tables.reached()? > 0 || !tables.clear()? {
        return Err(refuse("the store is in use: import into a new data folder or database"));
    }
    let (mut digest, mut moved) = (Sha256::new_with_prefix(first), Moved::default());
    let (mut rows, mut bytes, mut last) = (Vec::new(), 0, 0);
    loop {
        let Some(line) = lines.next(LONGEST_LINE)? else {
            return Err(refuse("the export is cut short"));
        };
        if line.starts_with(END.as_bytes()) {
            if line != end(digest).as_bytes() {
                return Err(refuse("the export is damaged: its checksum is wrong"));
            }
            if lines.next(1 << 10)?.is_some() {
                return Err(refuse("something follows the end of the export"));
            }
            return tables.restore(rows, Some(reached)).map(|()| moved);
        }
        digest.update(line);
        bytes += line.len();
        let row = serde_json::from_slice(line).ok().filter(|row| match row {
            Row::Log(row) => std::mem::replace(&mut last, row.seq) < last && last <= reached,
            _ => true,
        });
        let Some(row) = row else {
            return Err(refuse(&format!("the export is cut or damaged in line {}", lines.number)));
        };
        moved.count(&row);
        rows.push(row);
        if rows.len() >= STRETCH.0 || bytes >= STRETCH.1 {
            tables.restore(std::mem::take(&mut rows), None)?;
            bytes = 0;
        }
    }
}

struct Lines<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    /// The next line that is not blank, or its first `limit` bytes.
    fn next(&mut self, limit: u64) -> Result<Option<&[u8]>> {
        loop {
            self.line.clear();
            self.number += 1;
            let read = self.input.by_ref().take(limit).read_until(b'\n', &mut self.line);
            if read.map_err(|why| Error::Invalid(format!("cannot read the export: {why}")))? == 0 {
                return Ok(None);
            }
            if self.number == 1 && self.line.starts_with("\u{feff}".as_bytes()) {
                self.line.drain(..3);
            }
            if !self.line.trim_ascii().is_empty() {
                return Ok(Some(self.line.trim_ascii()));
            }
        }
    }
}
