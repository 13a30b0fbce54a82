//! What the gate knows. Nothing here waits or locks.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;
use pillion_wire::{Error, Name, RunId, Text, Timestamp};
use serde::Serialize;
use tokio::time::Instant;

use crate::CallInfo;

/// How many cancelled runs are remembered. The oldest one that is no longer open is forgotten first.
const MAX_CANCELLED: usize = 65_536;

/// How many characters of the reason for a cancellation are kept.
const MAX_REASON: usize = 256;

/// Where a gate stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GateStatus {
    /// Whether it holds calls. A drain ends a pause.
    pub paused: bool,
    /// Whether it refuses new runs.
    pub draining: bool,
    /// Whether it works on, and says that it is not ready.
    pub lame_duck: bool,
    /// When [`Self::ready`] last changed.
    pub since: Timestamp,
    /// When the drain began.
    pub drain_started: Option<Timestamp>,
    /// The time until the drain's deadline, if it has one.
    pub drain_left: Option<Duration>,
}

impl GateStatus {
    /// Whether a load balancer should send new work.
    pub fn ready(&self) -> bool {
        !self.draining && !self.lame_duck
    }
}

/// A run that is open on this node.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LiveRun {
    /// Its id.
    pub id: RunId,
    /// What its first call here called.
    pub target: Option<Name>,
    /// When its first call here began.
    pub started: Option<Timestamp>,
    /// When its latest call began.
    pub last_call: Option<Timestamp>,
    /// How many calls have stood above its deepest one.
    pub depth: u8,
    /// Its calls under way.
    pub calls: usize,
    /// Its calls that a pause holds.
    pub held: usize,
    /// Whether it has been cancelled, and its calls have yet to end.
    pub cancelled: bool,
}

#[derive(Default)]
pub(super) struct State {
    pub paused: bool,
    pub draining: bool,
    pub lame_duck: bool,
    pub closed: bool,
    pub waits_for_dozing: bool,
    /// How often [`Self::position`] has changed.
    pub moves: u64,
    pub since: Since,
    pub deadline: Option<Instant>,
    drain_started: Option<Timestamp>,
    runs: HashMap<RunId, Run>,
    /// The runs of the calls that a pause holds. They are not open by that alone.
    held: HashMap<RunId, Run>,
    /// The open runs that carry each trace, where the run is not named after it.
    traces: HashMap<u128, HashMap<RunId, usize>>,
    /// The reason for each cancellation.
    cancelled: HashMap<RunId, Text>,
    cancel_order: VecDeque<RunId>,
}

pub(super) struct Since(pub Timestamp);

impl Default for Since {
    fn default() -> Self {
        Self(Timestamp::now())
    }
}

/// What a ticket stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claim {
    Call,
    Held,
    Dozing,
}

#[derive(Default)]
struct Run {
    tickets: usize,
    dozing: usize,
    calls: usize,
    depth: u8,
    first: Option<(Name, Timestamp)>,
    last_call: Option<Timestamp>,
}

impl State {
    pub fn position(&self) -> [bool; 3] {
        [!self.lets_in(), self.draining, self.lame_duck]
    }

    pub fn status(&self) -> GateStatus {
        let [paused, draining, lame_duck] = self.position();
        let drain_left = self.deadline.map(|at| at.saturating_duration_since(Instant::now()));
        let (since, drain_started) = (self.since.0, self.drain_started);
        GateStatus { paused, draining, lame_duck, since, drain_started, drain_left }
    }

    pub fn lets_in(&self) -> bool {
        self.draining || !self.paused
    }

    pub fn drain(&mut self) {
        self.draining = true;
        self.drain_started.get_or_insert_with(Timestamp::now);
    }

    pub fn is_drained(&self) -> bool {
        let dozes = |run: &Run| run.dozing == run.tickets && !self.waits_for_dozing;
        self.draining && self.live().all(|(_, run)| dozes(run))
    }

    pub fn is_settled(&self) -> bool {
        self.live().all(|(id, _)| !self.cancelled.contains_key(id))
    }

    pub fn has(&self, run: &RunId) -> bool {
        self.is_open(run) || self.held.contains_key(run)
    }

    pub fn is_open(&self, run: &RunId) -> bool {
        self.runs.contains_key(run)
    }

    pub fn open_runs(&self) -> usize {
        if self.cancelled.is_empty() { self.runs.len() } else { self.live().count() }
    }

