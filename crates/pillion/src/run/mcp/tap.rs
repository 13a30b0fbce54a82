//! Picks the tool calls out of a conversation between an MCP client and a server.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use pillion_bus::{Bus, Intake, Request, Target, is_cancellation};
use pillion_edge::rpc::{self, Fault, Message};
use pillion_eval::replay::{MCP_EVENT, Replay};
use pillion_journal::{Context, Event, Journal, Scope, Source};
use pillion_wire::{Error, Payload, RunId, TraceParent, alias};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::Node;
use crate::run::held::Held;

/// The gateway's callers show no token, so they go by this name. A tool call can join only a
/// conversation of its own actor.
const ACTOR: &str = "anonymous";

/// Where one program's tool calls are recorded.
#[derive(Clone)]
pub struct Tools {
    bus: Bus,
    run: Option<RunId>,
    count: Arc<AtomicU64>,
    journal: Journal,
    project: String,
    replay: Option<Replay>,
}

/// One conversation. Dropping it records the unanswered calls as cancelled.
pub struct Tap {
    tools: Tools,
    pub(super) server: String,
    /// By request id.
    open: Mutex<HashMap<String, Held>>,
    /// Wakes [`Self::cancelled`] for each new call.
    opened: Notify,
    /// The requests that we have answered in the server's place.
    cut: Mutex<HashSet<String>>,
    /// The other requests, such as for the list of tools, which a replay has to answer too.
    others: Mutex<HashMap<String, rpc::Request>>,
}

#[derive(Deserialize)]
struct ToolCall {
    name: String,
    arguments: Option<Payload>,
    #[serde(default, rename = "_meta")]
    meta: Value,
}

impl Tools {
    pub fn new(node: &Node) -> Self {
        Self {
            bus: node.bus.clone(),
            run: None,
            count: Arc::default(),
            journal: node.journal.clone(),
            project: node.config.project.clone(),
            replay: node.replay.clone(),
        }
    }

    /// Files every call under `run`. Without one, each call finds its own.
    pub fn under(self, run: Option<RunId>) -> Self {
        Self { run, ..self }
    }

    /// How many calls have been seen.
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Who answers in place of the servers, and for which run.
    pub(super) fn replay(&self) -> Option<(&Replay, &RunId)> {
        self.replay.as_ref().zip(self.run.as_ref())
    }

    pub fn tap(&self, server: &str) -> Tap {
        Tap {
            tools: self.clone(),
            server: server.into(),
            open: Mutex::default(),
            opened: Notify::new(),
            cut: Mutex::default(),
            others: Mutex::default(),
        }
    }
}

