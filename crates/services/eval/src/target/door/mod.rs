//! The routes of `target-invocation-v1`, and those on which an agent reports.

mod invoke;
mod reply;
mod reports;
mod request;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use http::{Method, StatusCode};
use pillion_bus::Bus;
use pillion_edge::Failure;
use pillion_edge::auth::Role::{Reader, Writer};
use pillion_edge::server::Access::{AnyProject, Node};
use pillion_edge::server::{About, Request, Response, Routes};
use pillion_edge::settings::Seconds;
use pillion_journal::{Journal, RunStatus, Scope};
use pillion_wire::Name;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use self::reply::{DIALECT, refusal};
use super::{Format, INVOKED, RunEvidence};
use crate::evidence::Tier;
use crate::invocation::{self, is_run_id};

const EVIDENCE: &str = "/v1/evidence/{run}";

/// How a node's agent is served as a Target: `target` in the config.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[schemars(rename = "TargetSettings")]
pub struct Settings {
    /// The `target_id`. By default, `target-` and the agent's name.
    pub id: Option<String>,
    /// How many runs may go on at once, 64 by default. There is no queue.
    pub concurrency: NonZeroUsize,
    /// The deadline of a run. By default the agent's own, or else ten minutes.
    pub timeout: Option<Seconds>,
    /// `L1` serves no evidence. `L2` has health say so before any run has shown it.
    #[serde(deserialize_with = "served_tier")]
    #[schemars(with = "Option<String>", extend("enum" = ["L1", "L2", null]))]
    pub evidence: Option<Tier>,
}

impl Default for Settings {
    fn default() -> Self {
        let concurrency = const { NonZeroUsize::new(64).unwrap() };
        Self { id: None, concurrency, timeout: None, evidence: None }
    }
}

/// Serves an agent as a Target. Clones share their slots.
#[derive(Clone)]
pub struct Door(Arc<Shared>);

struct Shared {
    bus: Bus,
    journal: Journal,
    project: String,
    agent: Option<Name>,
    settings: Settings,
    active: AtomicUsize,
    /// Whether the last run that completed had evidence.
    gives_evidence: AtomicBool,
    collectors: reports::Collectors,
}

impl Door {
    /// Speaks for `agent`, whose runs `bus` records in `project`. Without one, it only takes reports.
    pub fn new(
        bus: Bus,
        journal: Journal,
        project: &str,
        agent: Option<Name>,
        settings: Settings,
    ) -> Self {
        let gives_evidence = AtomicBool::new(settings.evidence == Some(Tier::L2));
        let (project, (active, collectors)) = (project.into(), Default::default());
        let shared =
            Shared { bus, journal, project, agent, settings, active, gives_evidence, collectors };
        Self(Arc::new(shared))
    }

    /// Adds the door's routes, but not `/healthz`: see [`Self::health`].
    pub fn mount(&self, routes: &mut Routes) {
        if self.0.agent.is_some() {
            routes.unknown(reply::UNKNOWN_ROUTES);
        }
        let mut group = routes.group(DIALECT, Arc::clone(&self.0));
        group
            .route(Method::POST, invocation::PATH, Node(Writer), invoke::invoke)
            .about(invoke::INVOKE);
        group.route(Method::GET, EVIDENCE, Node(Reader), evidence).about(READ);
        for (path, format) in [
            ("/v1/evidence/{run}/events", Format::Events),
            ("/v1/evidence/{run}/langgraph", Format::LangGraph),
            ("/v1/evidence/{run}/codex", Format::Codex),
        ] {
            let take = move |door, request| reports::take(door, format, request);
            group.route(Method::POST, path, Node(Writer), take).about(reports::about(format));
        }
        // The protocol has no 405.
        let methods = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
        for (path, served) in
            [(invocation::PATH, Method::POST), (EVIDENCE, Method::GET), ("/healthz", Method::GET)]
        {
            for method in methods.iter().chain([&Method::OPTIONS]).filter(|m| **m != served) {
                let message = format!("this route takes {served}");
                let refuse = move |_, _| std::future::ready(Err::<(), _>(not_found(&message)));
                group
                    .route(method.clone(), path, AnyProject(Reader), refuse)
                    .about(|op| op.unlisted());
            }
        }
    }

    /// The reply of `/healthz`: the node's own `health`, an object, with the protocol's fields.
    pub fn health(&self, mut health: Value) -> Response {
        let door = &self.0;
        if let Some(agent) = &door.agent {
            let tier = if door.gives_evidence.load(Relaxed) { Tier::L2 } else { Tier::L1 };
            health["target_id"] = door.target_id(agent).into();
            health["connector_id"] = invocation::CONNECTOR.into();
            health["invocation_protocol"] = invocation::SCHEMA.into();
            health["invocation_path"] = invocation::PATH.into();
            health["evidence"] = json!(tier);
            health["active_runs"] = door.active.load(Relaxed).into();
            health["max_concurrent_runs"] = door.concurrency(agent).into();
        }
        reply::json(&health)
    }
}

impl Shared {
    fn target_id(&self, agent: &Name) -> String {
        self.settings.id.clone().unwrap_or_else(|| format!("target-{agent}"))
    }

    fn concurrency(&self, agent: &Name) -> usize {
        let own = self.bus.target(agent).map_or(usize::MAX, |target| target.concurrency);
        self.settings.concurrency.get().min(own)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Extent {
    #[serde(default)]
    whole: bool,
}

const READ: About = |op| {
    op.is("getEvidence", "Read a run's evidence")
        .query::<Extent>()
        .gives::<crate::evidence::Evidence>()
};

async fn evidence(door: Arc<Shared>, request: Request) -> Result<Response, Failure> {
    let Extent { whole } = request.query()?;
    let unknown = || not_found("there is no evidence under this run id");
    let id = request.param().ok().filter(|id| is_run_id(id)).ok_or_else(unknown)?;
    if door.settings.evidence == Some(Tier::L1) {
        return Err(not_found("this Target serves no evidence"));
    }
    let run = door.journal.run(Some(&door.project), &id, &Scope::All).await;
    let run = run.map_err(reply::internal)?.ok_or_else(unknown)?;
    if !run.events.iter().any(|event| event.r#type == INVOKED) {
        return Err(unknown());
    }
    if run.run.status == RunStatus::Running {
        return Err(not_found("the run has not ended"));
    }
    let evidence = RunEvidence::of(&run);
    match (evidence.tier(), whole) {
        (Tier::L1, _) => {
            Err(not_found(&format!("the run is at L1: {}", evidence.unseen.join("; "))))
        }
        (_, true) => Ok(reply::json(&evidence.whole)),
        (_, false) => Ok(reply::json(&evidence.bounded())),
    }
}

fn not_found(message: &str) -> Failure {
    refusal(StatusCode::NOT_FOUND, "not_found", message)
}

fn served_tier<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Tier>, D::Error> {
    match Option::deserialize(from)? {
        Some(Tier::L3) => Err(serde::de::Error::custom("a Target serves L1 or L2")),
        tier => Ok(tier),
    }
}
