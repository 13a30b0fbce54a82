//! A managed agent's calls as events, counts and budgets. Since they are seen on the bus, the
//! user's own agent is measured as the built-in one is.

use std::sync::Arc;
use std::time::Instant;

use pillion_bus::middleware::{Middleware, Next};
use pillion_bus::{BoxFuture, Call, CallInfo, Kind, Link, Observer, Outcome, Reply, Watch};
use pillion_chat::call::Api;
use pillion_chat::client::{is_swap, swapped};
use pillion_chat::reply::Transcript;
use pillion_wire::{Code, Envelope, Error};
use serde_json::{Value, json};

use super::events::{Brief, err};
use crate::settings::model_target;
use crate::{Ending, Level, Monitor};

/// How many finished runs `agent://subagent/{handle}` still knows.
const REMEMBERED: usize = 64;

/// Measures calls as an [`Observer`], and as [`Middleware`] refuses those that must not be made.
#[derive(Clone)]
pub struct Calls(pub Arc<Monitor>);

impl Observer for Calls {
    fn begin(&self, call: &Arc<CallInfo>) -> Option<Box<dyn Watch>> {
        let (monitor, brief) = (Arc::clone(&self.0), Brief::of(call));
        let log = |event| self.0.events.add(Level::Info, event, Some(brief.clone()), Value::Null);
        let part = match call.kind {
            Kind::Tool => {
                monitor.counters.count("tool_calls", "");
                log("tool.call");
                Part::Tool
            }
            Kind::Model if monitor.is_spent() => return None,
            Kind::Model => {
                monitor.counters.count("intel_calls", "");
                log("intel.call");
                let (api, asked) = (Api::of(&call.request), call.request.payload.len());
                Part::Model { api, asked, reply: Transcript::default() }
            }
            Kind::Agent => {
                let is_run = call.target == monitor.agent;
                monitor.agent_began(is_run);
                log("subagent.spawn");
                if is_run {
                    log("loop.start");
                }
                Part::Agent { is_run }
            }
        };
        Some(Box::new(Watched { monitor, brief, part }))
    }
}

impl Middleware for Calls {
    fn handle(&self, call: Call, next: Next) -> BoxFuture<'static, Result<Reply, Error>> {
        let (monitor, info) = (Arc::clone(&self.0), call.info());
        let is_run = info.target == monitor.agent;
        if (is_run || info.kind == Kind::Model) && monitor.is_spent() {
            let spent = Error::unavailable("the agent's lifetime budget of tokens is spent");
            return Box::pin(std::future::ready(Err(spent.retryable(false))));
        }
        // Only the built-in agent knows to ask again.
        if info.kind == Kind::Model && info.link == Link::Nested && !monitor.is_sidecar {
            return Box::pin(async move {
                tokio::select! {
                    biased;
                    reply = next.run(call) => reply,
                    () = monitor.model_swapped() => Err(swapped()),
                }
            });
        }
        if !is_run {
            return next.run(call);
        }
        Box::pin(async move {
            let settings = monitor.settings();
            for server in &settings.servers {
                call.bus().wait_for_bridges(&server.name, Some(settings.deadline)).await;
            }
            // Without one of its sources, the agent's answer would only look right.
            if let Some(why) = monitor.server_down() {
                monitor.counters.count("refusals", "mcp");
                return Err(Error::unavailable(why)
                    .retryable(true)
                    .with_cause("outcome", "no_tools"));
            }
            match monitor.is_sidecar {
                true => monitor.run_own(call, next).await,
                false => next.run(call).await,
            }
        })
    }
}

struct Watched {
    monitor: Arc<Monitor>,
    brief: Brief,
    part: Part,
}

enum Part {
    Tool,
    Model { api: Option<Api>, asked: usize, reply: Transcript },
    Agent { is_run: bool },
}

impl Watch for Watched {
    fn frame(&mut self, frame: &Envelope) {
        if let Part::Model { reply, .. } = &mut self.part {
            reply.push(frame);
        }
    }

    fn end(self: Box<Self>, outcome: Outcome, last: &Envelope) {
        let Self { monitor, brief, part } = *self;
        let call = brief.ended();
        match part {
            Part::Tool => monitor.log_end("tool.result", &call, last.error().as_ref(), json!({})),
            Part::Model { api, asked, mut reply } => {
                reply.push(last);
                monitor.model_ended(&call, api, asked, &reply, outcome);
            }
            Part::Agent { is_run } => monitor.agent_ended(&call, is_run, outcome, last.error()),
        }
    }
}

impl Monitor {
    fn agent_began(&self, is_run: bool) {
        self.counters.count("subagents_spawned", "");
        let mut state = self.state.lock();
        if is_run {
            self.counters.count("runs_started", "");
            state.open_runs += 1;
        } else {
            state.peer_calls += 1;
            state.open_peer_calls += 1;
        }
        self.activity.send_replace(());
    }

