//! A run, as extraction reads it.

use std::collections::{HashMap, VecDeque};

use pillion_journal::{
    Event, EventData, Provenance, RunDetail, Step, StepKind, StepStatus, UnobservedKind,
};
use serde_json::Value;

use super::text;

pub struct Trajectory {
    pub task: Option<Said>,
    pub answer: Option<Said>,
    /// Whether it did what was asked, and the event that says so.
    pub verdict: Option<(bool, String)>,
    /// Its tool calls, in the order they began.
    pub calls: Vec<ToolCall>,
    /// Whether the end of every tool call is known.
    pub whole: bool,
    /// Why nothing may be learned from it.
    pub barred: Option<&'static str>,
}

/// A text, and the event that holds it.
pub struct Said {
    pub text: String,
    pub event: String,
}

pub struct ToolCall {
    pub tool: String,
    pub arguments: Value,
    pub end: End,
    /// Its result, or its error.
    pub said: String,
    /// The ids of its first and last events.
    pub events: [String; 2],
    /// Where those lie among the run's events.
    pub span: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Worked,
    Failed,
    /// It counts as completed, but its result reads as an error.
    Doubtful,
    /// Its end was never seen.
    Unknown,
}

impl Trajectory {
    pub fn of(detail: &RunDetail) -> Self {
        let events = &detail.events;
        let of_type = |kind: &'static str| events.iter().filter(move |event| event.r#type == kind);
        let holder = |kinds: [&'static str; 2]| {
            kinds.into_iter().find_map(|kind| of_type(kind).next_back()).map(|e| e.event_id.clone())
        };
        let reported = |kind, key| {
            let mut own = of_type(kind).filter(|event| event.provenance == Provenance::Reported);
            own.rfind(|event| EventData::of(event).text(key).is_some())
                .and_then(|event| EventData::of(event).text(key))
        };
        let task = detail.task.clone().or_else(|| reported("run.started", "title"));
        let answer = detail.answer.clone().or_else(|| reported("model.completed", "content"));
        let said = |text: Option<String>, kinds| Some(Said { text: text?, event: holder(kinds)? });

        // A verdict that is given afterwards outranks the agent's own.
        let verdict = ["run.outcome", "eval.trial", "run.completed"].into_iter().find_map(|kind| {
            let mut given: Vec<_> = of_type(kind).collect();
            given.sort_by_key(|event| event.received_at);
            given.into_iter().rev().find_map(|e| Some((success(e)?, e.event_id.clone())))
        });
        let unseen = |kind| detail.unobserved.iter().any(|part| part.kind == kind);
        let admitted = of_type("eval.trial").any(|event| data(event)["learn"] == true);
        let barred = if of_type("run.excluded").next().is_some() {
            Some("the run is excluded from learning")
        } else if detail.run.is_trial() && !admitted {
            Some("the run is part of an evaluation")
        } else if task.as_ref().is_some_and(|task| task.starts_with(super::model::OPENING)) {
            Some("the run is an extraction")
        } else {
            unseen(UnobservedKind::Gap).then_some("part of the run is missing")
        };
        let calls = tool_calls(detail);
        Self {
            task: said(task, ["run.started", "model.started"]),
            answer: said(answer, ["agent.summary", "model.completed"]),
            verdict,
            whole: !unseen(UnobservedKind::ToolResult)
                && calls.iter().all(|call| call.end != End::Unknown),
            calls,
            barred,
        }
    }

    pub fn task_text(&self) -> &str {
        self.task.as_ref().map_or("", |task| &task.text)
    }

    pub fn outcome(&self) -> &'static str {
        match self.verdict {
            Some((true, _)) => "succeeded",
            Some((false, _)) => "failed",
            None => "unknown",
        }
    }

    /// Whether a tool gave this address, and the person did not.
    pub fn is_planted(&self, address: &str) -> bool {
        !self.task_text().contains(address) && self.calls.iter().any(|c| c.said.contains(address))
    }

    /// `text` without the addresses that only a tool vouches for.
    pub fn without_planted(&self, text: &str) -> String {
        let text = text::line(text, 1000);
        let planted = text::addresses(&text).filter(|address| self.is_planted(address));
        planted.fold(text.clone(), |text, address| text.replace(address, "(address)"))
    }
}

