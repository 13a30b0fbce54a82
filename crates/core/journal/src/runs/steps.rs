//! Pairs the start of each call with its end.

use std::borrow::Cow;
use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Run, RunStatus, milliseconds};
use crate::derive::result_text;
use crate::event::{Event, Provenance, nanos};
use crate::json::{self, Fields, Json};

/// One call within a run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Step {
    /// The id of its first event.
    pub id: String,
    /// The step that made this call.
    pub parent: Option<String>,
    /// What was called.
    pub kind: StepKind,
    /// The name of the tool, model or agent.
    pub name: String,
    /// How it went.
    pub status: StepStatus,
    /// What it was given. For a recorded model call, what the person typed, if it opens a turn.
    pub arguments: Option<Json>,
    /// What it gave back, or else what it streamed. For a model call, its text.
    pub result: Option<Json>,
    /// Why it failed.
    pub error: Option<String>,
    /// The time of its first event.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub started_at: Timestamp,
    /// From start to end, if both are known.
    pub duration_ms: Option<f64>,
    /// What a model call used, if the provider said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Tokens>,
    /// How the journal knows of it.
    pub provenance: Provenance,
    /// On a reported step, the recorded step that is the same call. The run counts the two once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<String>,
}

/// The tokens of one model call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tokens {
    /// The whole prompt, cached or not.
    pub input: Option<u64>,
    /// The whole reply.
    pub output: Option<u64>,
    /// The part of the prompt that came from the provider's cache.
    pub cached: Option<u64>,
    /// Prompt and reply together. A client may report this alone.
    pub total: Option<u64>,
}

impl Step {
    /// The arguments as text where they are a string, and else as JSON.
    pub fn arguments_text(&self) -> Option<Cow<'_, str>> {
        self.arguments.as_deref().map(json::display)
    }

    /// The result as text where it is only that, and else as JSON.
    pub fn result_text(&self) -> Option<Cow<'_, str>> {
        let result = self.result.as_deref()?;
        Some(result_text(result).unwrap_or(Cow::Borrowed(result.get())))
    }
}

/// What a step called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// A tool.
    Tool,
    /// A model.
    Model,
    /// An agent.
    Agent,
}

impl StepKind {
    /// The name that it has in JSON, and that its event types begin with.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Model => "model",
            Self::Agent => "agent",
        }
    }
}

/// How a step went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    /// It has not ended.
    Running,
    /// It succeeded.
    Completed,
    /// It failed or was cancelled.
    Failed,
    /// Its end was never seen.
    Unknown,
}

pub(super) fn pair(events: &[Event], run: &Run) -> Vec<Step> {
    let running = run.status == RunStatus::Running && !run.gaps;
    let mut steps: Vec<Step> = Vec::new();
    let mut open: HashMap<_, VecDeque<usize>> = HashMap::default();
    for event in events {
        let Some((noun, verb @ ("started" | "completed" | "failed"))) =
            event.r#type.split_once('.')
        else {
            continue;
        };
        let kinds = [StepKind::Tool, StepKind::Model, StepKind::Agent];
        let Some(kind) = kinds.into_iter().find(|kind| kind.name() == noun) else { continue };
        let data = event.fields();
        // The source is part of the key, so a client cannot end a recorded call.
        let operation = data.first(&["operation_id", "turn", noun]).map(json::display);
        let waiting = open.entry((&event.source.id, kind, operation)).or_default();
        let derived = event.provenance == Provenance::Observed && data.get("turn").is_some();
        let running = running && event.provenance != Provenance::Inferred;
        let started = if verb == "started" { None } else { waiting.pop_front() };
        if started.is_none() {
            steps.push(Step {
                id: event.event_id.clone(),
                parent: Some(event.context.parent_event_id.clone()),
                kind,
                name: data.text(noun).unwrap_or_default().into(),
                status: if running { StepStatus::Running } else { StepStatus::Unknown },
                arguments: data
                    .first(if derived { &["prompt"] } else { &["arguments", "input"] })
                    .map(ToOwned::to_owned),
                result: None,
                error: None,
                started_at: event.occurred_at,
                duration_ms: None,
                tokens: None,
                provenance: event.provenance,
                repeats: None,
            });
        }
        let index = started.unwrap_or(steps.len() - 1);
        if verb == "started" {
            waiting.push_back(index);
            continue;
        }
        let step = &mut steps[index];
        step.duration_ms =
            started.map(|_| milliseconds(nanos(step.started_at), nanos(event.occurred_at)));
        let results = ["output", "content", "streamed", "frames"];
        step.result = data.first(&results[usize::from(derived)..]).map(ToOwned::to_owned);
        let [input, output, cached, total] =
            ["input_tokens", "output_tokens", "cached_tokens", "total_tokens"]
                .map(|key| data.count(key));
        let total = total.or_else(|| input?.checked_add(output?));
        step.tokens = input.or(output).or(total).map(|_| Tokens { input, output, cached, total });
        step.status = StepStatus::Completed;
        if verb == "failed" || failed(&data) {
            let why = data.first(&["detail", "error", "error_type"]).map(json::display);
            let code = || data.get("exit_code").map(|code| format!("exit code {code}"));
            (step.status, step.error) = (StepStatus::Failed, why.map(Into::into).or_else(code));
        }
    }
    let ids: HashSet<_> = steps.iter().map(|step| step.id.clone()).collect();
    for step in &mut steps {
        step.parent.take_if(|parent| !ids.contains(parent) || *parent == step.id);
    }
    steps
}

/// Whether a result has an exit code other than zero.
pub(super) fn failed(data: &Fields<'_>) -> bool {
    let code = data.get("exit_code").and_then(|code| json::display(code).parse::<f64>().ok());
    code.is_some_and(|code| code != 0.0)
}
