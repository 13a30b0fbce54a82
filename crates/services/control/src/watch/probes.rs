//! The metrics port: `/metrics`, `/readyz` and `/healthz`, for anyone.

use std::future::ready;
use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{Method, StatusCode};
use pillion_bus::Gate;
use pillion_edge::Dialect;
use pillion_edge::server::{Access, Routes};

use crate::work::PARALLEL;
use crate::{Monitor, Reactions};

/// What the metrics port speaks for.
#[derive(Clone)]
pub struct Probes {
    /// The agent.
    pub monitor: Arc<Monitor>,
    /// The gate of its bus.
    pub gate: Gate,
    /// The changes that it has to react to.
    pub reactions: Arc<Reactions>,
}

impl Probes {
    /// The port's routes.
    pub fn routes(self) -> Routes {
        const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
        let answer = |is_so: bool, yes: &'static str, no: &'static str| {
            ready(Ok(if is_so {
                (StatusCode::OK, yes)
            } else {
                (StatusCode::SERVICE_UNAVAILABLE, no)
            }))
        };
        let mut routes = Routes::default();
        routes
            .group(Dialect::BUS, self)
            .route(Method::GET, "/metrics", Access::Open, |it: Self, _| {
                ready(Ok(([(CONTENT_TYPE, TEXT)], it.metrics())))
            })
            .route(Method::GET, "/readyz", Access::Open, move |it: Self, _| {
                answer(it.monitor.is_ready(&it.gate), "ready\n", "not ready\n")
            })
            .route(Method::GET, "/healthz", Access::Open, move |it: Self, _| {
                answer(!it.gate.status().draining, "ok\n", "draining\n")
            });
        routes
    }

    fn metrics(&self) -> String {
        let Self { monitor, gate, reactions } = self;
        monitor.look_at_servers();
        let (flag, model, backlog) = (f64::from, monitor.model_is_up(), reactions.backlog());
        let (runs, peers) = {
            let state = monitor.state.lock();
            (state.open_runs as f64, state.open_peer_calls as f64)
        };
        #[rustfmt::skip]
        let mut gauges = vec![
            ("up", 1., "Always 1"),
            ("ready", flag(gate.status().ready()), "1 unless the agent is draining or a lame duck"),
            ("paused", flag(gate.status().paused), "1 while the agent is paused"),
            ("budget_tokens_remaining", monitor.tokens_left().unwrap_or(0) as f64, "What is left of the lifetime budget, or 0 without one"),
            ("active_subagents", runs + peers, "Calls to this agent and its peers that are under way"),
            ("tree_depth", flag(peers > 0.), "1 while a run waits for a peer"),
            ("tree_breadth", runs.max(peers), "Runs under way, or calls to peers if those are more"),
            ("intel_up", flag(model == Some(true)), "1 if a model endpoint answered its last call"),
            ("intel_all_down", flag(model == Some(false)), "1 if every model endpoint has just failed"),
            ("config_generation", monitor.generation() as f64, "Reloads that were applied"),
            ("pending_events", backlog.pending as f64, "Changed resources that wait for a run"),
            ("inflight_reactions", backlog.running as f64, "Runs under way that a changed resource started"),
            ("subscriptions_active", backlog.subscribed as f64, "Subscribed resources that a server has given"),
            ("saturation", monitor.saturation(), "Runs under way as a share of four, at most 1"),
        ];
        if !monitor.settings().subscribe.is_empty() {
            let help = "How long the oldest change has waited for a run";
            gauges.push(("reaction_lag_ms", backlog.lag.as_millis() as f64, help));
        }
        for (name, file, help) in [
            ("memory_max_bytes", "memory.max", "The memory limit of the cgroup"),
            ("memory_current_bytes", "memory.current", "The memory that the cgroup uses"),
        ] {
            let text =
                std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).unwrap_or_default();
            gauges.extend(text.trim().parse().ok().map(|bytes| (name, bytes, help)));
        }
        monitor.counters.render(&gauges)
    }
}

impl Monitor {
    pub(super) fn is_ready(&self, gate: &Gate) -> bool {
        gate.status().ready() && self.model_is_up() != Some(false)
    }

    pub(super) fn saturation(&self) -> f64 {
        (self.state.lock().open_runs as f64 / PARALLEL as f64).min(1.)
    }
}