    fn agent_ended(&self, call: &Brief, is_run: bool, outcome: Outcome, error: Option<Error>) {
        let ending = match &error {
            _ if outcome == Outcome::Cancelled => Ending::CANCELLED,
            Some(error) => Ending::of(error, is_run && self.is_spent()),
            None => Ending::COMPLETED,
        };
        let (status, fields) = (ending.status, json!({"status": ending.status}));
        self.counters.count("subagents_exited", status);
        if is_run {
            self.counters.count("runs", status);
            match status {
                "completed" => self.counters.count("runs_completed", ""),
                "crashed" => self.counters.count("runs_failed", ""),
                "cancelled" => self.counters.count("runs_killed", ""),
                "exhausted_steps" => self.exceeded("steps", call),
                "exhausted_tokens" if !self.is_spent() => self.exceeded("tokens", call),
                "deadline" => self.exceeded("deadline", call),
                _ => {}
            }
            let event = if error.is_some() { "loop.error" } else { "loop.final" };
            self.log_end(event, call, error.as_ref(), fields.clone());
        }
        self.log_end("subagent.exit", call, error.as_ref().filter(|_| !is_run), fields);
        let mut state = self.state.lock();
        if is_run {
            state.open_runs -= 1;
            state.ended.push_front((call.run.clone(), ending));
            state.ended.truncate(REMEMBERED);
        } else {
            state.open_peer_calls -= 1;
        }
        self.activity.send_replace(());
    }

    fn model_ended(
        &self,
        call: &Brief,
        api: Option<Api>,
        asked: usize,
        reply: &Transcript,
        outcome: Outcome,
    ) {
        let said = reply.completion(api.or(reply.api).unwrap_or(Api::Chat));
        let usage = said.usage.unwrap_or_default();
        for (name, label, tokens) in [
            ("tokens_input", "in", usage.input_tokens),
            ("tokens_output", "out", usage.output_tokens),
        ] {
            self.counters.add("tokens", label, tokens);
            self.counters.add(name, "", tokens);
        }
        let fields = json!({
            "tokens_in": usage.input_tokens,
            "tokens_out": usage.output_tokens,
            "finish_reason": said.finish_reason,
        });
        self.log_end("intel.result", call, said.failure.as_ref(), fields);
        self.setbacks.note(&call.run, &said, outcome == Outcome::Cancelled);
        match &said.failure {
            None => {
                self.counters.count("loop_steps", "");
                self.events.add(Level::Info, "loop.step", Some(call.clone()), Value::Null);
                self.endpoint_answered(call, true);
            }
            Some(error) if outcome == Outcome::Cancelled || is_swap(error) => {}
            Some(error) => {
                let reason = reason(error);
                self.counters.count("intel_errors", reason);
                // An endpoint that refuses one request, or asks for a pause, is still there.
                self.endpoint_answered(call, reason == "other");
            }
        }
        // A provider that reports nothing must not make the budget endless. Only here is it guessed.
        let guess = said.failure.is_none().then(|| (asked + said.text.len()) as u64 / 4);
        let reported = said.usage.map(|_| usage.input_tokens.saturating_add(usage.output_tokens));
        self.spend(reported.or(guess).unwrap_or(0), call);
    }

    fn spend(&self, tokens: u64, call: &Brief) {
        let Some(budget) = self.settings().lifetime_tokens else { return };
        self.spent.send_modify(|spent| {
            let had_some = *spent < budget;
            *spent = spent.saturating_add(tokens);
            if had_some && *spent >= budget {
                self.exceeded("tokens_lifetime", call);
            }
        });
    }

    fn endpoint_answered(&self, call: &Brief, is_up: bool) {
        let endpoints = self.settings().endpoints.len();
        if let Some(index) = (0..endpoints).find(|&index| model_target(index) == *call.target) {
            let before = self.state.lock().endpoints.insert(index, (!is_up).then(Instant::now));
            if before.map(|failed| failed.is_none()) != Some(is_up) {
                self.activity.send_replace(());
            }
        }
    }

    fn exceeded(&self, limit: &str, call: &Brief) {
        self.counters.count("limit_exceeded", limit);
        self.counters.count("refusals", "budget");
        self.events.add(Level::Warn, "limit.exceeded", Some(call.clone()), json!({"limit": limit}));
    }

    fn log_end(&self, event: &'static str, call: &Brief, error: Option<&Error>, mut fields: Value) {
        if let Some(error) = error {
            fields["err"] = err(error);
        }
        let level = if error.is_some() { Level::Warn } else { Level::Info };
        self.events.add(level, event, Some(call.clone()), fields);
    }
}

/// The `reason` label of a model's failure.
fn reason(error: &Error) -> &'static str {
    let status = error.cause.as_ref().and_then(|cause| cause.get("status")?.as_u64());
    match (&error.code, status) {
        (Code::AuthFailure, _) => "auth",
        (Code::AgentTimeout, _) => "timeout",
        (_, Some(500..)) => "5xx",
        (Code::AgentUnavailable | Code::TransportFailure, None) => "unreachable",
        _ => "other",
    }
}
