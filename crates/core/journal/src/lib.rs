//! Pillion's journal: an append-only log of events, recorded from the bus or reported by clients,
//! and the view of it as runs. Secrets are removed before anything is stored.
//!
//! Start with [`Journal`].

mod call;
mod content;
mod conversation;
pub mod derive;
mod error;
mod event;
mod export;
mod ingest;
mod jobs;
mod json;
mod lease;
mod list;
mod record;
mod recorder;
pub mod redact;
mod removal;
mod runs;
pub mod secrets;
mod state;
mod store;
mod sweep;
mod tasks;
mod tokens;
mod validate;
mod view;

use std::path::Path;
use std::sync::Arc;

pub use error::Error;
use error::Result;
pub use event::{
    Actor, Context, Event, Evidence, Provenance, RECORDER_SOURCE, SCHEMA, SPAN_SOURCE, Source,
};
pub use export::Moved;
pub use ingest::{Batch, IngestResult, IngestStatus, Ingested};
pub use jobs::{Extraction, Job, Line};
pub use json::Json;
pub use list::{EventPage, EventQuery};
use recorder::Queue;
pub use recorder::Recorder;
pub use removal::{Prune, Removed};
pub use runs::{
    Comparison, Exchange, HumanEffort, Run, RunCounts, RunDetail, RunPage, RunQuery, RunState,
    RunStatus, StateEvent, Step, StepKind, StepStatus, Tokens, Unobserved, UnobservedKind,
};
pub use store::Postgres;
use store::Store;
pub use tasks::TaskTurn;
pub use tokens::TokenRow;
pub use view::{EventData, View, ViewAccess, ViewRow};

/// A handle on one store. Clones share it, and so may other processes.
///
/// A read sees every event that was acknowledged, and every call that finished on this node,
/// before the read began.
#[derive(Clone)]
pub struct Journal {
    store: Store,
    queue: Arc<Queue>,
    durable: bool,
}

impl Journal {
    /// Opens the SQLite file at `path`, making it and its folder, owner-only, if need be.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        Store::sqlite(Some(path.as_ref().into())).await.map(Self::on)
    }

    /// Connects to a PostgreSQL database, and makes the schema `pillion` in it if need be.
    #[doc(hidden)]
    pub async fn connect(database: &Postgres) -> Result<Self> {
        Store::postgres(database.clone()).await.map(Self::on)
    }

    /// A journal that lasts only as long as its handles.
    pub async fn in_memory() -> Result<Self> {
        Ok(Self { durable: false, ..Self::on(Store::sqlite(None).await?) })
    }

    /// Whether it outlasts this process.
    pub fn is_durable(&self) -> bool {
        self.durable
    }

    /// Stores every call that has been seen so far.
    pub async fn flush(&self) -> Result<()> {
        self.queue.flush(true).await
    }

    /// Flushes, and closes the store for every clone.
    pub async fn close(&self) -> Result<()> {
        let flushed = self.queue.close().await;
        self.store.close().await;
        flushed
    }

    fn on(store: Store) -> Self {
        Self { durable: true, queue: Queue::start(store.clone()), store }
    }

    /// Flushes before a read. A failure has been logged, and what is stored can still be read.
    async fn catch_up(&self) {
        let _ = self.flush().await;
    }
}

/// The projects that a caller may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every project, and the events that name none.
    All,
    /// Only these.
    Projects(Vec<String>),
}

impl Scope {
    fn require(&self, project: &str) -> Result<()> {
        match self {
            Self::Projects(own) if !own.iter().any(|own| own == project) => {
                Err(Error::Forbidden(format!("this token has no access to project {project:?}")))
            }
            _ => Ok(()),
        }
    }

    /// The projects to search when a caller names `project`, or none. `None` stands for all.
    fn narrow(&self, project: Option<&str>) -> Result<Option<Vec<String>>> {
        match (project, self) {
            (Some(project), _) => self.require(project).map(|()| Some(vec![project.into()])),
            (None, Self::Projects(own)) => Ok(Some(own.clone())),
            (None, Self::All) => Ok(None),
        }
    }
}
