//! The run view: one summary for each run, kept up to date as records arrive.

mod exchanges;
mod reading;
mod repeats;
mod state;
mod steps;
mod tally;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use pillion_wire::RunId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::exchanges::Exchange;
pub use self::reading::{Unobserved, UnobservedKind};
pub use self::state::{Comparison, HumanEffort, RunCounts, RunState, StateEvent};
pub use self::steps::{Step, StepKind, StepStatus, Tokens};
pub(crate) use self::tally::{ALIVE_FOR, Tally};
use crate::error::{Error, Result};
use crate::json::Object;
use crate::list::{Filter, Page, Position, given};
use crate::record::{Entry, Record};
use crate::store::ask;
use crate::{Context, Event, Journal, Provenance, Scope, Source};

/// How long one request searches on.
const SEARCH: Duration = Duration::from_millis(500);

const MAX_WORDS: usize = 128;

/// The summary of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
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
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub started_at: Timestamp,
    /// When it ended, or for an idle run its last event.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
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
    /// The part of the input that came from a provider's cache, where known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_tokens: Option<u64>,
    /// The tools that a model has asked for, and has not been sent the results of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaited_tools: Vec<String>,
    /// Whether some of it is known to be missing: the store failed, or a node died in a call.
    pub gaps: bool,
    /// Whether it has both recorded and reported calls. One that is both is counted once.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub mixed: bool,
    /// Whether it is a request that an agent made on its own account, such as for a title, or one
    /// that had a model read another run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub aside: bool,
    /// `observed` if calls that crossed Pillion decide its status.
    pub provenance: Provenance,
}

impl Run {
    /// What a search looks at.
    pub(crate) fn words(&self) -> String {
        let target = self.target.as_deref().unwrap_or_default();
        format!("{} {} {target}", self.id, self.title).to_lowercase()
    }
}

/// Where a run stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    pub(crate) fn after(kind: &str) -> Option<Self> {
        match kind {
            "run.completed" => Some(Self::Completed),
            "run.failed" => Some(Self::Failed),
            "run.cancelled" => Some(Self::Cancelled),
            _ => None,
        }
    }
}

/// Which runs to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunPage {
    /// The runs.
    pub runs: Vec<Run>,
    /// How many this page holds.
    pub count: usize,
    /// Where the next page begins, or blank at the end.
    pub next_cursor: String,
}

/// All of one run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunDetail {
    /// Its summary.
    pub run: Run,
    /// What it was asked to do, if that is known.
    pub task: Option<String>,
    /// Its final answer, if it has one.
    pub answer: Option<String>,
    /// What is not known of it.
    pub unobserved: Vec<Unobserved>,
    /// Its calls, in the order they began.
    pub steps: Vec<Step>,
    /// Its events, in order.
    pub events: Vec<Event>,
}

impl Journal {
    /// One page of the runs that match `query` and lie within `scope`, the latest to start first.
    pub async fn runs(&self, query: RunQuery, scope: &Scope) -> Result<RunPage> {
        self.search_runs(query, "", scope).await
    }

    /// Those of [`Self::runs`] that have each of `words` in their id, title or target, in any letter
    /// case. A long search gives a short page, whose cursor leads on.
    pub async fn search_runs(
        &self,
        query: RunQuery,
        words: &str,
        scope: &Scope,
    ) -> Result<RunPage> {
        let page = Page::new(query.limit, query.cursor)?;
        let projects = scope.narrow(given(query.project).as_deref())?;
        let words: BTreeSet<_> = words.split_whitespace().map(str::to_lowercase).collect();
        if words.len() > MAX_WORDS {
            return Err(Error::Query(format!("a search may have up to {MAX_WORDS} words")));
        }
        let (status, target, words) = (query.status, given(query.target), Vec::from_iter(words));
        let filter = RunFilter { projects, status, target, words };
        self.settle().await;
        let (mut found, mut after, began) = (Vec::new(), page.after, Instant::now());
        let (mut runs, next_cursor) = loop {
            let step = Page { after, fetch: page.fetch - found.len() };
            let Listed { runs, horizon } = self.store.runs(filter.clone(), step).await?;
            found.extend(runs);
            match horizon.filter(|_| found.len() < page.fetch) {
                None => break page.cut(found),
                Some(place) if began.elapsed() > SEARCH => {
                    break (page.cut(found).0, crate::list::cursor(place));
                }
                place => after = place,
            }
        };
        for run in runs.iter_mut().filter(|run| run.mixed) {
            self.read(run).await?;
        }
        Ok(RunPage { count: runs.len(), runs, next_cursor })
    }

