//! Keeps a run that its caller names open at the gate while its agent runs tools out of sight, so
//! that the operator verbs reach it between two model calls.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pillion_bus::{CallInfo, Gate, Outcome, Ticket, Watch};
use pillion_wire::{Envelope, RunId};
use tokio::time::Instant;

use super::open::{HELD, OPEN};
use crate::call::Api;
use crate::reply::Transcript;

/// The most runs that are kept open.
const MAX_RUNS: usize = 1 << 15;

/// The named runs whose last model reply asked for tools.
#[derive(Default)]
pub struct Waiting(Mutex<HashMap<RunId, (Ticket, Instant)>>);

impl Waiting {
    pub fn sweep(&self, now: Instant) {
        self.0.lock().retain(|_, (ticket, since)| {
            if *since + HELD <= now {
                ticket.doze();
            }
            now < *since + OPEN
        });
    }

    pub fn release(&self) {
        self.0.lock().clear();
    }
}

/// Travels with a model call of a named run.
#[derive(Clone)]
pub struct Named {
    pub waiting: Arc<Waiting>,
    pub gate: Gate,
    pub api: Api,
}

impl Named {
    pub fn watch(&self, call: &CallInfo) -> Box<dyn Watch> {
        Box::new(Turn { named: self.clone(), run: call.run.clone(), reply: Transcript::default() })
    }
}

struct Turn {
    named: Named,
    run: RunId,
    reply: Transcript,
}

impl Watch for Turn {
    fn frame(&mut self, frame: &Envelope) {
        self.reply.push(frame);
    }

    fn end(self: Box<Self>, _: Outcome, last: &Envelope) {
        let Self { named: Named { waiting, gate, api }, run, mut reply } = *self;
        reply.push(last);
        if !reply.may_ask() && !waiting.0.lock().contains_key(&run) {
            return;
        }
        let said = reply.completion(api);
        if said.failure.is_some() {
            return;
        }
        let mut waiting = waiting.0.lock();
        waiting.remove(&run);
        if !said.tool_calls.is_empty() && waiting.len() < MAX_RUNS {
            waiting.insert(run.clone(), (gate.hold(run), Instant::now()));
        }
    }
}
