use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use pillion_wire::{Code, Error, RunId};
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

/// How many calls a paused gate holds.
const MAX_HELD: usize = 16_384;

/// The one place where calls enter a bus, so that moving it acts on every door at once.
#[derive(Clone, Default)]
pub struct Gate(Arc<Shared>);

/// What the gate does with a new call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intake {
    /// Admits it.
    Open,
    /// Holds it until the gate is resumed.
    Paused,
    /// Refuses it, unless it belongs to a run that is already open here.
    Draining,
}

/// Keeps a run open on this node until it is dropped.
pub struct Ticket {
    gate: Gate,
    run: RunId,
    trace: Option<u128>,
}

struct Shared {
    state: Mutex<State>,
    changed: Notify,
    /// One for each call that a pause may hold.
    places: Semaphore,
}

impl Default for Shared {
    fn default() -> Self {
        Self { state: Mutex::default(), changed: Notify::new(), places: Semaphore::new(MAX_HELD) }
    }
}

#[derive(Default)]
struct State {
    paused: bool,
    draining: bool,
    closed: bool,
    /// The tickets of each open run.
    runs: HashMap<RunId, usize>,
    /// The open runs that carry each trace, where the run is not named after it.
    traces: HashMap<u128, HashMap<RunId, usize>>,
}

impl Gate {
    /// What happens to a new call now.
    pub fn intake(&self) -> Intake {
        match *self.0.state.lock() {
            State { draining: true, .. } => Intake::Draining,
            State { paused: true, .. } => Intake::Paused,
            _ => Intake::Open,
        }
    }

    /// Holds new calls, nested ones too. Calls under way go on.
    pub fn pause(&self) {
        self.change(|state| state.paused = true);
    }

    /// Lets held calls go on.
    pub fn resume(&self) {
        self.change(|state| state.paused = false);
    }

    /// Refuses new runs from now on, and lets open ones finish even if they were paused.
    pub fn drain(&self) {
        self.change(|state| state.draining = true);
    }

    /// Resolves once the gate is draining.
    pub async fn draining(&self) {
        self.until(|state| state.draining).await;
    }

    /// Resolves once the gate is draining and no run is open.
    pub async fn drained(&self) {
        self.until(|state| state.draining && state.runs.is_empty()).await;
    }

    /// How many runs are open.
    pub fn open_runs(&self) -> usize {
        self.0.state.lock().runs.len()
    }

    /// Keeps `run` open between its calls, so that a drain still serves it and waits for it.
    pub fn hold(&self, run: RunId) -> Ticket {
        self.ticket(&mut self.0.state.lock(), run, None)
    }

    /// Admits a call of `run`, which `trace` then leads to, or gives `None` while paused. Work that
    /// was `accepted` can go nowhere else, so a drain does not refuse it.
    pub(crate) fn enter(
        &self,
        run: &RunId,
        trace: Option<u128>,
        accepted: bool,
    ) -> Result<Option<Ticket>, Error> {
        let mut state = self.0.state.lock();
        if state.closed || (state.draining && !accepted && !state.runs.contains_key(run)) {
            let refusal = Error::unavailable("this node is draining and takes no new runs");
            return Err(refusal.retryable(true));
        }
        Ok(state.lets_in().then(|| self.ticket(&mut state, run.clone(), trace)))
    }

    /// Holds a call while the gate is paused. The wait is taken off the caller's own `timeout`.
    pub(crate) async fn wait_out_pause(&self, timeout: &mut Option<Duration>) -> Result<(), Error> {
        let Ok(_place) = self.0.places.try_acquire() else {
            let message = format!("this node is paused, and already holds {MAX_HELD} calls");
            return Err(Error::new(Code::BackpressureDrop, message));
        };
        let began = Instant::now();
        tokio::time::timeout(timeout.unwrap_or(Duration::MAX), self.until(State::lets_in))
            .await
            .map_err(|_| Error::timeout("this node was paused until the call's deadline"))?;
        *timeout = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
        Ok(())
    }

    /// The run that a trace leads to: the one open run that carries it, else the one named after it.
    pub(crate) fn run_of(&self, trace: u128) -> RunId {
        let state = self.0.state.lock();
        let only = state.traces.get(&trace).filter(|runs| runs.len() == 1);
        only.and_then(|runs| runs.keys().next().cloned())
            .unwrap_or_else(|| RunId::from_trace(trace))
    }

    /// Ends the calls that outlasted a drain.
    pub(crate) fn close(&self) {
        self.change(|state| state.closed = true);
    }

    pub(crate) async fn closed(&self) {
        self.until(|state| state.closed).await;
    }

    fn ticket(&self, state: &mut State, run: RunId, trace: Option<u128>) -> Ticket {
        *state.runs.entry(run.clone()).or_default() += 1;
        if let Some(trace) = trace {
            *state.traces.entry(trace).or_default().entry(run.clone()).or_default() += 1;
        }
        Ticket { gate: self.clone(), run, trace }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.0.state.lock());
        self.0.changed.notify_waiters();
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if holds(&self.0.state.lock()) {
                return;
            }
            changed.await;
        }
    }
}

impl State {
    fn lets_in(&self) -> bool {
        self.draining || !self.paused
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.gate.0.state.lock();
        release(&mut state.runs, &self.run);
        if let Some(Entry::Occupied(mut runs)) = self.trace.map(|trace| state.traces.entry(trace)) {
            release(runs.get_mut(), &self.run);
            if runs.get().is_empty() {
                runs.remove();
            }
        }
        if state.draining && state.runs.is_empty() {
            self.gate.0.changed.notify_waiters();
        }
    }
}

fn release(tickets: &mut HashMap<RunId, usize>, run: &RunId) {
    if let Some((run, count @ 2..)) = tickets.remove_entry(run) {
        tickets.insert(run, count - 1);
    }
}