    /// The run with this id, or for `last` the newest task. Without `project`, an id that several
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
            self.last_run(projects).await?
        } else {
            let id = id.to_owned();
            let named = ask!(self.store, |db| db.runs_named(&id))?.into_iter();
            named
                .filter(|run| crate::list::among(&projects, &run.project))
                .max_by_key(|run| run.started_at)
        };
        let Some(mut run) = found else { return Ok(None) };
        let (events, steps) = self.read(&mut run).await?;
        let unobserved = reading::unobserved(&run, &steps, &events);
        let (task, answer) = (reading::task(&events), reading::answer(&events));
        Ok(Some(RunDetail { run, task, answer, unobserved, steps, events }))
    }

    /// A run's events and steps. Only these show what its stored summary has counted twice.
    async fn read(&self, run: &mut Run) -> Result<(Vec<Event>, Vec<Step>)> {
        let filter = Filter {
            projects: Some(vec![run.project.clone()]),
            run: Some(run.id.clone()),
            ..Filter::default()
        };
        let (events, _) = Page::ALL.cut(self.store.events(filter, Page::ALL).await?);
        let mut steps = steps::pair(&events, run);
        if run.mixed {
            repeats::fold(&events, &mut steps, run);
        }
        Ok((events, steps))
    }

    /// Ends as cancelled these runs of `project`, whose conversations will not be taken up again.
    #[doc(hidden)]
    pub async fn abandon(&self, project: &str, runs: &[RunId]) -> Result<()> {
        let ended = |run: &RunId| {
            let context =
                Context { project: project.into(), run: run.to_string(), ..Context::default() };
            let data = Object::default().with("error_type", "cancelled");
            let data = data.with("error", "the conversation was not continued").finish();
            let event = Event::new(Source::recorder(), "run.cancelled");
            Entry::new(Record::Event(Event {
                context,
                data,
                provenance: Provenance::Observed,
                ..event
            }))
        };
        if !runs.is_empty() {
            self.flush().await?;
            self.store.append(runs.iter().map(ended).collect()).await?;
        }
        Ok(())
    }

    /// The newest run that is no aside, or else the newest. A backlog of extractions makes many.
    async fn last_run(&self, projects: Option<Vec<String>>) -> Result<Option<Run>> {
        let filter = RunFilter { projects, ..RunFilter::default() };
        let (mut page, mut newest) = (Page { after: None, fetch: 1 }, None);
        loop {
            let runs = self.store.runs(filter.clone(), page).await?.runs;
            let Some(&(last, _)) = runs.last() else { return Ok(newest) };
            for (_, run) in runs {
                if !run.aside {
                    return Ok(Some(run));
                }
                newest.get_or_insert(run);
            }
            page = Page { after: Some(last), fetch: 256 };
        }
    }

    /// Ends the runs that have gone silent. A store that cannot be written can still be read.
    pub(crate) async fn settle(&self) {
        self.catch_up().await;
        if let Err(error) = self.store.expire_runs(Duration::ZERO).await {
            tracing::warn!(%error, "cannot end the runs that have gone silent");
        }
    }
}

/// A checked [`RunQuery`].
#[derive(Clone, Default)]
pub(crate) struct RunFilter {
    pub projects: Option<Vec<String>>,
    pub status: Option<RunStatus>,
    pub target: Option<String>,
    /// In lower case.
    pub words: Vec<String>,
}

/// Runs, newest first.
pub(crate) struct Listed {
    pub runs: Vec<(Position, Run)>,
    /// The oldest run that was looked at, if a search has stopped short.
    pub horizon: Option<Position>,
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
