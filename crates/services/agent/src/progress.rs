//! Noticing a task that goes nowhere.

use std::hash::{DefaultHasher, Hash, Hasher};

use pillion_chat::assemble::ToolCall;
use pillion_chat::client::Message;

use crate::Outcome;

/// What the latest steps have had in common.
#[derive(Default)]
pub struct Progress {
    /// A hash of the last step's calls and results.
    last: u64,
    repeats: u32,
    failures: u32,
}

impl Progress {
    /// Takes one step's calls and their results, and ends the task after `limit` futile steps.
    pub fn step(&mut self, calls: &[ToolCall], results: &[Message], limit: u32) -> Option<Outcome> {
        let (mut hasher, mut all_failed) = (DefaultHasher::new(), true);
        for (call, result) in calls.iter().zip(results) {
            if let Message::ToolResult { content, is_error, .. } = result {
                (&call.name, &call.arguments, content).hash(&mut hasher);
                all_failed &= is_error;
            }
        }
        let is_repeat = std::mem::replace(&mut self.last, hasher.finish()) == self.last;
        self.repeats = if is_repeat { self.repeats + 1 } else { 1 };
        self.failures = if all_failed { self.failures + 1 } else { 0 };
        if self.repeats >= limit.max(2) {
            return Some(Outcome::LoopDetected);
        }
        (self.failures >= limit).then_some(Outcome::Stalled)
    }
}
