//! Pillion's HTTP door: calls, streams and events of the bus, the record, tokens, health and metrics.

mod agent;
mod calls;
mod durable;
mod events;
mod frames;
mod metrics;
mod record;
mod tokens;

use std::future;
use std::sync::Arc;

pub use agent::HttpAgent;
pub use durable::{DeadLetter, DeadLetters};
use http::{Method, StatusCode};
pub use metrics::{Metrics, Totals};
use pillion_bus::bridge::Runner;
use pillion_bus::{Bus, GateStatus};
use pillion_edge::auth::Auth;
use pillion_edge::auth::Role::{Admin, Operator, Reader, Writer};
use pillion_edge::server::Access::{AnyProject, Node, Open};
use pillion_edge::server::{About, IntoResponse, Json, Request, Response, Routes};
use pillion_edge::{Dialect, Failure};
use pillion_journal::Journal;
use serde_json::{Value, json};

/// The parts of a node that the door speaks for.
pub struct Door {
    /// The bus, as the node's tenant sees it.
    pub bus: Bus,
    /// The record.
    pub journal: Journal,
    /// The server's tokens.
    pub auth: Auth,
    /// The bridges whose health is reported.
    pub bridges: Runner,
    /// The observer that was given to the bus.
    pub metrics: Arc<Metrics>,
}

impl Door {
    /// Adds the door's routes. `health` writes the reply of `/healthz`, and may add to its fields.
    pub fn mount_with_health(
        self,
        routes: &mut Routes,
        health: impl Fn(Value) -> Response + Send + Sync + 'static,
    ) {
        let door = Arc::new(self);
        let healthy =
            move |_, _| future::ready(Ok(health(json!({"status": "ok", "service": "pillion"}))));
        routes
            .group(Dialect::BUS, Arc::clone(&door))
            .route(Method::GET, "/healthz", Open, healthy)
            .about(HEALTH)
            .route(Method::GET, "/readyz", Open, ready)
            .about(READY)
            .route(Method::GET, "/metrics", Node(Reader), metrics::scrape)
            .about(metrics::SCRAPE)
            .route(Method::GET, "/v1/targets", Node(Reader), calls::targets)
            .about(calls::TARGETS)
            .route(Method::POST, "/v1/agents/{target}/invoke", Node(Writer), calls::invoke)
            .about(calls::INVOKE)
            .route(Method::POST, "/v1/agents/{target}/stream", Node(Writer), calls::stream)
            .about(calls::STREAM)
            .route(Method::POST, "/v1/events/{type}", Node(Writer), events::publish)
            .about(events::PUBLISH)
            .route(Method::GET, "/v1/events/{type}", Node(Reader), events::follow)
            .about(events::FOLLOW)
            .route(Method::GET, "/v1/groups", Node(Reader), durable::groups)
            .about(durable::GROUPS)
            .route(Method::DELETE, "/v1/groups/{name}", Node(Operator), durable::remove_group)
            .about(durable::REMOVE_GROUP)
            .route(Method::POST, "/v1/groups/{name}/pull", Node(Writer), durable::pull)
            .about(durable::PULL)
            .route(Method::POST, "/v1/acks", Node(Writer), durable::settle)
            .about(durable::SETTLE)
            .route(Method::GET, "/v1/dead-letters", Node(Reader), durable::letters)
            .about(durable::LETTERS)
            .route(Method::POST, "/v1/dead-letters/{id}/retry", Node(Writer), durable::retry)
            .about(durable::RETRY)
            .route(Method::DELETE, "/v1/dead-letters/{id}", Node(Operator), durable::discard)
            .about(durable::DISCARD)
            .route(Method::GET, "/v1/runs", AnyProject(Reader), record::runs)
            .about(record::RUNS)
            .route(Method::GET, "/v1/runs/{*id}", AnyProject(Reader), record::run)
            .about(record::RUN)
            .route(Method::POST, "/v1/tokens", AnyProject(Admin), tokens::create)
            .about(tokens::CREATE)
            .route(Method::GET, "/v1/tokens", AnyProject(Admin), tokens::list)
            .about(tokens::LIST)
            .route(Method::DELETE, "/v1/tokens/{id}", AnyProject(Admin), tokens::revoke)
            .about(tokens::REVOKE);
        routes
            .group(Dialect::OBSERVATIONS, door)
            .route(Method::POST, "/v1/observations/events", AnyProject(Writer), record::ingest)
            .about(record::INGEST)
            .route(Method::GET, "/v1/observations/events", AnyProject(Reader), record::events)
            .about(record::EVENTS)
            .route(Method::GET, "/v1/observations/events/{*id}", AnyProject(Reader), record::event)
            .about(record::EVENT)
            .route(Method::GET, "/v1/observations/runs/state", AnyProject(Reader), record::state)
            .about(record::STATE)
            .route(
                Method::GET,
                "/v1/observations/runs/compare",
                AnyProject(Reader),
                record::compare,
            )
            .about(record::COMPARE);
    }
}

/// A node that serves a Target adds that protocol's fields.
const HEALTH: About = |op| {
    op.is("getHealth", "Ask whether the process serves")
        .gives_under::<String>("status")
        .gives_under::<String>("service")
};

const READY: About = |op| {
    op.is("getReadiness", "Ask whether the node takes work")
        .gives_under::<String>("status")
        .answers_under::<String>(503, "status")
};

async fn ready(door: Arc<Door>, _: Request) -> Result<impl IntoResponse, Failure> {
    let (code, status) = match door.bus.gate().status() {
        GateStatus { draining: true, .. } => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
        GateStatus { lame_duck: true, .. } => (StatusCode::SERVICE_UNAVAILABLE, "lame_duck"),
        _ => (StatusCode::OK, "ready"),
    };
    Ok((code, Json(json!({"status": status}))))
}
