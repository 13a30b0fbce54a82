//! One trial's way through a recording.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Mode;
use super::difference::{self, brief};
use super::recording::{Callee, Recording};
use crate::{Finding, Observation, Outcome};

/// How many differences a report shows.
const SHOWN: usize = 5;

/// How many of the calls that are due next are searched for the likest.
const NEAR: usize = 16;

pub struct Tape {
    pub recording: Recording,
    /// The places of the calls that have yet to be made.
    due: BTreeSet<usize>,
    /// The places of the MCP replies that have been given.
    given: BTreeSet<usize>,
    /// Why nothing more is answered.
    stopped: Option<(Outcome, String)>,
}

impl Tape {
    pub fn new(recording: Recording, mode: Mode) -> Self {
        let played = |at: &usize| mode == Mode::All || recording.calls[*at].0.model.is_none();
        let due = (0..recording.calls.len()).filter(played).collect();
        Self { recording, due, given: BTreeSet::new(), stopped: None }
    }

    pub fn is_playing(&self) -> bool {
        self.stopped.is_none()
    }

    /// Only the first reason is kept: all that follows comes of it.
    pub fn stop(&mut self, outcome: Outcome, why: String) {
        self.stopped.get_or_insert((outcome, why));
    }

    /// An agent that no longer reaches a server through us asks its model just the same, and the
    /// reply would make it call the real tool.
    pub fn require_servers(&mut self) {
        let heard =
            |name: &String| self.given.iter().any(|at| self.recording.mcp[*at].server == *name);
        if let Some(server) = self.recording.connects_first.iter().find(|name| !heard(name)) {
            let why =
                format!("the agent asked its model before it reached {server} through `mcp-wrap`");
            self.stop(Outcome::Failed, why);
        }
    }

    /// The place of the first due call that is this one. Any may come next, since calls that ran
    /// side by side have no order, and a request that depends on a reply holds that reply.
    pub fn take(&mut self, callee: &Callee, request: Value) -> Option<(Recording, usize)> {
        if !self.is_playing() {
            return None;
        }
        let found = self.due_to(callee).find(|at| self.differences(*at, &request, 1).is_empty());
        match found {
            Some(at) => _ = self.due.remove(&at),
            None => self.stop(Outcome::Failed, self.explain(callee, &request)),
        }
        Some((self.recording.clone(), found?))
    }

    /// A client may connect any number of times, so the last fitting reply is given again.
    pub fn take_mcp(
        &mut self,
        server: &str,
        method: &str,
        params: &Value,
    ) -> Option<Result<Value, Value>> {
        let recording = self.recording.clone();
        let fitting = recording.mcp.iter().enumerate().filter(|(_, reply)| {
            (&*reply.server, &*reply.method) == (server, method)
                && difference::between(&reply.params, params, 1).is_empty()
        });
        let fresh = fitting.clone().find(|(at, _)| !self.given.contains(at));
        let Some((at, reply)) = fresh.or_else(|| fitting.clone().next_back()) else {
            // An older server may never have answered this probe.
            if method == "server/discover" {
                return Some(Err(json!({"code": -32601, "message": "there is no such method"})));
            }
            let params =
                if params.is_null() { String::new() } else { format!(" {}", brief(params)) };
            let why =
                format!("the MCP server {server} got {method}{params}, which was not recorded");
            self.stop(Outcome::Failed, why);
            return None;
        };
        self.given.insert(at);
        Some(reply.error.clone().map_or_else(|| Ok(reply.result.clone()), Err))
    }

    /// Adds the verdict to what was `seen`.
    pub fn conclude(self, seen: &mut Observation) {
        let (outcome, detail) = match (&self.stopped, self.due.first()) {
            (Some((outcome, why)), _) => {
                // Whatever the agent said after that, it said of our refusal.
                seen.answer = Err(match outcome {
                    Outcome::Failed => "the replay was stopped there".into(),
                    _ => why.clone(),
                });
                (*outcome, why.clone())
            }
            (None, Some(&first)) => {
                let more = match self.due.len() - 1 {
                    0 => String::new(),
                    more => format!(", nor {more} more"),
                };
                (Outcome::Failed, format!("the agent never made {}{more}", self.name(first)))
            }
            (None, None) => (Outcome::Passed, String::new()),
        };
        seen.findings.push(Finding::new("replay", outcome, &detail));
    }

    fn due_to(&self, callee: &Callee) -> impl Iterator<Item = usize> {
        self.due.iter().copied().filter(move |at| self.recording.calls[*at].1 == *callee)
    }

    fn differences(&self, at: usize, request: &Value, most: usize) -> Vec<String> {
        difference::between(&self.recording.calls[at].2.whole(), request, most)
    }

    fn explain(&self, callee: &Callee, request: &Value) -> String {
        let near = self.due_to(callee).take(NEAR);
        let near = near.map(|at| (at, self.differences(at, request, SHOWN + 1)));
        let is_model = matches!(callee, Callee::Model(_));
        // An agent that leaves out a tool call shows it in its next request, but that is the effect.
        let skipped = |at: usize| {
            let first = *self.due.first()?;
            (is_model && first < at).then(|| format!("\n{} had not been made", self.name(first)))
        };
        if let Some((at, mut found)) = near.min_by_key(|(_, found)| found.len()) {
            if let Some(last) = found.get_mut(SHOWN) {
                *last = "and more".into();
            }
            let (number, skipped) = (self.recording.calls[at].0.call, skipped(at));
            let (found, skipped) = (found.join("\n"), skipped.unwrap_or_default());
            return format!(
                "call {number}, to {callee}, differs from the recording\n{found}{skipped}"
            );
        }
        let with = if is_model { String::new() } else { format!(" with {}", brief(request)) };
        match self.due.first() {
            Some(&next) => {
                format!(
                    "the agent called {callee}{with}\nnext in the recording is {}",
                    self.name(next)
                )
            }
            None => format!("the agent called {callee}{with} after the recording's last call"),
        }
    }

    fn name(&self, at: usize) -> String {
        match &self.recording.calls[at] {
            (recorded, callee @ Callee::Model(_), _) => {
                format!("call {}, to {callee}", recorded.call)
            }
            (recorded, callee, request) => {
                format!("call {}, to {callee} with {}", recorded.call, brief(&request.whole()))
            }
        }
    }
}