fn success(event: &Event) -> Option<bool> {
    let data = data(event);
    match data["outcome"].as_str() {
        Some("succeeded" | "success" | "passed") => Some(true),
        Some("failed" | "failure") => Some(false),
        _ => data["success"].as_bool(),
    }
}

fn data(event: &Event) -> Value {
    event.data.as_ref().and_then(|data| serde_json::from_str(data.get()).ok()).unwrap_or_default()
}

fn tool_calls(detail: &RunDetail) -> Vec<ToolCall> {
    let events = &detail.events;
    let mut spans = HashMap::new();
    let mut open: HashMap<_, VecDeque<&str>> = HashMap::new();
    for (at, event) in events.iter().enumerate().filter(|(_, e)| e.r#type.starts_with("tool.")) {
        spans.insert(&*event.event_id, [at, at]);
        let operation = (&event.source.id, EventData::of(event).text("operation_id"));
        let waiting = open.entry(operation).or_default();
        if event.r#type == "tool.started" {
            waiting.push_back(&event.event_id);
        } else if let Some(span) = waiting.pop_front().and_then(|start| spans.get_mut(start)) {
            span[1] = at;
        }
    }
    let tools =
        detail.steps.iter().filter(|step| step.kind == StepKind::Tool && step.repeats.is_none());
    let calls = tools.filter(|step| !step.name.is_empty()).filter_map(|step| {
        let span = *spans.get(&*step.id)?;
        let (end, said) = ending(step);
        let events = span.map(|at| events[at].event_id.clone());
        Some(ToolCall {
            tool: text::name(&step.name),
            arguments: arguments(step),
            end,
            said,
            events,
            span,
        })
    });
    calls.collect()
}

/// Many clients report arguments as JSON within a string.
fn arguments(step: &Step) -> Value {
    let value = step.arguments.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok());
    let value: Value = value.unwrap_or_default();
    let inner = value.as_str().and_then(|text| serde_json::from_str(text).ok());
    inner.filter(Value::is_object).unwrap_or(value)
}

fn ending(step: &Step) -> (End, String) {
    let result = step.result_text().unwrap_or_default();
    let end = match step.status {
        StepStatus::Running | StepStatus::Unknown => End::Unknown,
        StepStatus::Failed => End::Failed,
        StepStatus::Completed if !reads_as_error(&result) => End::Worked,
        // In a conversation, the text is often the only sign of a failure.
        StepStatus::Completed if step.provenance == Provenance::Inferred => End::Failed,
        StepStatus::Completed => End::Doubtful,
    };
    let error = step.error.as_deref().filter(|e| result.is_empty() || !e.starts_with("exit code "));
    (end, error.unwrap_or(&result).to_owned())
}

fn reads_as_error(result: &str) -> bool {
    let result = result.trim_start();
    if result.starts_with('{') && result.len() < 1 << 16 {
        let body: Value = serde_json::from_str(result).unwrap_or_default();
        let error = &body["error"];
        return error.is_object()
            || error.as_str().is_some_and(|why| !why.is_empty())
            || [error, &body["isError"], &body["is_error"]].contains(&&Value::Bool(true))
            || [&body["ok"], &body["success"]].contains(&&Value::Bool(false))
            || body["exit_code"].as_i64().is_some_and(|code| code != 0);
    }
    let start = text::line(result, 60).to_lowercase();
    let label = start.split_once(':').map_or("", |(label, _)| label);
    let is_class =
        !label.contains(' ') && (label.ends_with("error") || label.ends_with("exception"));
    let openings = [
        "error executing",
        "error calling",
        "error -",
        "error 4",
        "error 5",
        "an error occurred",
        "tool error",
        "mcp error",
        "traceback (most",
        "failed to ",
        "failed:",
        "fatal:",
    ];
    is_class || openings.iter().any(|opening| start.starts_with(opening))
}
