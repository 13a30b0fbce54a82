//! Recorded runs as regression tests.
//!
//! [`Draft`] turns a run into a case that holds its [`Recording`]. A [`Replay`] answers the real
//! agent from that recording, and finds the first point where the two part.

mod capture;
mod difference;
mod draft;
mod earlier;
mod paths;
mod recording;
mod stream;
mod tape;

use std::collections::HashMap;
use std::sync::Arc;

pub use capture::MCP_EVENT;
pub use draft::Draft;
use futures_util::future::BoxFuture;
use http::StatusCode;
use parking_lot::Mutex;
pub use paths::Paths;
use pillion_bus::middleware::{Middleware, Next};
use pillion_bus::{Call, Kind, Reply};
use pillion_chat::call::Api;
use pillion_chat::reply::{Head, respond};
use pillion_journal::redact;
use pillion_wire::{Error, Payload};
pub use recording::Recording;
use recording::{Callee, Recorded};
use serde_json::Value;
use tape::Tape;

use crate::{Agent, Case, Observation, Outcome, Trial};

/// What is answered from the recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Models and tools.
    All,
    /// Tools alone. The model is live.
    Tools,
}

/// Stands in for models and tools. It must be the outermost middleware of the agent's bus, and no
/// call reaches a tool's own handler through it.
#[derive(Clone)]
pub struct Replay(Arc<Shared>);

struct Shared {
    mode: Mode,
    allow_live_tools: bool,
    paths: Paths,
    /// The trials under way, by run.
    tapes: Mutex<HashMap<String, Tape>>,
}

impl Replay {
    /// With `allow_live_tools`, the agent may run the tools that are part of it.
    pub fn new(mode: Mode, allow_live_tools: bool, paths: Paths) -> Self {
        Self(Arc::new(Shared { mode, allow_live_tools, paths, tapes: Mutex::default() }))
    }

    /// What it answers.
    pub fn mode(&self) -> Mode {
        self.0.mode
    }

    /// Says why `case` cannot be replayed, if it cannot.
    pub fn admit(&self, case: &Case) -> Result<Recording, String> {
        let id = &case.id;
        let Some(recording) = case.recording.clone() else {
            return Err(format!(
                "`{id}` has no recording; `pillion case add` makes a case with one"
            ));
        };
        if !self.0.allow_live_tools && !recording.live_tools.is_empty() {
            return Err(format!("`{id}` uses {}", would_run_live(&recording.live_tools)));
        }
        Ok(recording)
    }

    /// `agent`, with each trial held to the recording of its case.
    pub fn wrap(&self, agent: Box<dyn Agent>) -> Box<dyn Agent> {
        Box::new(Replayed { replay: self.clone(), agent })
    }

    /// Answers `call` as the recording did.
    pub async fn answer(&self, call: Call) -> Result<Reply, Error> {
        let (info, paths) = (call.info(), &self.0.paths);
        let request = self.comparable(&info.request.payload);
        let streams = request["stream"] == true;
        let callee = match info.kind {
            Kind::Model => Callee::Model(Api::of(&info.request).unwrap_or(Api::Chat)),
            Kind::Tool => Callee::Tool(info.target.to_string()),
            Kind::Agent => Callee::Agent(info.target.to_string()),
        };
        let (recording, at) = self.with_tape(&info.run, |tape| {
            if info.kind == Kind::Model {
                tape.require_servers();
            }
            tape.take(&callee, request)
        })?;
        let Recorded { status, reply, raw, error, .. } = &recording.calls[at].0;
        if let (None, Some(error)) = (status, error) {
            let error = Error::from_payload(&paths.reveal(error.clone()).into());
            // The record does not say whether it was worth another try, but the next call does.
            let tried_again = recording.calls.get(at + 1).is_some_and(|next| next.1 == callee);
            return Err(error.retryable(tried_again));
        }
        let reply = paths.reveal(reply.clone());
        let Callee::Model(api) = callee else { return Ok(reply.into()) };
        let status = status.and_then(|status| StatusCode::from_u16(status).ok());
        let status = status.unwrap_or(StatusCode::OK);
        let streams = streams && status.is_success();
        let body = match raw {
            Some(raw) => paths.reveal_text(raw),
            None if streams => stream::unfold(api, reply),
            None => reply.to_string(),
        };
        let kind = if streams { "text/event-stream" } else { "application/json" };
        respond(&call, &Head::new(status, kind), body.into()).await
    }

