//! The run view: one summary for each run, kept up to date as records arrive.

mod state;
mod steps;
mod tally;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::state::{Comparison, HumanEffort, RunCounts, RunState, StateEvent};
pub use self::steps::{Step, StepKind, StepStatus};
pub(crate) use self::tally::{ALIVE_FOR, Tally};
use crate::error::Result;
use crate::list::{Filter, Page, given};
use crate::{Event, Journal, Provenance, Scope};

/// The summary of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// Its id within the project.
    pub id: String,
    /// Its project; blank if its events name none.
    pub project: String,
    /// Where it stands.
    pub status: RunStatus,
    /// The first line of its task, or else its target; blank if neither is known.
    pub title: String,
    /// What its root call or first call went to, or the agent that it reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The time of its earliest event.
    pub started_at: Timestamp,
    /// When it ended, or for an idle run its last event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    /// From start to end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<f64>,
    /// How many model calls it made.
    pub model_calls: u64,
    /// How many tool calls it made.
    pub tool_calls: u64,
    /// How many of its steps failed.
    pub errors: u64,
    /// Tokens sent to models, where known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<u64>,
    /// Tokens that models wrote, where known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<u64>,
    /// Both together, where known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_tokens: Option<u64>,
    /// Whether some of it is known to be missing: the store failed, or a node died in a call.
    pub gaps: bool,
    /// `observed` if a root call that crossed Pillion decides its status.
    pub provenance: Provenance,
}

/// Where a run stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    /// It has not ended.
    #[default]
    Running,
    /// It reached its end.
    Completed,
    /// It ended in an error, or its node died in the root call.
    Failed,
    /// Its caller gave up.
    Cancelled,
    /// It has no root call, reported no end, and has been silent for ten minutes.
    Idle,
}

impl RunStatus {
    /// The name that it has in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Idle => "idle",
        }
    }

    /// The status that an event of this type ends a run with.
    fn after(kind: &str) -> Option<Self> {
        match kind {
            "run.completed" => Some(Self::Completed),
            "run.failed" => Some(Self::Failed),
            "run.cancelled" => Some(Self::Cancelled),
            _ => None,
        }
    }
}

/// Which runs to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunQuery {
    /// Without it, every project that the caller may see.
    pub project: Option<String>,
    /// By [`Run::status`].
    pub status: Option<RunStatus>,
    /// By [`Run::target`].
    pub target: Option<String>,
    /// From 1 to 500; 100 by default.
    pub limit: Option<usize>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

/// One page of runs, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunPage {
    /// The runs.
    pub runs: Vec<Run>,
    /// How many this page holds.
    pub count: usize,
    /// Where the next page begins, or blank at the end.
    pub next_cursor: String,
}

/// All of one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunDetail {
    /// Its summary.
    pub run: Run,
    /// Its calls, in the order they began.
    pub steps: Vec<Step>,
    /// Its events, in order.
    pub events: Vec<Event>,
}

impl Journal {
    /// One page of the runs that match `query` and lie within `scope`, the latest to start first.
    pub async fn runs(&self, query: RunQuery, scope: &Scope) -> Result<RunPage> {
        let page = Page::new(query.limit, query.cursor)?;
        let projects = scope.narrow(given(query.project).as_deref())?;
        let filter = RunFilter { projects, status: query.status, target: given(query.target) };
        self.settle().await;
        let (runs, next_cursor) = page.cut(self.store.runs(filter, page).await?);
        Ok(RunPage { count: runs.len(), runs, next_cursor })
    }

    /// The run with this id, or for `last` the newest. Without `project`, an id that several
    /// projects use names the newest of those runs.
    pub async fn run(
        &self,
        project: Option<&str>,
        id: &str,
        scope: &Scope,
    ) -> Result<Option<RunDetail>> {
        let projects = scope.narrow(project.filter(|name| !name.is_empty()))?;
        self.settle().await;
        let found = if id == "last" {
            let filter = RunFilter { projects, status: None, target: None };
            self.store.runs(filter, Page { after: None, fetch: 1 }).await?.pop().map(|(_, run)| run)
        } else {
            let named = self.store.runs_named(id.into()).await?.into_iter();
            named
                .filter(|run| crate::list::among(&projects, &run.project))
                .max_by_key(|run| run.started_at)
        };
        let Some(run) = found else { return Ok(None) };
        let filter = Filter {
            projects: Some(vec![run.project.clone()]),
            run: Some(run.id.clone()),
            ..Filter::default()
        };
        let (events, _) = Page::ALL.cut(self.store.events(filter, Page::ALL).await?);
        Ok(Some(RunDetail { steps: steps::pair(&events, &run), run, events }))
    }

    /// Ends the runs that have gone silent. A store that cannot be written can still be read.
    async fn settle(&self) {
        self.catch_up().await;
        if let Err(error) = self.store.expire_runs(Timestamp::now()).await {
            tracing::warn!(%error, "cannot end the runs that have gone silent");
        }
    }
}

/// A checked [`RunQuery`].
pub(crate) struct RunFilter {
    pub projects: Option<Vec<String>>,
    pub status: Option<RunStatus>,
    pub target: Option<String>,
}

/// The first line of `task`, cut to fit in a list.
pub(crate) fn title(task: &str) -> String {
    let line = task.trim_start().lines().next().unwrap_or_default().trim_end();
    match line.char_indices().nth(120) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.into(),
    }
}

/// The time between two instants in nanoseconds, to the microsecond.
pub(crate) fn milliseconds(from: i64, to: i64) -> f64 {
    (to.saturating_sub(from).max(0) / 1000) as f64 / 1000.0
}
