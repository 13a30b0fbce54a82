//! What is known of one managed agent while it runs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pillion_bus::bridge::{Health, Runner};
use pillion_wire::{Name, RunId};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::events::Events;
use super::metrics::Counters;
use super::sidecar::Setbacks;
use crate::settings::{is_server_bridge, server_bridge};
use crate::{AGENT, Ending, Level, Settings};

/// How long an endpoint that failed counts as down. An agent that is not ready is sent no work, so
/// nothing else would ever try the endpoint again.
const DOWN_FOR: Duration = Duration::from_secs(30);

/// The settings, events, counts and state of a managed agent.
pub struct Monitor {
    /// Its log.
    pub events: Events,
    pub(crate) agent: Name,
    pub(crate) is_sidecar: bool,
    pub(crate) counters: Counters,
    pub(crate) setbacks: Setbacks,
    pub(crate) state: Mutex<State>,
    pub(crate) settings: watch::Sender<Arc<Settings>>,
    /// Sent to when an agent's call begins or ends, and when a model endpoint goes up or down.
    pub(crate) activity: watch::Sender<()>,
    /// The tokens that count against the lifetime budget.
    pub(crate) spent: watch::Sender<u64>,
}

#[derive(Default)]
pub(crate) struct State {
    pub bridges: Runner,
    /// The failures in a row of each server, as last seen. One that has not been seen is starting.
    servers: BTreeMap<String, (Health, u32)>,
    /// For each model endpoint that has been called, when it failed if its last call did.
    pub endpoints: BTreeMap<usize, Option<Instant>>,
    pub open_runs: usize,
    pub open_peer_calls: usize,
    pub peer_calls: u64,
    /// The runs that ended last, newest first.
    pub ended: VecDeque<(RunId, Ending)>,
    pub aauth_agent: Option<String>,
    pub answer: Option<String>,
    pub report: Option<Value>,
    pub exit_code: Option<u8>,
}

impl Monitor {
    /// For the built-in agent, or as a sidecar for the target `own`.
    pub fn new(settings: Settings, own: Option<Name>) -> Arc<Self> {
        let ring = u32::from(settings.flags.events_ring) as usize;
        let events = Events::new(settings.flags.run_id.clone(), ring, true);
        events.set_level(settings.log_level);
        Arc::new(Self {
            events,
            is_sidecar: own.is_some(),
            agent: own.unwrap_or_else(|| AGENT.parse().expect("it is a name")),
            counters: Counters::default(),
            setbacks: Setbacks::default(),
            state: Mutex::default(),
            settings: watch::Sender::new(settings.into()),
            activity: watch::Sender::default(),
            spent: watch::Sender::default(),
        })
    }

    /// The settings in force.
    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    /// The agent's target.
    pub fn agent(&self) -> &Name {
        &self.agent
    }

    /// Whether the agent is the user's own.
    pub fn is_sidecar(&self) -> bool {
        self.is_sidecar
    }

    /// Logs the start, and the settings that it was made with.
    pub fn starting(&self) {
        let fields = json!({"mode": self.settings().mode, "version": crate::VERSION});
        self.events.emit(Level::Info, "proc.start", fields);
        self.announce("config.loaded");
        if !self.is_sidecar && self.settings().endpoints.is_empty() {
            self.events.say(Level::Warn, "log", "INTELLIGENCE is not set, so every run will fail");
        }
    }

    /// Takes note of the node's bridges, once they have started.
    pub fn started(&self, bridges: &Runner) {
        self.state.lock().bridges = bridges.clone();
        self.look_at_servers();
    }

    /// Takes note of the identity that AAuth has given the agent.
    pub fn enrolled(&self, agent: String) {
        self.events.emit(Level::Info, "aauth.ready", json!({"agent": agent}));
        self.state.lock().aauth_agent = Some(agent);
    }

    /// Puts new settings in force, or says why they were refused.
    pub fn reloaded(&self, settings: Result<Settings, String>) {
        match settings {
            Ok(settings) => {
                self.counters.count("config_reload", "applied");
                // The more talkative of the two levels decides whether the reload is logged.
                let level = settings.log_level;
                self.events.set_level(level.min(self.settings().log_level));
                self.settings.send_replace(settings.into());
                self.announce("config.reloaded");
                self.events.set_level(level);
            }
            Err(why) => {
                self.counters.count("config_reload", "rejected");
                if why.contains("--allow-trifecta") {
                    self.counters.count("refusals", "trifecta");
                }
                self.events.say(Level::Warn, "config.reload_rejected", &why);
            }
        }
    }

