//! The contract's metrics, in the classic text format of Prometheus.

use std::collections::BTreeMap;
use std::fmt::Write;

use parking_lot::Mutex;

use crate::Ending;

/// A label's key, and the values that are listed even at 0.
type Label = (&'static str, &'static [&'static str]);

const NONE: Label = ("", &[""]);
const STATUS: Label = ("status", Ending::STATUSES);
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
        "other",
    ],
);

/// Each counter's name without `agent_` and `_total`. Those of things that Pillion never does stay
/// at 0, so that a dashboard for the contract finds its series.
#[rustfmt::skip]
const COUNTERS: &[(&str, Label, &str)] = &[
    ("runs", STATUS, "Runs that have ended"),
    ("runs_started", NONE, "Runs that have begun"),
    ("runs_completed", NONE, "Runs that ended with an answer"),
    ("runs_failed", NONE, "Runs that crashed"),
    ("runs_killed", NONE, "Runs that were cancelled"),
    ("loop_steps", NONE, "Replies of models"),
    ("tokens", ("type", &["in", "out"]), "Tokens as providers reported them"),
    ("tokens_input", NONE, "Tokens of prompts"),
    ("tokens_output", NONE, "Tokens of replies"),
    ("intel_calls", NONE, "Calls to models"),
    ("intel_errors", ("reason", &["unreachable", "auth", "timeout", "5xx", "other"]), "Calls to models that failed"),
    ("tool_calls", NONE, "Calls to tools"),
    ("refusals", ("reason", &["trifecta", "rate", "budget", "depth", "mcp", "other"]), "Work that a guard stopped"),
    ("limit_exceeded", LIMIT, "Budgets that ran out"),
    ("subagents_spawned", NONE, "Calls to this agent and its peers"),
    ("subagents_exited", STATUS, "Calls to this agent and its peers that have ended"),
    ("subagent_restarts", ("reason", &["crashed", "stuck", "rate", "other"]), "Always 0: no run is restarted"),
    ("subagent_stuck_kills", ("signal", &["term", "kill", "other"]), "Always 0: runs are not processes"),
    ("mcp_connect_failures", ("server", &[]), "Failures to reach an MCP server"),
    ("drains", ("phase", &["started", "completed", "forced", "other"]), "Steps of a drain"),
    ("restarts", NONE, "Always 0: the agent does not restart itself"),
    ("restarts_tripped", NONE, "Times that repeated failures ended a loop or a schedule"),
    ("reactor_stalls", NONE, "Always 0: a stalled agent fails its probes"),
    ("config_reload", ("result", &["applied", "rejected", "other"]), "Reloads"),
    ("reactions", NONE, "Runs that a changed resource started"),
    ("shard_skipped", NONE, "Changes that belong to another shard"),
    ("claims_lost", NONE, "Always 0: work is not claimed"),
    ("claims_granted", NONE, "Always 0: work is not claimed"),
    ("claims_released", NONE, "Always 0: work is not claimed"),
];

/// The most values of a label that has no fixed ones. Further ones count as `other`.
const OPEN_VALUES: usize = 16;

#[derive(Default)]
pub struct Counters(Mutex<BTreeMap<&'static str, BTreeMap<String, u64>>>);

impl Counters {
    /// Adds `amount` to a counter. `label` is empty if it has none.
    pub fn add(&self, name: &'static str, label: &str, amount: u64) {
        debug_assert!(COUNTERS.iter().any(|counter| counter.0 == name), "{name}");
        let mut all = self.0.lock();
        let values = all.entry(name).or_default();
        let fits = values.len() < OPEN_VALUES || values.contains_key(label);
        let value = values.entry(if fits { label } else { "other" }.into()).or_default();
        *value = value.saturating_add(amount);
    }

    pub fn count(&self, name: &'static str, label: &str) {
        self.add(name, label, 1);
    }

    pub fn get(&self, name: &str, label: &str) -> u64 {
        self.0.lock().get(name).and_then(|values| values.get(label).copied()).unwrap_or(0)
    }

    /// All counters, after `gauges`: each a name without `agent_`, a value and what it means.
    pub fn render(&self, gauges: &[(&str, f64, &str)]) -> String {
        let (mut text, mut all) = (String::new(), self.0.lock().clone());
        let head =
            |name: &str, kind, help| format!("# HELP {name} {help}.\n# TYPE {name} {kind}\n");
        for (name, value, help) in gauges {
            let name = format!("agent_{name}");
            let _ = writeln!(text, "{}{name} {value}", head(&name, "gauge", help));
        }
        for (name, (key, listed), help) in COUNTERS {
            let mut values = all.remove(name).unwrap_or_default();
            for label in *listed {
                values.entry((*label).into()).or_default();
            }
            let name = format!("agent_{name}_total");
            text += &head(&name, "counter", help);
            for (label, value) in values {
                // A label is one of ours or a server's checked name, so nothing needs an escape.
                let label = if key.is_empty() { label } else { format!("{{{key}=\"{label}\"}}") };
                let _ = writeln!(text, "{name}{label} {value}");
            }
        }
        text
    }
}
