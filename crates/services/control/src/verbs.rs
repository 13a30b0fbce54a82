//! The operator verbs. Each moves the bus's gate, and so reaches every run behind every door.

mod status;

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::StatusCode;
use pillion_bus::{Bus, Gate};
use pillion_edge::auth::Role;
use pillion_edge::rpc::{self, Fault, Methods};
use pillion_edge::server::{self, Response};
use pillion_journal::{Journal, RunQuery, RunStatus, Scope};
use pillion_wire::{Payload, RunId};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
pub use status::Status;

use crate::millis;

/// The verbs' methods, in the contract's order.
pub(crate) const NAMES: [&str; 5] = [DRAIN, LAME_DUCK, PAUSE, RESUME, CANCEL];

/// Refuses new runs, lets accepted ones finish, and ends the process.
pub const DRAIN: &str = "a2a.Drain";
/// Reports not ready while working on, or undoes that.
pub const LAME_DUCK: &str = "a2a.LameDuck";
/// Holds every run at its next call.
pub const PAUSE: &str = "a2a.Pause";
/// Undoes a pause.
pub const RESUME: &str = "a2a.Resume";
/// Ends one run or all of them.
pub const CANCEL: &str = "a2a.Cancel";

/// The handle that stands for every run.
const ALL: &str = "0";

/// How long the reply to a cancellation waits for the calls to end.
const CANCEL_WAIT: Duration = Duration::from_secs(2);

/// Serves the verbs to operators. To anyone else they do not exist.
///
/// A drain only moves the gate: whoever runs the node waits for [`Gate::draining`] and shuts down.
#[derive(Clone)]
pub struct Verbs {
    bus: Bus,
    journal: Journal,
    project: String,
    drain_timeout: Duration,
}

#[derive(Default, Deserialize)]
struct Drain {
    deadline_ms: Option<i128>,
}

#[derive(Default, Deserialize)]
struct LameDuck {
    ready: Option<bool>,
}

/// A misspelt `handle` must not cancel every run.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Cancel {
    handle: Option<String>,
    reason: Option<String>,
    _meta: Option<Value>,
}

impl Verbs {
    /// The runs of `project` in `journal` tell a finished run from an unknown one. No drain takes
    /// longer than `drain_timeout`.
    pub fn new(bus: Bus, journal: Journal, project: &str, drain_timeout: Duration) -> Self {
        Self { bus, journal, project: project.into(), drain_timeout }
    }

    async fn apply(&self, method: &str, params: &Payload) -> Result<Value, Fault> {
        let gate = self.bus.gate();
        match method {
            DRAIN => Ok(self.drain(read(params)?)),
            LAME_DUCK => lame_duck(gate, read(params)?),
            PAUSE | RESUME => Ok(pause(gate, method == PAUSE)),
            _ => self.cancel(read(params)?).await,
        }
    }

    fn drain(&self, Drain { deadline_ms }: Drain) -> Value {
        let (gate, most) = (self.bus.gate(), millis(self.drain_timeout));
        let in_flight = gate.open_runs();
        let grace = deadline_ms.map_or(most, |asked| asked.clamp(0, most.into()) as u64);
        let is_first = gate.status().drain_left.is_none();
        gate.drain_within(Duration::from_millis(grace));
        let status = gate.status();
        json!({
            "draining": true,
            "in_flight": in_flight,
            "eta_ms": status.drain_left.filter(|_| !is_first).map_or(grace, millis),
            "drain_timeout_ms": most,
            "started_at": status.drain_started,
        })
    }

    async fn cancel(&self, Cancel { handle, reason, .. }: Cancel) -> Result<Value, Fault> {
        let (handle, reason) = (handle.as_deref().unwrap_or(ALL), reason.unwrap_or_default());
        let size = match handle {
            ALL => self.bus.gate().cancel_all(&reason),
            _ => self.cancel_one(handle, &reason).await?.into(),
        };
        if size > 0
            && let Err(error) = self.close_records().await
        {
            tracing::warn!("cannot record that the runs were cancelled: {error}");
        }
        // The contract's schema has the first name, and its reference agent the second.
        let did = size > 0;
        Ok(json!({"handle": handle, "cancelling": did, "cancelled": did, "subtree_size": size}))
    }

