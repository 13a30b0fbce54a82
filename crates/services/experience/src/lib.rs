//! What Pillion learns from its record: lessons, the hints that hand them back, and curation.
//!
//! Start with [`Experience`]. A lesson changes only through `knowledge.*` and `hint.*` events in
//! the journal, so to add one, ingest a `knowledge.proposed` event.

mod catalog;
mod curate;
mod embed;
mod error;
mod extract;
mod hints;
mod history;
mod inject;
mod lesson;
mod list;
mod model;
mod neighbors;
mod queue;
mod report;
mod routes;
mod search;
mod settings;
mod shelf;
mod tool;
mod topics;
mod view;

use std::sync::Arc;
use std::time::Duration;

pub use curate::{Curation, Verdict};
pub use error::Error;
use error::Result;
pub use extract::{ExtractionSettings, Extractor, Requested, Working};
pub use hints::{ContextBlock, Hint, HintRequest, Hints, Match, Skill};
pub use history::{Chain, ChainLink, Diff, DiffCount};
pub use inject::Injector;
pub use lesson::{HistoryEntry, Kind, Lesson, Reach, Relationship, State, Usage};
pub use list::{Facets, LessonPage, LessonQuery};
// For the benchmark that times the model alone.
#[doc(hidden)]
pub use model::Embedder;
pub use neighbors::{Gap, Neighbor, Neighbors};
use pillion_journal::Journal;
pub use queue::{Case, CaseFacets, CasePage, CaseQuery, CaseStatus, Decision};
pub use settings::Settings;

/// The knowledge in one journal. Clones share it, and other processes may use the same store.
///
/// Every read sees the events that were acknowledged before it began. A method that names a project
/// trusts its caller to have checked access to it.
#[derive(Clone)]
pub struct Experience(Arc<Shared>);

struct Shared {
    journal: Journal,
    settings: Arc<Settings>,
    embedder: model::Embedder,
    shelves: shelf::Shelves,
    /// The time of the last erasure that has been heard of.
    erased: parking_lot::Mutex<Option<pillion_wire::Timestamp>>,
}

impl Experience {
    /// Starts nothing and loads nothing: the model and a project's lessons are read at first use.
    pub fn new(journal: Journal, settings: Settings) -> Self {
        let embedder = model::Embedder::new(settings.embedding_model.as_deref());
        let (settings, shelves) = (Arc::new(settings), shelf::Shelves::default());
        Self(Arc::new(Shared { journal, settings, embedder, shelves, erased: Default::default() }))
    }

    /// The journal that the knowledge comes from.
    pub fn journal(&self) -> &Journal {
        &self.0.journal
    }

    /// Takes in new events as they arrive, so that no read meets a backlog, and frees the memory of
    /// projects that are not in use. It never ends: spawn it, and abort it to stop.
    pub async fn follow(self) {
        keep_on("bring the knowledge view up to date", self, |this| async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            this.tend_shelves().await
        })
        .await;
    }
}

/// Repeats `step`, and logs the first of each series of failures.
async fn keep_on<T: Clone, F: Future<Output = Result<()>>>(
    what: &str,
    this: T,
    step: impl Fn(T) -> F,
) {
    let mut failing = false;
    loop {
        let done = step(this.clone()).await;
        if let Err(error) = &done {
            if !failing {
                tracing::warn!(%error, "cannot {what}");
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        failing = done.is_err();
    }
}

/// Runs work that is too long for an async thread.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
