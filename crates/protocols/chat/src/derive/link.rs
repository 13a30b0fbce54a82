//! Finds the run of a model call that names none, and of the tool calls that it leads to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use pillion_bus::{
    BoxFuture, Bus, CallInfo, Gate, Kind, Link, Observer, Outcome, Request, Ticket, Watch,
};
use pillion_journal::derive::Thread;
use pillion_wire::{Envelope, RunId, Uuid};
use tokio::time::Instant;

use super::history::History;
use super::named::{Named, Waiting};
use super::open::{Ask, Continuation, Open, Outline, Table, hash, marks, result_hash};
use super::traces::{Answer, Trace, Traces, tools};
use crate::body::RequestBody;
use crate::call::Api;
use crate::door::Hook;
use crate::reply::Transcript;

/// The open conversations of a node. Give it to the bus as an observer, and to a [`Linker`].
#[derive(Default)]
pub struct Conversations(Arc<Shared>);

/// The [`Hook`] that joins a model call to the run whose conversation it continues.
///
/// A call that matches no open run, or several that differ, starts a new one.
#[derive(Clone)]
pub struct Linker {
    shared: Arc<Shared>,
    gate: Gate,
    splits_traces: bool,
}

#[derive(Default)]
struct Shared {
    table: Mutex<Table>,
    traces: Mutex<Traces>,
    named: Arc<Waiting>,
    /// Whether any conversation has ever been open. Until then, no call takes a lock.
    used: AtomicBool,
}

impl Linker {
    /// A linker for the calls of `bus`, which `conversations` observes. It leaves alone a call that
    /// has a `traceparent`.
    pub fn new(bus: &Bus, conversations: &Conversations) -> Arc<Self> {
        let shared = Arc::downgrade(&conversations.0);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                let Some(shared) = shared.upgrade() else { return };
                shared.table.lock().sweep(Instant::now());
                shared.traces.lock().sweep(Instant::now());
                shared.named.sweep(Instant::now());
            }
        });
        let (shared, gate) = (conversations.0.clone(), bus.gate().clone());
        Arc::new(Self { shared, gate, splits_traces: false })
    }

    /// A hook that also makes one run of each task in a trace, and ends it at its final answer.
    pub fn service(&self) -> Arc<Self> {
        Arc::new(Self { splits_traces: true, ..self.clone() })
    }

    /// Stops the conversations that are open now from holding up a shutdown.
    pub fn release(&self) {
        self.shared.table.lock().release();
        self.shared.named.release();
    }

    /// The runs that wait for tool results.
    pub fn open_runs(&self) -> Vec<RunId> {
        self.shared.table.lock().runs()
    }

    fn link(&self, request: &mut Request) {
        let envelope = &request.envelope;
        let trace = envelope.trace().map(|parent| parent.trace_id);
        let Some(api) = Api::of(envelope) else { return };
        if request.run.is_some() || (trace.is_some() && !self.splits_traces) {
            let (waiting, gate) = (self.shared.named.clone(), self.gate.clone());
            request.extensions.insert(Named { waiting, gate, api });
            return;
        }
        let actor = hash(request.actor.as_deref());
        let mut flight = Flight {
            linker: self.clone(),
            api,
            trace,
            caller: (actor, hash((actor, &envelope.session_id, &envelope.conversation_id))),
            thread: Thread::Task,
            outline: None,
            earlier: None,
            _ticket: None,
        };
        if trace.is_some() || !self.shared.table.lock().is_empty() {
            let body = RequestBody::of(&envelope.payload, &request.extensions).unwrap_or_default();
            request.run = flight.place(&History::read(Some(api), &body));
        }
        request.extensions.insert(flight.thread);
        request.extensions.insert(Boarding(Arc::new(Mutex::new(Some(flight)))));
    }
}

impl Hook for Linker {
    fn prepare<'a>(&'a self, _: &'a str, request: &'a mut Request) -> BoxFuture<'a, ()> {
        self.link(request);
        Box::pin(std::future::ready(()))
    }
}

impl Observer for Conversations {
    fn place(&self, call: &mut CallInfo) {
        if call.kind == Kind::Model || !self.0.used.load(Ordering::Relaxed) {
            return;
        }
        if let Some(parent) = call.request.trace() {
            if let Some(trace) = self.0.traces.lock().get(parent.trace_id) {
                call.run = trace.run.clone();
            }
        } else if let made = (&**call.target.text(), &call.request.payload)
            && let Some((run, ask)) = self.0.table.lock().claim(hash(call.actor.as_deref()), made)
        {
            (call.run, call.link) = (run, Link::Inferred);
            call.extensions.insert(Claim(self.0.clone(), ask));
        }
    }

    fn begin(&self, call: &Arc<CallInfo>) -> Option<Box<dyn Watch>> {
        if let Some(claim) = call.extensions.get::<Claim>() {
            return Some(Box::new(claim.clone()));
        }
        if let Some(named) = call.extensions.get::<Named>() {
            return Some(named.watch(call));
        }
        let flight = call.extensions.get::<Boarding>()?.0.lock().take()?;
        Some(Box::new(Flying { flight, call: call.clone(), reply: Transcript::default() }))
    }
}

/// A call on the bus that carries out an ask.
#[derive(Clone)]
struct Claim(Arc<Shared>, (u64, usize));