    /// Counts and logs a `phase` of a drain: `started`, `completed` or `forced`.
    pub fn drain(&self, phase: &str) {
        self.counters.count("drains", phase);
        let level = if phase == "forced" { Level::Warn } else { Level::Info };
        self.events.emit(level, "proc.shutdown", json!({"phase": phase}));
    }

    /// Logs and counts what has become of the MCP servers since the last look.
    pub fn look_at_servers(&self) {
        let (settings, mut state) = (self.settings(), self.state.lock());
        let reports = state.bridges.reports();
        for server in settings.servers.iter().map(|server| &server.name) {
            let bridge = server_bridge(server);
            let Some(report) = reports.iter().find(|report| *report.name == bridge) else {
                continue;
            };
            let now = (report.health, report.consecutive_failures);
            let (health, failures) =
                state.servers.insert(bridge, now).unwrap_or((Health::Unknown, 0));
            let fields = json!({"server": server});
            if health == Health::Healthy && now.0 > Health::Healthy {
                self.events.emit(Level::Warn, "mcp.disconnect", fields.clone());
            }
            if now.1 > failures {
                self.counters.add("mcp_connect_failures", server, (now.1 - failures).into());
                self.events.emit(Level::Warn, "mcp.connect.fail", fields.clone());
            }
            if health != Health::Healthy && now.0 == Health::Healthy {
                self.events.emit(Level::Info, "mcp.connect", fields);
            }
        }
    }

    /// Why one of the MCP servers cannot be used, if one cannot.
    pub(crate) fn server_down(&self) -> Option<String> {
        let (settings, reports) = (self.settings(), self.state.lock().bridges.reports());
        settings.servers.iter().find_map(|server| {
            let bridge = server_bridge(&server.name);
            let report = reports.iter().find(|report| *report.name == bridge)?;
            let why = report.last_error.as_deref().unwrap_or(&report.message);
            (report.health != Health::Healthy)
                .then(|| format!("the MCP server {} is down: {why}", server.name))
        })
    }

    /// Whether an MCP server will not be tried again, as after it has refused our token.
    pub fn has_lost_a_server(&self) -> bool {
        let reports = self.state.lock().bridges.reports();
        reports.iter().any(|report| report.given_up && is_server_bridge(&report.name))
    }

    /// Whether the model endpoint at `index` works, if that is known.
    pub(crate) fn endpoint_is_up(&self, index: usize) -> Option<bool> {
        match *self.state.lock().endpoints.get(&index)? {
            Some(failed) => (failed.elapsed() < DOWN_FOR).then_some(false),
            None => Some(true),
        }
    }

    /// Whether any model endpoint works, if that is known.
    pub(crate) fn model_is_up(&self) -> Option<bool> {
        let each = (0..self.settings().endpoints.len()).map(|index| self.endpoint_is_up(index));
        // Unknown ranks between down and up.
        each.max_by_key(|up| up.map_or(1, |up| 2 * u8::from(up))).flatten()
    }

    /// What is left of the lifetime budget, if there is one.
    pub(crate) fn tokens_left(&self) -> Option<u64> {
        Some(self.settings().lifetime_tokens?.saturating_sub(*self.spent.borrow()))
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.tokens_left() == Some(0)
    }

    /// Resolves when the lifetime budget is spent.
    pub async fn spent(&self) {
        let Some(budget) = self.settings().lifetime_tokens else {
            return std::future::pending().await;
        };
        self.spent.subscribe().wait_for(|spent| *spent >= budget).await.ok();
    }

    /// Resolves when a reload has named another model, and wants replies under way to start again.
    pub(crate) async fn model_swapped(&self) {
        let (model, mut settings) = (self.settings().model.clone(), self.settings.subscribe());
        settings.wait_for(|now| now.restarts_turns && now.model != model).await.ok();
    }

    pub(crate) fn generation(&self) -> u64 {
        self.counters.get("config_reload", "applied")
    }

    fn announce(&self, event: &'static str) {
        let settings = self.settings();
        let fields = json!({"generation": self.generation(), "model": settings.model});
        self.events.emit(Level::Info, event, fields);
        if settings.is_trifecta() {
            let fields = json!({"servers": settings.servers_outline()});
            self.events.emit(Level::Warn, "scope.trifecta_grant", fields);
        }
        if self.is_sidecar && settings.steers_steps {
            let why = "your agent takes its own steps, so `model_swap` and the limits of steps, \
                       tokens and depth in one run do not apply";
            self.events.say(Level::Warn, "log", why);
        }
    }
}