    /// Whether the run had yet to end.
    async fn cancel_one(&self, handle: &str, reason: &str) -> Result<bool, Fault> {
        let unknown = || refusal(format!("there is no run {handle:?}"));
        let (run, gate) = (RunId::new(handle).map_err(|_| unknown())?, self.bus.gate());
        if gate.is_cancelled(&run) {
            return Ok(false);
        }
        if self.bus.cancel_run(&run, reason).await.is_some() {
            return Ok(true);
        }
        let recorded = self.journal.run(Some(&self.project), handle, &Scope::All).await;
        let recorded = recorded.map_err(|error| Fault::new(Fault::INTERNAL, error.to_string()))?;
        let recorded = recorded.filter(|found| found.run.id == handle).ok_or_else(unknown)?;
        // A run that its caller names may be between two calls, where no gate has it open.
        let running = recorded.run.status == RunStatus::Running;
        if running {
            self.bus.forbid_run(&run, reason).await;
        }
        Ok(running)
    }

    /// Ends the record of each cancelled run that has no root call to do so.
    async fn close_records(&self) -> Result<(), pillion_journal::Error> {
        let gate = self.bus.gate();
        tokio::time::timeout(CANCEL_WAIT, gate.settled()).await.ok();
        let (project, status) = (Some(self.project.clone()), Some(RunStatus::Running));
        let mut query = RunQuery { project, status, limit: Some(500), ..RunQuery::default() };
        loop {
            let page = self.journal.runs(query.clone(), &Scope::All).await?;
            let runs = page.runs.into_iter().filter_map(|run| RunId::new(run.id).ok());
            let runs: Vec<_> = runs.filter(|run| gate.is_cancelled(run)).collect();
            self.journal.abandon(&self.project, &runs).await?;
            if page.next_cursor.is_empty() {
                return Ok(());
            }
            query.cursor = Some(page.next_cursor);
        }
    }
}

impl Methods for Verbs {
    fn serves(&self, call: &rpc::Request) -> bool {
        NAMES.contains(&&*call.method)
    }

    fn answer<'a>(
        &'a self,
        call: rpc::Request,
        http: &'a server::Request,
    ) -> BoxFuture<'a, Response> {
        Box::pin(async move {
            let outcome = match require_operator(&call, http) {
                Ok(()) => self.apply(&call.method, &call.params).await,
                Err(fault) => Err(fault),
            };
            if outcome.is_ok() {
                tracing::info!("{} by {}", call.method, http.caller.subject.escape_debug());
            }
            rpc::whole(StatusCode::OK, &call.id, &outcome.map(Payload::from))
        })
    }
}

fn lame_duck(gate: &Gate, LameDuck { ready }: LameDuck) -> Result<Value, Fault> {
    if !gate.set_lame_duck(ready != Some(true)) {
        return Err(refusal("the agent is draining, and cannot become ready again"));
    }
    let status = gate.status();
    Ok(json!({"ready": status.ready(), "since": status.since, "in_flight": gate.open_runs()}))
}

fn pause(gate: &Gate, pause: bool) -> Value {
    let (before, runs) = (gate.status().paused, gate.runs().len());
    if pause {
        gate.pause()
    } else {
        gate.resume()
    }
    let paused = gate.status().paused;
    json!({"paused": paused, "affected": if paused == before { 0 } else { runs }})
}

fn require_operator(call: &rpc::Request, http: &server::Request) -> Result<(), Fault> {
    if http.caller.role >= Role::Operator {
        return Ok(());
    }
    let why = format!("{} is for operators, and {} is not one", call.method, http.caller.subject);
    Err(Fault::new(Fault::NO_METHOD, why))
}

fn read<T: DeserializeOwned + Default>(params: &Payload) -> Result<T, Fault> {
    match params.as_str().as_bytes().first() {
        None => Ok(T::default()),
        Some(b'{') => params.decode().map_err(|error| refusal(error.message)),
        Some(_) => Err(refusal("`params` must be an object")),
    }
}

fn refusal(why: impl Into<String>) -> Fault {
    Fault::new(Fault::INVALID_PARAMS, why)
}
