//! Pillion's HTTP door: calls, streams and events of the bus, the record, tokens, health and metrics.

mod agent;
mod calls;
mod durable;
mod events;
mod frames;
mod metrics;
mod record;
mod search;
mod tokens;

use std::future;
use std::sync::Arc;

pub use agent::HttpAgent;
use http::{Method, StatusCode};
pub use metrics::{Metrics, Totals};
use pillion_bus::bridge::Runner;
use pillion_bus::{Bus, GateStatus};
use pillion_edge::auth::Auth;
use pillion_edge::auth::Role::{Admin, Operator, Reader, Writer};
use pillion_edge::server::Access::{AnyProject, Node, Open};
use pillion_edge::server::{IntoResponse, Json, Request, Response, Routes};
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
    /// Adds the door's routes.
    pub fn mount(self, routes: &mut Routes) {
        self.mount_with_health(routes, |health| Json(health).into_response());
    }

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
            .route(Method::GET, "/readyz", Open, ready)
            .route(Method::GET, "/metrics", Node(Reader), metrics::scrape)
            .route(Method::GET, "/v1/targets", Node(Reader), calls::targets)
            .route(Method::POST, "/v1/agents/{target}/invoke", Node(Writer), calls::invoke)
            .route(Method::POST, "/v1/agents/{target}/stream", Node(Writer), calls::stream)
            .route(Method::POST, "/v1/events/{type}", Node(Writer), events::publish)
            .route(Method::GET, "/v1/events/{type}", Node(Reader), events::follow)
            .route(Method::GET, "/v1/groups", Node(Reader), durable::groups)
            .route(Method::DELETE, "/v1/groups/{name}", Node(Operator), durable::remove_group)
            .route(Method::POST, "/v1/groups/{name}/pull", Node(Writer), durable::pull)
            .route(Method::POST, "/v1/acks", Node(Writer), durable::settle)
            .route(Method::GET, "/v1/dead-letters", Node(Reader), durable::letters)
            .route(Method::POST, "/v1/dead-letters/{id}/retry", Node(Writer), durable::retry)
            .route(Method::DELETE, "/v1/dead-letters/{id}", Node(Operator), durable::discard)
            .route(Method::GET, "/v1/runs", AnyProject(Reader), record::runs)
            .route(Method::GET, "/v1/runs/{*id}", AnyProject(Reader), record::run)
            .route(Method::POST, "/v1/tokens", AnyProject(Admin), tokens::create)
            .route(Method::GET, "/v1/tokens", AnyProject(Admin), tokens::list)
            .route(Method::DELETE, "/v1/tokens/{id}", AnyProject(Admin), tokens::revoke);
        routes
            .group(Dialect::OBSERVATIONS, door)
            .route(Method::POST, "/v1/observations/events", AnyProject(Writer), record::ingest)
            .route(Method::GET, "/v1/observations/events", AnyProject(Reader), record::events)
            .route(Method::GET, "/v1/observations/events/{*id}", AnyProject(Reader), record::event)
            .route(Method::GET, "/v1/observations/runs/state", AnyProject(Reader), record::state)
            .route(
                Method::GET,
                "/v1/observations/runs/compare",
                AnyProject(Reader),
                record::compare,
            );
    }
}

async fn ready(door: Arc<Door>, _: Request) -> Result<impl IntoResponse, Failure> {
    let (code, status) = match door.bus.gate().status() {
        GateStatus { draining: true, .. } => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
        GateStatus { lame_duck: true, .. } => (StatusCode::SERVICE_UNAVAILABLE, "lame_duck"),
        _ => (StatusCode::OK, "ready"),
    };
    Ok((code, Json(json!({"status": status}))))
}