impl Tap {
    /// Sees what the client has written, before the server does. If the gate refuses a call in it,
    /// the server must get none of it, and the error is what to answer.
    pub async fn asked(&self, json: &[u8]) -> Result<(), Vec<u8>> {
        for message in messages(json) {
            match message {
                Message::Request(request) if request.method == "tools/call" => {
                    match self.begin(&request.params).await {
                        Ok(call) => {
                            self.open.lock().insert(key(&request.id), call);
                            self.opened.notify_one();
                        }
                        Err(error) if self.is_refusal(&error) => {
                            return Err(self.refuse(json, &error));
                        }
                        Err(error) => {
                            tracing::warn!("a tool call is not recorded: {}", error.message)
                        }
                    }
                }
                Message::Request(request)
                    if self.tools.run.is_some()
                        && !["ping", "subscriptions/listen"].contains(&request.method.as_str()) =>
                {
                    self.others.lock().insert(key(&request.id), request);
                }
                Message::Notification { method, params } if method == "notifications/cancelled" => {
                    let params: Value = params.decode().unwrap_or_default();
                    self.open.lock().remove(&params["requestId"].to_string());
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Waits until the run of an unanswered call is cancelled. Gives the answer for the client, and
    /// the notice for the server. Dropping this future loses nothing.
    pub async fn cancelled(&self) -> (Vec<u8>, Vec<u8>) {
        let gate = self.tools.bus.gate();
        loop {
            let runs: HashSet<_> =
                self.open.lock().values().map(|call| call.run().clone()).collect();
            let waits = runs
                .into_iter()
                .map(|run| async move { (run.clone(), gate.cancelled(&run).await) });
            let mut waits: FuturesUnordered<_> = waits.collect();
            let (run, error) = tokio::select! {
                Some(cancelled) = waits.next() => cancelled,
                () = self.opened.notified() => continue,
            };
            let Some((id, _)) = self.open.lock().extract_if(|_, call| *call.run() == run).next()
            else {
                continue;
            };
            self.cut.lock().insert(id.clone());
            let id = Payload::parse(id).expect("a key is JSON");
            let notice = json!({"requestId": id, "reason": error.message});
            return (failure(&id, &error), rpc::notification("notifications/cancelled", &notice));
        }
    }

    /// Sees what the server has written, before the client does. Says whether the client still
    /// wants it.
    pub async fn answered(&self, json: &[u8]) -> bool {
        if self.is_idle() {
            return true;
        }
        let messages = messages(json);
        if let [Message::Response { id, .. }] = &messages[..]
            && self.cut.lock().remove(&key(id))
        {
            return false;
        }
        for message in messages {
            let Message::Response { id, outcome } = message else { continue };
            let other = self.others.lock().remove(&key(&id));
            if let Some(request) = other {
                self.note(request, outcome).await;
                continue;
            }
            let Some(call) = self.open.lock().remove(&key(&id)) else { continue };
            let result = outcome.map_err(refusal);
            call.end(result.and_then(|result| pillion_mcp::to_bus(&result, false))).await;
        }
        true
    }

    /// Records that no answer will come.
    pub async fn fail(&self, error: &Error) {
        let open = std::mem::take(&mut *self.open.lock());
        for call in open.into_values() {
            call.end(Err(error.clone().with_cause("source", "server"))).await;
        }
    }

    pub fn is_idle(&self) -> bool {
        self.open.lock().is_empty() && self.others.lock().is_empty() && self.cut.lock().is_empty()
    }

    /// Whether the gate has refused a call, which did not merely fail to be recorded.
    fn is_refusal(&self, error: &Error) -> bool {
        is_cancellation(error)
            || (error.retryable && self.tools.bus.gate().intake() != Intake::Open)
    }

    /// The answer to every request in `json`.
    fn refuse(&self, json: &[u8], error: &Error) -> Vec<u8> {
        let answers = messages(json).into_iter().filter_map(|message| {
            let Message::Request(request) = message else { return None };
            self.open.lock().remove(&key(&request.id));
            self.others.lock().remove(&key(&request.id));
            Some(failure(&request.id, error))
        });
        let answers = answers.collect::<Vec<_>>().join(&b',');
        match json.trim_ascii_start().starts_with(b"[") {
            true => [b"[", &answers[..], b"]"].concat(),
            false => answers,
        }
    }

    async fn note(&self, asked: rpc::Request, outcome: Result<Payload, Fault>) {
        #[derive(Serialize)]
        struct Replied<'a> {
            server: &'a str,
            method: &'a str,
            params: Option<&'a Payload>,
            result: Option<&'a Payload>,
            error: Option<&'a Fault>,
        }
        let Tools { journal, project, run, .. } = &self.tools;
        let (server, method) = (&*self.server, asked.method.as_str());
        let params = Some(&asked.params).filter(|params| !params.is_empty());
        let (result, error) = (outcome.as_ref().ok(), outcome.as_ref().err());
        let data =
            serde_json::value::to_raw_value(&Replied { server, method, params, result, error });
        let run = run.as_ref().map(ToString::to_string).unwrap_or_default();
        let source =
            Source { id: "pillion-mcp".into(), integration: "mcp".into(), ..Source::default() };
        let context = Context { project: project.clone(), run, ..Context::default() };
        let event = Event { context, data: data.ok(), ..Event::new(source, MCP_EVENT) };
        if let Err(error) = journal.ingest(vec![event], &Scope::All).await {
            tracing::warn!("the answer of {server} to {method} is not recorded: {error}");
        }
    }

    pub(super) async fn begin(&self, params: &Payload) -> Result<Held, Error> {
        let ToolCall { name, arguments, meta } = params.decode()?;
        let server = &self.server;
        let target = Target::tool(format!("{server}.{name}"))
            .or_else(|_| Target::tool(format!("{}.{}", alias(server), alias(&name))))?;
        let mut request = Request::new(arguments.unwrap_or_else(|| json!({}).into()));
        request.actor = Some(ACTOR.into());
        let trace = meta["traceparent"].as_str().and_then(TraceParent::parse);
        request.envelope.traceparent = trace.map(|trace| trace.to_string().into());
        if let Some(run) = &self.tools.run {
            request = request.run(run.clone());
        }
        self.tools.count.fetch_add(1, Relaxed);
        Held::begin(&self.tools.bus, target, request).await
    }
}

/// What `json` holds of JSON-RPC: one message, a batch as one old revision allows, or nothing.
pub(super) fn messages(json: &[u8]) -> Vec<Message> {
    let read = |json: &[u8]| Message::parse(json.trim_ascii().to_vec()).ok();
    if !json.trim_ascii_start().starts_with(b"[") {
        return read(json).into_iter().collect();
    }
    let batch: Vec<Payload> = serde_json::from_slice(json).unwrap_or_default();
    batch.iter().filter_map(|message| read(message.as_str().as_bytes())).collect()
}

/// An id in one spelling, however each side escapes it.
fn key(id: &Payload) -> String {
    id.decode::<Value>().unwrap_or_default().to_string()
}

fn failure(id: &Payload, error: &Error) -> Vec<u8> {
    rpc::response(id, &Err(Fault::new(Fault::INTERNAL, &error.message)))
}

fn refusal(fault: Fault) -> Error {
    let error = match fault.code {
        Fault::INVALID_PARAMS | Fault::NO_METHOD => Error::invalid(&fault.message),
        _ => Error::unavailable(&fault.message),
    };
    error.with_cause("source", "server").with_cause("rpc", json!(fault))
}