    /// What an MCP server said in `run` to a request that is no tool call: its result, or its
    /// JSON-RPC error.
    pub fn answer_mcp(
        &self,
        run: &str,
        server: &str,
        method: &str,
        params: &Payload,
    ) -> Result<Result<Value, Value>, Error> {
        let params = recording::essential(method, self.comparable(params));
        let said = self.with_tape(run, |tape| tape.take_mcp(server, method, &params))?;
        let reveal = |value| self.0.paths.reveal(value);
        Ok(said.map(reveal).map_err(reveal))
    }

    /// A request as a case would hold it.
    fn comparable(&self, request: &Payload) -> Value {
        let redacted = serde_json::from_str(&redact::json(request.as_str()));
        self.0.paths.hide(redacted.unwrap_or_default())
    }

    fn with_tape<T>(
        &self,
        run: &str,
        play: impl FnOnce(&mut Tape) -> Option<T>,
    ) -> Result<T, Error> {
        let played = self.0.tapes.lock().get_mut(run).and_then(play);
        played.ok_or_else(|| Error::invalid("this call is not in the recording that is replayed"))
    }

    /// A live model may ask for any tool on offer, and not only for those that were recorded.
    fn guard_offer(&self, call: &Call) -> Result<(), Error> {
        let request = call.info().request.payload.decode().unwrap_or_default();
        // The tools of an agent on the bus all cross it.
        let harmless = self.0.allow_live_tools || call.info().parent.is_some();
        self.with_tape(&call.info().run, |tape| {
            tape.require_servers();
            let live = if harmless { Vec::new() } else { tape.recording.unserved(&request) };
            if !live.is_empty() {
                let why = format!("the model is offered {}", would_run_live(&live));
                tape.stop(Outcome::Unavailable, why);
            }
            tape.is_playing().then_some(())
        })
    }
}

impl Middleware for Replay {
    fn handle(&self, call: Call, next: Next) -> BoxFuture<'static, Result<Reply, Error>> {
        let replay = self.clone();
        Box::pin(async move {
            match (call.info().kind, replay.mode()) {
                (Kind::Agent, _) => next.run(call).await,
                (Kind::Model, _) if call.info().run.ends_with("-judge") => next.run(call).await,
                (Kind::Model, Mode::Tools) => {
                    replay.guard_offer(&call)?;
                    next.run(call).await
                }
                (Kind::Model | Kind::Tool, _) => replay.answer(call).await,
            }
        })
    }
}

struct Replayed {
    replay: Replay,
    agent: Box<dyn Agent>,
}

impl Agent for Replayed {
    fn attempt<'a>(&'a self, trial: &'a Trial<'a>) -> BoxFuture<'a, Observation> {
        Box::pin(async move {
            let Shared { tapes, mode, .. } = &*self.replay.0;
            let recording = match self.replay.admit(trial.case) {
                Ok(recording) => recording,
                Err(why) => return Observation::unavailable(why),
            };
            tapes.lock().insert(trial.run.to_string(), Tape::new(recording, *mode));
            let mut seen = self.agent.attempt(trial).await;
            if let Some(tape) = tapes.lock().remove(&*trial.run) {
                tape.conclude(&mut seen);
            }
            seen
        })
    }
}

fn would_run_live(tools: &[String]) -> String {
    format!(
        "tools that a replay cannot stand in for ({}); put them behind `pillion mcp-wrap` and \
         record again, or let them run with --allow-live-tools",
        tools.join(", ")
    )
}
