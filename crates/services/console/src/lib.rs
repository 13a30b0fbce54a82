//! The web console that a node serves at `/`.
//!
//! The pages are the files of `web/`, which hold no data: they read the node's HTTP API with a
//! session's token. That token is never a cookie, which a browser would also send to other ports of
//! the host, and on other sites' behalf.

mod files;
mod session;
mod traffic;

use std::collections::VecDeque;
use std::sync::Arc;

use http::Method;
use pillion_bus::Bus;
use pillion_edge::auth::Role::Reader;
use pillion_edge::auth::{Auth, ExposeSecret};
use pillion_edge::server::Access::{AnyProject, Node, Open};
use pillion_edge::server::{About, IntoResponse, Json, Request, Routes};
use pillion_edge::{Dialect, Failure};
use pillion_http::{Metrics, Totals};
use schemars::JsonSchema;
use serde::Serialize;

use crate::traffic::{Sample, Traffic};

/// The console of one node. Clones share it.
#[derive(Clone)]
pub struct Console {
    auth: Auth,
    bus: Bus,
    project: Arc<str>,
    traffic: Arc<Traffic>,
}

impl Console {
    /// Starts to note the traffic that `metrics` counts. `project` is the node's own.
    pub fn new(project: &str, auth: &Auth, bus: &Bus, metrics: &Arc<Metrics>) -> Self {
        let traffic = Traffic::follow(Arc::clone(metrics));
        Self { auth: auth.clone(), bus: bus.clone(), project: project.into(), traffic }
    }

    /// A link to the node at `url` that signs one browser in, as an operator of every project.
    pub fn owner_link(&self, url: &str) -> String {
        link(url, self.auth.invite_owner().expose_secret())
    }

    /// Adds the pages, and the routes under `/v1/console`.
    pub fn mount(&self, routes: &mut Routes) {
        routes
            .group(Dialect::BUS, self.clone())
            .route(Method::GET, "/", Open, files::serve)
            .about(|op| op.is("getConsole", "Open the console").gives_raw("text/html"))
            .route(Method::GET, "/console/{*file}", Open, files::serve)
            .about(|op| op.is("getConsoleFile", "Read a file of the console").gives_raw("*/*"))
            .route(Method::POST, "/v1/console/codes", AnyProject(Reader), session::invite)
            .about(session::INVITE)
            .route(Method::POST, "/v1/console/session", Open, session::begin)
            .about(session::BEGIN)
            .route(Method::GET, "/v1/console/session", AnyProject(Reader), session::describe)
            .about(session::DESCRIBE)
            .route(Method::DELETE, "/v1/console/session", AnyProject(Reader), session::end)
            .about(session::END)
            .route(Method::GET, "/v1/console/node", Node(Reader), node)
            .about(NODE);
    }
}

/// The link that uses `code` on the node at `url`. A browser sends a fragment to no server or proxy.
pub fn link(url: &str, code: &str) -> String {
    format!("{}/#/sign-in?code={code}", url.trim_end_matches('/'))
}

#[derive(Serialize, JsonSchema)]
struct NodeState {
    paused: bool,
    draining: bool,
    lame_duck: bool,
    open_runs: usize,
    held_calls: usize,
    samples: VecDeque<Sample>,
    totals: Vec<Totals>,
}

const NODE: About = |op| {
    op.is("getNode", "Read the node's state and its last hour of traffic").gives::<NodeState>()
};

async fn node(console: Console, _: Request) -> Result<impl IntoResponse, Failure> {
    let gate = console.bus.gate();
    let (status, (samples, totals)) = (gate.status(), console.traffic.read());
    Ok(Json(NodeState {
        paused: status.paused,
        draining: status.draining,
        lame_duck: status.lame_duck,
        open_runs: gate.open_runs(),
        held_calls: gate.runs().iter().map(|run| run.held).sum(),
        samples,
        totals,
    }))
}