    pub fn runs(&self) -> Vec<LiveRun> {
        let waiting = self.held.iter().filter(|(id, _)| !self.is_open(id));
        let waiting = waiting.filter(|(id, _)| !self.cancelled.contains_key(*id));
        let describe = |(id, run): (&RunId, &Run)| {
            let held = self.held.get(id);
            let first = run.first.as_ref().or_else(|| held?.first.as_ref());
            LiveRun {
                id: id.clone(),
                target: first.map(|(target, _)| target.clone()),
                started: first.map(|(_, started)| *started),
                last_call: run.last_call,
                depth: run.depth,
                calls: self.runs.get(id).map_or(0, |open| open.calls),
                held: held.map_or(0, |held| held.calls),
                cancelled: self.cancelled.contains_key(id),
            }
        };
        self.live().chain(waiting).map(describe).collect()
    }

    pub fn run_of(&self, trace: u128) -> Option<RunId> {
        self.traces.get(&trace).filter(|runs| runs.len() == 1)?.keys().next().cloned()
    }

    /// Counts one more ticket of `run`.
    pub fn open(&mut self, run: &RunId, trace: Option<u128>, call: Option<&CallInfo>) {
        self.runs.entry(run.clone()).or_default().add(call);
        if let Some(trace) = trace {
            *self.traces.entry(trace).or_default().entry(run.clone()).or_default() += 1;
        }
    }

    /// Counts one ticket fewer, and says whether `run` is a cancelled one that has no call left.
    pub fn release(&mut self, run: &RunId, trace: Option<u128>, claim: Claim) -> bool {
        Run::release(&mut self.runs, run, claim);
        if let Some(Entry::Occupied(mut runs)) = trace.map(|trace| self.traces.entry(trace)) {
            if let Some((run, count @ 2..)) = runs.get_mut().remove_entry(run) {
                runs.get_mut().insert(run, count - 1);
            }
            if runs.get().is_empty() {
                runs.remove();
            }
        }
        self.cancelled.contains_key(run) && self.runs.get(run).is_none_or(|run| run.calls == 0)
    }

    pub fn doze(&mut self, run: &RunId) {
        if let Some(run) = self.runs.get_mut(run) {
            run.dozing += 1;
        }
    }

    pub fn detain(&mut self, call: &CallInfo) {
        self.held.entry(call.run.clone()).or_default().add(Some(call));
    }

    pub fn discharge(&mut self, run: &RunId) {
        Run::release(&mut self.held, run, Claim::Call);
    }

    pub fn cancel(&mut self, run: &RunId, reason: &str) -> Option<usize> {
        let Entry::Vacant(place) = self.cancelled.entry(run.clone()) else { return None };
        place.insert(reason.trim().chars().take(MAX_REASON).collect::<String>().into());
        if self.cancel_order.len() >= MAX_CANCELLED
            && let Some(oldest) = self.cancel_order.iter().position(|run| !self.is_open(run))
            && let Some(forgotten) = self.cancel_order.remove(oldest)
        {
            self.cancelled.remove(&forgotten);
        }
        self.cancel_order.push_back(run.clone());
        let found = [&self.runs, &self.held].into_iter().filter_map(|runs| runs.get(run));
        found.map(|run| run.calls).reduce(|open, held| open + held)
    }

    /// The error that the calls of `run` end in, if it has been cancelled.
    pub fn cancellation(&self, run: &RunId) -> Option<Error> {
        let message = match &**self.cancelled.get(run)? {
            "" => "the run was cancelled".to_owned(),
            reason => format!("the run was cancelled: {reason}"),
        };
        Some(Error::unavailable(message).with_cause("outcome", "cancelled"))
    }

    /// A cancelled run is over with its last call, whoever still holds a ticket for it.
    fn live(&self) -> impl Iterator<Item = (&RunId, &Run)> {
        self.runs.iter().filter(|(id, run)| run.calls > 0 || !self.cancelled.contains_key(*id))
    }
}

impl Run {
    fn add(&mut self, call: Option<&CallInfo>) {
        self.tickets += 1;
        let Some(call) = call else { return };
        self.calls += 1;
        self.depth = self.depth.max(call.depth);
        self.last_call = Some(call.started);
        self.first.get_or_insert_with(|| (call.target.clone(), call.started));
    }

    fn release(runs: &mut HashMap<RunId, Self>, id: &RunId, claim: Claim) {
        if let Some((id, run @ Self { tickets: 2.., .. })) = runs.remove_entry(id) {
            let calls = run.calls - usize::from(claim == Claim::Call);
            let dozing = run.dozing - usize::from(claim == Claim::Dozing);
            runs.insert(id, Self { tickets: run.tickets - 1, calls, dozing, ..run });
        }
    }
}
