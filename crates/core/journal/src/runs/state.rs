//! A run as it stood at some time, and two runs side by side.

use std::collections::HashSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RunStatus;
use crate::error::{Error, Result};
use crate::json::Json;
use crate::{Event, Journal, Provenance, RunDetail, Scope};

/// A run as it stood at some time.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunState {
    /// The project.
    pub project: String,
    /// The run's id.
    pub run: String,
    /// The time that was asked for.
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    pub at: Option<Timestamp>,
    /// `in_progress`, `completed`, `failed`, `cancelled`, or `unknown` for a run that is idle or
    /// has no events.
    pub status: String,
    /// How many events are listed.
    pub count: usize,
    /// The run, turn, model and tool events, or nothing if there are none.
    pub events: Option<Vec<StateEvent>>,
    /// What the run asked of people.
    pub human: HumanEffort,
}

/// An event within a [`RunState`].
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StateEvent {
    /// Its type.
    pub r#type: String,
    /// Its id.
    pub event_id: String,
    /// When it happened.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub at: Timestamp,
    /// Its data.
    pub details: Option<Json>,
}

/// What a run asked of people. No event type has a documented bearing on these figures, so they
/// are zero; clients of the Temporality API expect the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
pub struct HumanEffort {
    pub approval_decisions: u64,
    pub ask_human_answered: u64,
    pub auto_granted: u64,
    pub hwt_seconds: u64,
    pub hwt_ms_avg: u64,
    pub hab_seconds: u64,
}

/// Two runs side by side.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "RunComparison")]
pub struct Comparison {
    /// The project of both.
    pub project: String,
    /// The first run.
    pub run1: RunCounts,
    /// The second run.
    pub run2: RunCounts,
}

/// One side of a [`Comparison`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunCounts {
    /// The run's id.
    pub run_id: String,
    /// `started`, `completed`, `failed`, `cancelled`, or blank for an unknown run.
    pub status: String,
    /// Completed turns, or if none was reported, the recorded model calls that completed.
    pub turns: usize,
    /// Started tool calls.
    pub tool_calls: usize,
    /// Of those, the calls of tools named `mcp__*`.
    pub mcp_requests: usize,
    /// Hints that were used.
    pub knowledge_used: usize,
}

const LISTED: [&str; 10] = [
    "run.started",
    "run.completed",
    "run.failed",
    "run.cancelled",
    "turn.started",
    "turn.completed",
    "model.completed",
    "tool.started",
    "tool.completed",
    "tool.failed",
];

impl Journal {
    /// The run as it stood `at` that time, or now. An unknown run has no events.
    #[doc(hidden)]
    pub async fn run_state(
        &self,
        project: &str,
        run: &str,
        at: Option<Timestamp>,
        scope: &Scope,
    ) -> Result<RunState> {
        let detail = self.named(project, run, scope).await?;
        let (summary, mut events) = detail.map(|d| (d.run, d.events)).unwrap_or_default();
        let by_then = |time| at.is_none_or(|at| time <= at);
        let begun = events.iter().any(|event| by_then(event.occurred_at));
        events.retain(|event| by_then(event.occurred_at) && LISTED.contains(&&*event.r#type));
        let decisive = |event: &&Event| {
            summary.provenance == Provenance::Reported || event.provenance == Provenance::Observed
        };
        let status = if summary.ended_at.is_some_and(by_then) {
            Some(summary.status)
        } else {
            events.iter().filter(decisive).rev().find_map(|event| RunStatus::after(&event.r#type))
        };
        let status = match status {
            None if begun => "in_progress",
            None | Some(RunStatus::Idle) => "unknown",
            Some(status) => status.as_str(),
        };
        let listed =
            events.into_iter().map(|Event { r#type, event_id, occurred_at, data, .. }| {
                StateEvent { r#type, event_id, at: occurred_at, details: data }
            });
        Ok(RunState {
            project: project.into(),
            run: run.into(),
            at,
            status: status.into(),
            count: listed.len(),
            events: (listed.len() > 0).then(|| listed.collect()),
            human: HumanEffort::default(),
        })
    }

    /// Counts what two runs of one project did.
    #[doc(hidden)]
    pub async fn compare_runs(
        &self,
        project: &str,
        run1: &str,
        run2: &str,
        scope: &Scope,
    ) -> Result<Comparison> {
        let run1 = counts(run1, self.named(project, run1, scope).await?);
        let run2 = counts(run2, self.named(project, run2, scope).await?);
        Ok(Comparison { project: project.into(), run1, run2 })
    }

    async fn named(&self, project: &str, run: &str, scope: &Scope) -> Result<Option<RunDetail>> {
        if project.is_empty() || run.is_empty() {
            return Err(Error::Query("project and run are required".into()));
        }
        self.run(Some(project), run, scope).await
    }
}

fn counts(id: &str, detail: Option<RunDetail>) -> RunCounts {
    let status = match detail.as_ref().map(|detail| detail.run.status) {
        None => "",
        Some(RunStatus::Running | RunStatus::Idle) => "started",
        Some(status) => status.as_str(),
    };
    let run_id = detail.as_ref().map_or(id, |detail| &detail.run.id).into();
    let (events, steps) = detail.map(|d| (d.events, d.steps)).unwrap_or_default();
    let repeats: HashSet<_> = steps.iter().filter(|s| s.repeats.is_some()).map(|s| &s.id).collect();
    let of = |kind: &'static str| {
        let once = events.iter().filter(|event| !repeats.contains(&event.event_id));
        once.filter(move |event| event.r#type == kind)
    };
    let turns = match of("turn.completed").count() {
        0 => of("model.completed").filter(|e| e.provenance == Provenance::Observed).count(),
        reported => reported,
    };
    let is_mcp =
        |event: &&Event| event.fields().text("tool").is_some_and(|t| t.starts_with("mcp__"));
    RunCounts {
        run_id,
        status: status.into(),
        turns,
        tool_calls: of("tool.started").count(),
        mcp_requests: of("tool.started").filter(is_mcp).count(),
        knowledge_used: of("hint.used").count(),
    }
}