impl Watch for Claim {
    fn end(self: Box<Self>, _: Outcome, last: &Envelope) {
        let result = result_hash(&last.payload);
        self.0.table.lock().answer(self.1, result);
    }
}

/// Takes a [`Flight`] from the hook to the observer.
#[derive(Clone)]
struct Boarding(Arc<Mutex<Option<Flight>>>);

/// A model call under way. Unless it gets a good reply, the conversation that it continues is open
/// again once this is dropped.
struct Flight {
    linker: Linker,
    api: Api,
    trace: Option<u128>,
    /// As in [`Outline`].
    caller: (u64, u64),
    thread: Thread,
    outline: Option<Outline>,
    earlier: Option<Open>,
    /// Gets the call through a gate that is draining.
    _ticket: Option<Ticket>,
}

impl Flight {
    /// The run to join, if there is one.
    fn place(&mut self, history: &History<'_>) -> Option<(RunId, Link)> {
        let Shared { table, traces, used, .. } = &*self.linker.shared;
        let round = history.round(history.entries.len());
        let traced = self.trace.and_then(|trace| traces.lock().get(trace).cloned());
        let mut joined = None;
        if !round.results.is_empty() {
            let marks = marks(history);
            let outline = self.outline(history, &marks);
            let request = Continuation::new(outline, &marks, &round);
            self.earlier = table.lock().take(&request, traced.as_ref().map(|trace| &trace.run));
            self.outline = Some(outline);
            joined = self.earlier.as_ref().map(|open| (open.run.clone(), open.thread));
        } else if let Some(trace) = traced.as_ref().filter(|trace| table.lock().has_run(&trace.run))
        {
            joined = Some((trace.run.clone(), Thread::Aside));
        } else if let Some(prompt) = history.task().filter(|_| traced.is_none()) {
            joined = table.lock().delegator(self.caller.0, &prompt).map(|run| (run, Thread::Aside));
        }
        if let Some((run, thread)) = &joined {
            (self.thread, self._ticket) = (*thread, Some(self.linker.gate.hold(run.clone())));
        }
        let joined = joined.map(|(run, _)| run);
        let Some(id) = self.trace else { return joined.map(|run| (run, Link::Inferred)) };
        let (run, link) = match (traced, joined) {
            (Some(trace), None) if trace.is_over(history, &round.text) => {
                (RunId::from_trace(Uuid::now_v7().as_u128()), Link::Trace)
            }
            (Some(trace), _) => return Some((trace.run, Link::Trace)),
            // Where only the HTTP client is traced, each call has a trace of its own.
            (None, Some(run)) => (run, Link::Inferred),
            (None, None) => (RunId::from_trace(id), Link::Trace),
        };
        used.store(true, Ordering::Relaxed);
        traces.lock().insert(id, Trace { run: run.clone(), answer: None });
        Some((run, link))
    }

    fn outline(&self, history: &History<'_>, marks: &[(u64, u64)]) -> Outline {
        let ((actor, caller), (last, whole)) =
            (self.caller, marks.last().copied().unwrap_or_default());
        Outline {
            actor,
            caller,
            length: marks.len(),
            whole,
            last,
            task: history.opening().map(hash),
        }
    }

    fn wait(&self, open: Open) {
        let ticket = Some(self.linker.gate.hold(open.run.clone()));
        self.linker.shared.used.store(true, Ordering::Relaxed);
        self.linker.shared.table.lock().insert(Open { ticket, since: Instant::now(), ..open });
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        if let Some(open) = self.earlier.take() {
            self.wait(Open { tried: self.outline.map(|outline| outline.whole), ..open });
        }
    }
}

struct Flying {
    flight: Flight,
    call: Arc<CallInfo>,
    reply: Transcript,
}

impl Watch for Flying {
    fn frame(&mut self, frame: &Envelope) {
        self.reply.push(frame);
    }

    /// The caller's next request may follow at once, so this cannot be left to the recorder.
    fn end(self: Box<Self>, _: Outcome, last: &Envelope) {
        let Self { mut flight, call, mut reply } = *self;
        reply.push(last);
        if flight.earlier.is_none() && flight.trace.is_none() && !reply.may_ask() {
            return;
        }
        let said = reply.completion(flight.api);
        if said.failure.is_some() {
            return;
        }
        let earlier = flight.earlier.take();
        let body = RequestBody::of(&call.request.payload, &call.extensions).unwrap_or_default();
        let history = History::read(Some(flight.api), &body);
        let text = hash(said.text.trim());
        if said.tool_calls.is_empty() {
            if let Some(trace) = flight.trace.filter(|_| flight.thread == Thread::Task) {
                let answer = Answer { text, tools: tools(&history) };
                flight.linker.shared.traces.lock().finish(trace, answer);
            }
            return;
        }
        let outline = flight.outline.unwrap_or_else(|| flight.outline(&history, &marks(&history)));
        let calls: Vec<_> =
            said.tool_calls.iter().map(|c| (&c.id, &c.name, &c.arguments)).collect();
        flight.wait(Open {
            run: call.run.clone(),
            thread: flight.thread,
            lineage: hash((earlier.map(|open| open.story()), outline.whole, text, calls)),
            outline,
            reply_id: hash(said.body["id"].as_str().unwrap_or_default()),
            text,
            asks: said.tool_calls.into_iter().map(Ask::new).collect(),
            tried: None,
            since: Instant::now(),
            ticket: None,
        });
    }
}
