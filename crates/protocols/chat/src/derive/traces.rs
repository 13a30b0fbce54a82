//! Splits a trace into tasks.

use std::collections::HashMap;

use pillion_wire::RunId;
use tokio::time::Instant;

use super::history::History;
use super::open::{REMEMBERED, hash};

/// How many traces each of two generations holds.
const MAX_TRACES: usize = 1 << 15;

/// The task that each trace is at.
pub struct Traces {
    recent: HashMap<u128, Trace>,
    older: HashMap<u128, Trace>,
    turned: Instant,
}

#[derive(Clone)]
pub struct Trace {
    pub run: RunId,
    pub answer: Option<Answer>,
}

#[derive(Clone, Copy)]
pub struct Answer {
    pub text: u64,
    /// The tools that the model had.
    pub tools: Option<u64>,
}

impl Trace {
    /// Whether a request, whose last reply was `replied`, is a next turn and not a further step:
    /// it goes on from the answer, or asks the same agent anew.
    pub fn is_over(&self, history: &History<'_>, replied: &str) -> bool {
        self.answer.is_some_and(|answer| {
            (!replied.is_empty() && answer.text == hash(replied.trim()))
                || history.get("previous_response_id").is_some()
                || (answer.tools.is_some() && answer.tools == tools(history))
        })
    }
}

pub fn tools(history: &History<'_>) -> Option<u64> {
    history.get("tools").filter(|_| history.offers_tools()).map(hash)
}

impl Default for Traces {
    fn default() -> Self {
        Self { recent: HashMap::new(), older: HashMap::new(), turned: Instant::now() }
    }
}

impl Traces {
    pub fn get(&mut self, id: u128) -> Option<&mut Trace> {
        if let Some(trace) = self.older.remove(&id) {
            self.insert(id, trace);
        }
        self.recent.get_mut(&id)
    }

    pub fn insert(&mut self, id: u128, trace: Trace) {
        if self.recent.len() >= MAX_TRACES {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(id, trace);
    }

    /// A side call, which has no tools, does not replace the answer of a call that had.
    pub fn finish(&mut self, id: u128, answer: Answer) {
        if let Some(trace) = self.get(id)
            && (answer.tools.is_some() || trace.answer.is_none_or(|known| known.tools.is_none()))
        {
            trace.answer = Some(answer);
        }
    }

    pub fn sweep(&mut self, now: Instant) {
        if self.turned + REMEMBERED <= now {
            (self.older, self.turned) = (std::mem::take(&mut self.recent), now);
        }
    }
}
