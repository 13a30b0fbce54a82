//! Decides whether a run's tool use is known. Finding no call is not the same as there being none.

use std::collections::{HashMap, HashSet};

use pillion_journal::{Provenance, RunDetail, RunStatus, Step, StepKind, UnobservedKind};

use super::{Calls, root};
use crate::target::{fields, report};

/// Each reason why a tool may have been used without the run showing it.
pub(super) fn reasons(run: &RunDetail, calls: &Calls<'_>) -> Vec<String> {
    let mut reasons = Vec::new();
    if run.run.gaps {
        reasons.push("part of the run could not be recorded".into());
    }
    if run.run.status == RunStatus::Running {
        reasons.push("the run has not ended".into());
    }
    reasons.extend(calls.without_start().map(|name| format!("only a result of {name} is known")));

    let reports = report::reports(&run.events);
    let unfinished = reports.iter().filter(|(_, report)| !report.finished);
    reasons.extend(unfinished.map(|(source, _)| format!("the report of {source} has no end")));
    let accounted_for =
        reports.values().any(|report| report.accounts_for_tools()) || reported_to_its_end(run);
    if !accounted_for {
        let inner = run.unobserved.iter().filter(|part| part.kind == UnobservedKind::InnerCalls);
        reasons.extend(inner.map(|part| format!("not seen: {}", part.detail)));
    }
    // A report speaks for the run's own agent, and not for others that it calls.
    let speaks_for = root(run).filter(|_| accounted_for).map(|root| &root.id);
    let (hidden, any_model) = hidden_agents(run);
    let hidden = hidden.into_iter().filter(|agent| speaks_for != Some(&agent.id));
    let mut names: Vec<_> = hidden.map(|agent| &*agent.name).collect();
    if root(run).is_none() && !any_model && !accounted_for {
        names.push("the agent");
    }
    let silent = |name| format!("no model call of {name} was seen, and it reported no events");
    reasons.extend(names.into_iter().map(silent));

    let mut known = HashSet::new();
    reasons.retain(|reason| known.insert(reason.clone()));
    reasons
}

/// Whether a client that reports journal events has told of tools, and then of the run's end.
fn reported_to_its_end(run: &RunDetail) -> bool {
    let reported = || run.events.iter().filter(|event| event.provenance == Provenance::Reported);
    let tools = reported().filter(|event| event.r#type.starts_with("tool."));
    let sources: HashSet<_> = tools.map(|event| &event.source.id).collect();
    reported().any(|event| {
        matches!(&*event.r#type, "run.completed" | "run.failed" | "run.cancelled")
            && sources.contains(&event.source.id)
    })
}

/// The agents within whose calls no conversation was read, and whether the run has any.
pub(super) fn hidden_agents(run: &RunDetail) -> (Vec<&Step>, bool) {
    let recorded = run.events.iter().filter(|event| event.provenance == Provenance::Observed);
    let read = recorded.filter(|e| e.r#type == "model.started" && fields(e).get("turn").is_some());
    let read: HashSet<_> = read.map(|event| &event.event_id).collect();
    let steps = || run.steps.iter().filter(|step| step.provenance == Provenance::Observed);
    let by_id: HashMap<_, _> = steps().map(|step| (&step.id, step)).collect();

    // A call back from outside has no parent, so only its time says whose it is.
    let (mut seen, mut callbacks) = (HashSet::new(), Vec::new());
    for model in steps().filter(|step| read.contains(&step.id)) {
        let mut step = model;
        while let Some(parent) = step.parent.as_ref().and_then(|id| by_id.get(id)) {
            step = parent;
            if !seen.insert(&step.id) {
                break;
            }
        }
        if step.parent.is_none() {
            callbacks.push(step.started_at);
        }
    }
    callbacks.sort_unstable();
    let called_back = |agent: &Step| {
        let next = callbacks.get(callbacks.partition_point(|&at| at <= agent.started_at));
        let waited = next.map(|at| at.duration_since(agent.started_at).as_secs_f64() * 1000.0);
        waited.is_some_and(|waited| agent.duration_ms.is_none_or(|took| waited <= took))
    };
    let agents = steps().filter(|step| step.kind == StepKind::Agent);
    let hidden = agents.filter(|agent| !seen.contains(&agent.id) && !called_back(agent));
    (hidden.collect(), !read.is_empty())
}
