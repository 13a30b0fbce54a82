//! Takes from a run what a replay needs.

use std::collections::{BTreeSet, HashMap, HashSet};

use pillion_journal::{
    Event, Exchange, Json, Provenance, RunDetail, RunStatus, Step, StepKind, StepStatus,
};
use pillion_wire::alias;
use serde::Deserialize;
use serde_json::{Value, json};

use super::earlier::Writer;
use super::paths::Paths;
use super::recording::{McpReply, Recorded, Written, essential};
use crate::target::root;

/// The type of the event that holds an MCP server's answer to anything but a tool call. Its data is
/// `server`, `method`, `params`, and `result` or `error`.
pub const MCP_EVENT: &str = "mcp.replied";

/// The recording of `run`, or why it would not be whole.
pub(super) fn capture(
    run: &RunDetail,
    exchanges: &[Exchange],
    paths: &Paths,
) -> Result<Written, String> {
    if run.run.gaps {
        return Err("it has gaps: part of it could not be recorded".into());
    }
    if run.run.status == RunStatus::Running {
        return Err("it has not ended".into());
    }
    let exchanges: HashMap<_, _> = exchanges.iter().map(|it| (&it.step, it)).collect();
    let failures = run.events.iter().filter(|event| event.provenance == Provenance::Observed);
    let failures = failures.filter(|event| {
        ["tool", "model", "agent"]
            .iter()
            .any(|noun| event.r#type.strip_suffix(".failed") == Some(noun))
    });
    let failures: HashMap<_, _> = failures.map(|it| (&it.context.parent_event_id, it)).collect();
    let reach = Reach::of(run);
    let mcp = mcp_replies(run, paths);
    let (mut calls, mut live_tools, mut writer) = (Vec::new(), BTreeSet::new(), Writer::default());

    for step in run.steps.iter().filter(|step| step.repeats.is_none() && reach.is_own(step)) {
        let observed = step.provenance == Provenance::Observed;
        if step.kind != StepKind::Model && !(observed && reach.stands_in(step, &mcp)) {
            live_tools.insert(step.name.clone());
            continue;
        }
        if !observed {
            continue;
        }
        let lost = || format!("it has a gap: the call to {} is not whole", step.name);
        if !matches!(step.status, StepStatus::Completed | StepStatus::Failed) {
            return Err(lost());
        }
        let read = |json: &Option<Json>| paths.hide(value(json));
        let error = failures.get(&step.id).map(|event| paths.hide(error(event)));
        let mut call = Recorded { call: calls.len() + 1, error, ..Recorded::default() };
        (call.request, call.reply) = (read(&step.arguments), read(&step.result));
        match step.kind {
            StepKind::Tool => call.tool = Some(step.name.clone()),
            StepKind::Agent => call.agent = Some(step.name.clone()),
            StepKind::Model => {
                let exchange = exchanges.get(&step.id).filter(|it| it.request.is_some());
                let Exchange { api, request, status, reply, raw, .. } =
                    exchange.ok_or_else(lost)?;
                if call.error.is_none() && reply.is_none() {
                    return Err(lost());
                }
                let api = json!(api.as_deref().unwrap_or("chat/completions"));
                call.model = serde_json::from_value(api).map_err(|_| lost())?;
                (call.request, call.reply) = (read(request), read(reply));
                call.status = status.filter(|_| call.error.is_some());
                call.raw = raw.as_deref().map(|raw| paths.hide_text(raw));
                writer.shorten(call.call, &mut call.request);
            }
        }
        calls.push(call);
    }
    let early = run.events.iter().take_while(|event| event.r#type != "model.started");
    let early = early.filter(|event| event.r#type == MCP_EVENT && !reach.handed_servers);
    let early = early.filter_map(|event| value(&event.data)["server"].as_str().map(String::from));
    let connects_first = early.collect::<BTreeSet<_>>().into_iter().collect();
    Ok(Written { live_tools: live_tools.into_iter().collect(), connects_first, calls, mcp })
}

/// Which steps of a run its agent makes itself, and where they would go in a replay.
struct Reach<'a> {
    root: Option<&'a Step>,
    /// The agents that called a model on the bus. They run again in a replay.
    built_in: HashSet<&'a String>,
    /// The tools that a provider ran, which its reply holds.
    at_provider: HashSet<&'a String>,
    /// Whether `--mcp` gave the program its servers. A replay does not, so it would start its own.
    handed_servers: bool,
}

impl<'a> Reach<'a> {
    fn of(run: &'a RunDetail) -> Self {
        let (root, steps) = (root(run), || run.steps.iter());
        let agents = steps().filter(|step| step.kind == StepKind::Agent).map(|step| &step.id);
        let agents: HashSet<_> = agents.collect();
        let nested = |event: &&Event| {
            event.r#type == "model.started" && value(&event.data)["link"] == "nested"
        };
        let callers = run.events.iter().filter(nested).map(|event| &event.context.parent_event_id);
        let inferred = run.events.iter().filter(|event| event.provenance == Provenance::Inferred);
        let at_provider = inferred.filter(|event| value(&event.data)["seen_in"] == "provider");
        Self {
            root,
            built_in: callers.filter(|id| agents.contains(id)).collect(),
            at_provider: at_provider.map(|event| &event.event_id).collect(),
            handed_servers: root.is_some_and(|root| value(&root.arguments)["mcp"] == true),
        }
    }

    fn is_built_in(&self) -> bool {
        self.root.is_some_and(|root| self.built_in.contains(&root.id))
    }

    fn is_own(&self, step: &Step) -> bool {
        if self.is_built_in() {
            step.provenance == Provenance::Observed
                && step.parent.as_ref().is_some_and(|parent| self.built_in.contains(parent))
                && !self.built_in.contains(&step.id)
        } else {
            self.root.is_none_or(|root| root.id != step.id) && !self.at_provider.contains(&step.id)
        }
    }

    fn stands_in(&self, step: &Step, mcp: &[McpReply]) -> bool {
        let serves =
            |server: &str| step.name.strip_prefix(server).is_some_and(|it| it.starts_with('.'));
        let wrapped =
            mcp.iter().any(|reply| serves(&reply.server) || serves(&alias(&reply.server)));
        self.is_built_in() || (wrapped && !self.handed_servers)
    }
}

/// A client that connects for each call hears the same each time, and that is kept once.
fn mcp_replies(run: &RunDetail, paths: &Paths) -> Vec<McpReply> {
    let events = run.events.iter().filter(|event| event.r#type == MCP_EVENT);
    let replies = events.filter_map(|it| McpReply::deserialize(paths.hide(value(&it.data))).ok());
    let mut asked = HashMap::new();
    let mut groups = Vec::<Vec<McpReply>>::new();
    for mut reply in replies {
        reply.params = essential(&reply.method, reply.params.take());
        let key = json!([reply.server, reply.method, reply.params]).to_string();
        let at = *asked.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(at + 1), Vec::new);
        groups[at].push(reply);
    }
    for group in &mut groups {
        while matches!(&group[..], [.., before, last] if before == last) {
            group.pop();
        }
    }
    groups.concat()
}

fn error(failed: &Event) -> Value {
    let data = value(&failed.data);
    let mut error = json!({"code": data["error_type"], "message": data["detail"]});
    if let Some(cause) = data.get("cause") {
        error["cause"] = cause.clone();
    }
    error
}

pub(super) fn value(json: &Option<Json>) -> Value {
    json.as_ref().and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_is_not_whole_is_refused() {
        let refusal = |run: Value, steps: Value| {
            let detail = json!({"run": run, "unobserved": [], "steps": steps, "events": []});
            let detail = serde_json::from_str(&detail.to_string()).unwrap();
            capture(&detail, &[], &Paths::of(".".as_ref())).err().unwrap_or_default()
        };
        let lost = json!({"id": "a", "kind": "model", "name": "gpt", "status": "completed",
            "started_at": "2026-01-05T10:00:00Z", "provenance": "observed"});
        assert_eq!(refusal(json!({"status": "completed"}), json!([])), "");
        assert!(refusal(json!({"status": "completed", "gaps": true}), json!([])).contains("gaps"));
        assert!(refusal(json!({"status": "running"}), json!([])).contains("not ended"));
        assert!(
            refusal(json!({"status": "completed"}), json!([lost])).contains("gpt is not whole")
        );
    }
}
