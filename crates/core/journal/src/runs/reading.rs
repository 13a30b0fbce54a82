//! What a run's events say of it as a whole: its task, its answer, and what was not seen.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Run, Step, StepKind, StepStatus};
use crate::event::{Event, Provenance};

/// A part of a run that is unknown, which is not the same as absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Unobserved {
    /// What is unknown.
    pub kind: UnobservedKind,
    /// The step that it is unknown of, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// The same, for a person.
    pub detail: String,
}

/// What can be unknown of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnobservedKind {
    /// The store failed, or a node died in a call.
    Gap,
    /// An agent ran, and none of its model or tool calls was seen.
    Calls,
    /// A tool ran code, which may have called other tools.
    InnerCalls,
    /// A tool was asked for, and may have run.
    ToolResult,
    /// The API does not say whether a tool failed.
    ToolStatus,
    /// A step was reported without what it was given, or gave back.
    Messages,
    /// The provider did not count tokens.
    Usage,
}

/// Tools that run a program which the model wrote.
const RUN_CODE: &[&str] = &[
    "bash_code_execution",
    "code_execution",
    "code_interpreter",
    "exec",
    "execute_code",
    "execute_python",
    "js_repl",
    "python",
    "python_interpreter",
    "python_repl",
    "python_repl_ast",
    "repl",
    "run_code",
    "run_python",
    "run_python_code",
];

/// What the person asked for. A root agent's own input comes before a conversation's.
pub(super) fn task(events: &[Event]) -> Option<String> {
    let own = events.iter().filter(|event| event.r#type == "run.started").find_map(|event| {
        let data = event.fields();
        let by_model = event.provenance == Provenance::Observed && data.get("agent_id").is_none();
        data.text("prompt").filter(|_| !by_model)
    });
    let typed = || leading(events, "model.started").find_map(|event| event.fields().text("prompt"));
    // A request can leave the list of tools to the provider.
    let any = || recorded(events, "model.started").find_map(|event| event.fields().text("prompt"));
    own.or_else(typed).or_else(any).map(Into::into)
}

/// The run's summary, or else the last reply if that asked for no tool.
pub(super) fn answer(events: &[Event]) -> Option<String> {
    let summaries = events.iter().filter(|event| event.r#type == "agent.summary");
    let summary = summaries.max_by_key(|event| event.provenance == Provenance::Observed);
    let said = || {
        let data = leading(events, "model.completed").last()?.fields();
        data.text("content").filter(|_| data.count("tool_call_count") == Some(0))
    };
    summary.and_then(|event| event.fields().text("answer")).or_else(said).map(Into::into)
}

fn recorded<'a>(events: &'a [Event], kind: &str) -> impl Iterator<Item = &'a Event> {
    events.iter().filter(move |e| e.r#type == kind && e.provenance == Provenance::Observed)
}

/// The recorded events of this type, without those of side calls.
fn leading<'a>(events: &'a [Event], kind: &str) -> impl Iterator<Item = &'a Event> {
    let calls = recorded(events, kind).map(|event| (event, event.fields()));
    let (with_tools, without): (Vec<_>, _) = calls
        .filter(|(_, data)| data.get("aside").is_none())
        .partition(|(_, data)| data.get("has_tools").is_some());
    if with_tools.is_empty() { without } else { with_tools }.into_iter().map(|(event, _)| event)
}

pub(super) fn unobserved(run: &Run, steps: &[Step], events: &[Event]) -> Vec<Unobserved> {
    let mut found = Vec::new();
    let mut add = |kind, step: Option<&Step>, detail: String| {
        found.push(Unobserved { kind, step: step.map(|step| step.id.clone()), detail });
    };
    if run.gaps {
        add(UnobservedKind::Gap, None, "part of this run could not be recorded".into());
    }
    if let [only @ Step { kind: StepKind::Agent, .. }] = steps {
        let detail = format!("any model or tool calls of {}: none crossed Pillion", only.name);
        add(UnobservedKind::Calls, Some(only), detail);
    }
    let no_result = |name: &str| format!("the result of {name}: it was not sent to the model");
    for step in steps {
        let name = &step.name;
        let own_name = name.rsplit("__").next().and_then(|name| name.rsplit('.').next());
        let runs_code = RUN_CODE.contains(&&*own_name.unwrap_or_default().to_ascii_lowercase());
        if step.kind == StepKind::Tool && runs_code {
            let detail = format!("calls made by the code that {name} ran, unless listed");
            add(UnobservedKind::InnerCalls, Some(step), detail);
        }
        if step.provenance == Provenance::Inferred && step.status == StepStatus::Unknown {
            add(UnobservedKind::ToolResult, Some(step), no_result(name));
        }
        if (step.kind, step.status, step.tokens) == (StepKind::Model, StepStatus::Completed, None) {
            add(UnobservedKind::Usage, Some(step), format!("the tokens that {name} used"));
        }
    }
    for name in &run.awaited_tools {
        add(UnobservedKind::ToolResult, None, no_result(name));
    }
    let may_lack =
        |event: &&Event| event.data.as_ref().is_some_and(|it| it.get().contains("_status"));
    for event in events.iter().filter(|it| it.provenance == Provenance::Reported).filter(may_lack) {
        let data = event.fields();
        for (key, part) in [("input_status", "input"), ("output_status", "output")] {
            if data.text(key).is_some_and(|status| status == "unavailable") {
                let name = data.text("model").or_else(|| data.text("tool")).unwrap_or_default();
                add(
                    UnobservedKind::Messages,
                    None,
                    format!("the {part} of {name}: it was not reported"),
                );
            }
        }
    }
    let mut inferred = events.iter().filter(|event| event.provenance == Provenance::Inferred);
    if inferred.any(|event| event.fields().get("error_status").is_some()) {
        let detail = "whether inferred tools failed: the model API has no error flag";
        add(UnobservedKind::ToolStatus, None, detail.into());
    }
    found
}
