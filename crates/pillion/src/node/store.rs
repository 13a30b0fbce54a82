//! Where a node keeps its journal.

use std::fmt;
use std::path::{Path, PathBuf};

use pillion_journal::{Journal, Postgres};

use super::{JOURNAL_FILE, NodeError};

/// It displays with no password.
pub enum Store {
    Postgres(Box<Postgres>),
    File(PathBuf),
    Memory,
}

impl Store {
    /// The database at `url`, or else the file in the folder `data`.
    pub fn of(url: Option<&str>, data: Option<&Path>) -> Result<Self, NodeError> {
        let Some(url) = url else {
            return Ok(data.map_or(Self::Memory, |data| Self::File(data.join(JOURNAL_FILE))));
        };
        let parsed = Postgres::parse(url).map_err(|why| NodeError::Config(format!("store: {why}")));
        Ok(Self::Postgres(Box::new(parsed?)))
    }

    pub fn may_exist(&self) -> bool {
        !matches!(self, Self::File(file) if !file.exists())
    }

    /// Opens it for a node or a command. The folder `data` notes the calls that a kill would lose.
    pub async fn open_for(&self, data: Option<&Path>) -> Result<Journal, NodeError> {
        let journal = self.open().await?;
        // A folder has one file, by whichever path it is named.
        let name = if let Self::Postgres(_) = self { self.to_string() } else { String::new() };
        if let Some(data) = data.filter(|data| data.exists())
            && let Err(error) = journal.keep_notes(data, &name).await
        {
            tracing::warn!(%error, "cannot note unstored calls in {}", data.display());
        }
        Ok(journal)
    }

    pub async fn open(&self) -> Result<Journal, NodeError> {
        Ok(match self {
            Self::Postgres(database) => Journal::connect(database).await?,
            Self::File(file) => Journal::open(file).await?,
            Self::Memory => Journal::in_memory().await?,
        })
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgres(database) => database.fmt(f),
            Self::File(file) => file.display().fmt(f),
            Self::Memory => f.write_str("memory"),
        }
    }
}
