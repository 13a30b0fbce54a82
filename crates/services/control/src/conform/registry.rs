//! The types and labels of the contract's metrics, version 1.1.

use super::Finding;
use super::exposition::{Metrics, Sample};

/// A label's key, and its values apart from `other`. With none listed, any value is allowed.
type Label = (&'static str, &'static [&'static str]);

const STATUS: Label = ("status", &super::shapes::STATUSES);
const DIRECTION: Label = ("type", &["in", "out"]);
const REFUSAL: Label = ("reason", &["trifecta", "rate", "budget", "depth", "mcp"]);
const LIMIT: Label = (
    "limit",
    &[
        "steps",
        "tokens",
        "tokens_lifetime",
        "deadline",
        "depth",
        "tree_tokens",
        "restart_storm",
        "spawn_rate",
    ],
);
const RESTART: Label = ("reason", &["crashed", "stuck", "rate"]);
const SIGNAL: Label = ("signal", &["term", "kill"]);
const MODEL_ERROR: Label = ("reason", &["unreachable", "auth", "timeout", "5xx"]);
const SERVER: Label = ("server", &[]);
const PHASE: Label = ("phase", &["started", "completed", "forced"]);
const RELOAD: Label = ("result", &["applied", "rejected"]);

/// The series without a label, each without `agent_`.
const COUNTERS: &str = "loop_steps_total intel_calls_total subagents_spawned_total restarts_total \
    reactor_stalls_total shard_skipped_total claims_lost_total claims_granted_total \
    claims_released_total runs_started_total runs_completed_total runs_failed_total \
    runs_killed_total reactions_total tokens_input_total tokens_output_total \
    restarts_tripped_total tool_calls_total";
const GAUGES: &str = "up ready paused budget_tokens_remaining active_subagents tree_depth \
    tree_breadth intel_up intel_all_down config_generation pending_events inflight_reactions \
    subscriptions_active reaction_lag_ms saturation memory_max_bytes memory_current_bytes \
    tokens_per_sec intelligence_latency_ms";

/// The type and the label of `agent_NAME`.
fn entry(name: &str) -> Option<(&'static str, Option<Label>)> {
    let is_among = |names: &str| names.split(' ').any(|known| known == name);
    Some(match name {
        _ if is_among(COUNTERS) => ("counter", None),
        _ if is_among(GAUGES) => ("gauge", None),
        "runs_total" | "subagents_exited_total" => ("counter", Some(STATUS)),
        "tokens_total" => ("counter", Some(DIRECTION)),
        "refusals_total" => ("counter", Some(REFUSAL)),
        "limit_exceeded_total" => ("counter", Some(LIMIT)),
        "subagent_restarts_total" => ("counter", Some(RESTART)),
        "subagent_stuck_kills_total" => ("counter", Some(SIGNAL)),
        "intel_errors_total" => ("counter", Some(MODEL_ERROR)),
        "mcp_connect_failures_total" => ("counter", Some(SERVER)),
        "drains_total" => ("counter", Some(PHASE)),
        "config_reload_total" => ("counter", Some(RELOAD)),
        "mcp_up" => ("gauge", Some(SERVER)),
        _ => return None,
    })
}

/// Checks every series of the contract. A `later` registry than 1.1 may have more label values.
pub fn check(metrics: &Metrics, later: bool) -> Finding {
    for Sample { name, labels, value } in &metrics.samples {
        let Some(short) = name.strip_prefix("agent_") else { continue };
        for key in ["run_id", "agent_id", "agent_path", "call_id", "session_id", "uri"] {
            require!(!labels.contains_key(key), "{name} has the unbounded label {key}");
        }
        let Some((kind, label)) = entry(short) else { continue };
        let found = metrics.types.get(name).map_or("untyped", String::as_str);
        require!(found == kind, "{name} is due to be a {kind}, and is {found}");
        let (keys, due) = (Vec::from_iter(labels.keys()), Vec::from_iter(label.map(|l| l.0)));
        require!(keys == due, "{name} is due the labels {due:?}, and has {keys:?}");
        if let Some((key, values @ [_, ..])) = label {
            let found = labels[key].as_str();
            let known = later || found == "other" || values.contains(&found);
            require!(known, "{name} has {key}={found:?}, which is not one of {values:?}");
        }
        let fits = match short {
            "saturation" => (0.0..=1.0).contains(value),
            _ => *value >= 0.0 && value.fract() == 0.0,
        };
        require!(fits, "{name} cannot be {value}");
    }
    Ok(())
}
