mod reach;
mod state;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use pillion_wire::{Code, Error, RunId, Timestamp};
use state::{Claim, State};
pub use state::{GateStatus, LiveRun};
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use crate::CallInfo;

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
    claim: Claim,
    /// [`Shared::cancels`] when the run was last known not to be cancelled.
    cancels: u64,
}

struct Shared {
    state: Mutex<State>,
    changed: Notify,
    /// One for each call that a pause may hold.
    places: Semaphore,
    /// Rises with every cancellation, so that a call during which it stood still need not look.
    cancels: AtomicU64,
}

impl Default for Shared {
    fn default() -> Self {
        let (state, changed, cancels) = Default::default();
        Self { state, changed, cancels, places: Semaphore::new(MAX_HELD) }
    }
}

/// Whether `error` says that the call's run was cancelled.
pub fn is_cancellation(error: &Error) -> bool {
    error.cause.as_ref().and_then(|cause| cause.get("outcome")).is_some_and(|is| is == "cancelled")
}

impl Gate {
    /// What happens to a new call now.
    #[doc(hidden)]
    pub fn intake(&self) -> Intake {
        match *self.0.state.lock() {
            State { draining: true, .. } => Intake::Draining,
            State { paused: true, .. } => Intake::Paused,
            _ => Intake::Open,
        }
    }

    /// Where the gate stands.
    pub fn status(&self) -> GateStatus {
        self.0.state.lock().status()
    }

    /// Yields whenever the gate has been paused, resumed, drained or made a lame duck, or the
    /// reverse, since it was last asked.
    pub fn changes(&self) -> impl Stream<Item = GateStatus> + Send + use<> {
        let seen = self.0.state.lock().moves;
        stream::unfold((self.clone(), seen), |(gate, seen)| async move {
            let moved =
                |state: &State| (state.moves != seen).then(|| (state.status(), state.moves));
            let (status, seen) = gate.find(moved).await;
            Some((status, (gate, seen)))
        })
    }

    /// Holds new calls, nested ones too. Calls under way go on.
    pub fn pause(&self) {
        self.shift(|state| state.paused = true);
    }

    /// Lets held calls go on.
    pub fn resume(&self) {
        self.shift(|state| state.paused = false);
    }

    /// Resolves once no pause holds calls.
    #[doc(hidden)]
    pub async fn unpaused(&self) {
        self.until(State::lets_in).await;
    }

    /// Makes the node report that it is not ready, while it goes on working, or undoes that. A
    /// drain cannot be undone, and the answer is then `false`.
    pub fn set_lame_duck(&self, lame_duck: bool) -> bool {
        self.shift(|state| {
            let allowed = lame_duck || !state.draining;
            if allowed {
                state.lame_duck = lame_duck;
            }
            allowed
        })
    }

    /// Refuses new runs from now on, and lets open ones finish even if they were paused.
    pub fn drain(&self) {
        self.shift(State::drain);
    }

    /// Drains, and gives open runs `grace` to finish, those that [doze](Ticket::doze) too. The first
    /// deadline that is set stands.
    pub fn drain_within(&self, grace: Duration) {
        self.shift(|state| {
            state.waits_for_dozing |= !state.draining;
            state.drain();
            state.deadline = state.deadline.or(Instant::now().checked_add(grace));
        });
    }

    /// Resolves once the gate is draining.
    pub async fn draining(&self) {
        self.until(|state| state.draining).await;
    }

    /// Resolves once the gate is draining and no run is open.
    pub async fn drained(&self) {
        self.until(State::is_drained).await;
    }

    /// Resolves once the deadline of a drain has passed.
    #[doc(hidden)]
    pub async fn overdue(&self) {
        tokio::time::sleep_until(self.find(|state| state.deadline).await).await;
    }

    /// Ends the calls of `run` and refuses its later ones. Gives the number of calls that it ended,
    /// or `None` if the run is not open here or was cancelled before.
    pub fn cancel(&self, run: &RunId, reason: &str) -> Option<usize> {
        self.change(|state| {
            self.0.cancels.fetch_add(1, Ordering::Relaxed);
            state.cancel(run, reason)
        })
    }

    /// Cancels every open run, and gives their number. Runs that begin later are not affected.
    pub fn cancel_all(&self, reason: &str) -> usize {
        self.change(|state| {
            self.0.cancels.fetch_add(1, Ordering::Relaxed);
            state.runs().iter().filter_map(|run| state.cancel(&run.id, reason)).count()
        })
    }

    /// Whether `run` has been cancelled.
    pub fn is_cancelled(&self, run: &RunId) -> bool {
        self.0.state.lock().cancellation(run).is_some()
    }

    /// Resolves once `run` has been cancelled, with the error that its calls end in.
    pub async fn cancelled(&self, run: &RunId) -> Error {
        self.find(|state| state.cancellation(run)).await
    }

    /// Resolves once no call of a cancelled run is under way.
    #[doc(hidden)]
    pub async fn settled(&self) {
        self.until(State::is_settled).await;
    }

    /// Whether `run` is open here, or has a call that a pause holds.
    #[doc(hidden)]
    pub fn has(&self, run: &RunId) -> bool {
        self.0.state.lock().has(run)
    }

    /// How many runs are open.
    #[doc(hidden)]
    pub fn open_runs(&self) -> usize {
        self.0.state.lock().open_runs()
    }

    /// The open runs, and those whose first call a pause holds, oldest first.
    pub fn runs(&self) -> Vec<LiveRun> {
        let mut runs = self.0.state.lock().runs();
        runs.sort_by(|a, b| (a.started, &a.id).cmp(&(b.started, &b.id)));
        runs
    }

    /// Keeps `run` open between its calls, so that a drain still serves it and waits for it.
    #[doc(hidden)]
    pub fn hold(&self, run: RunId) -> Ticket {
        self.0.state.lock().open(&run, None, None);
        Ticket { gate: self.clone(), run, trace: None, claim: Claim::Held, cancels: 0 }
    }

    /// Admits `call`, whose run `trace` then leads to, or gives `None` while paused. Work that was
    /// `accepted` can go nowhere else, so a drain does not refuse it.
    pub(crate) fn enter(
        &self,
        call: &CallInfo,
        trace: Option<u128>,
        accepted: bool,
    ) -> Result<Option<Ticket>, Error> {
        let mut state = self.0.state.lock();
        if let Some(cancelled) = state.cancellation(&call.run) {
            return Err(cancelled);
        }
        if state.closed || (state.draining && !accepted && !state.is_open(&call.run)) {
            let refusal = Error::unavailable("this node is draining and takes no new runs");
            return Err(refusal.retryable(true));
        }
        Ok(state.lets_in().then(|| {
            state.open(&call.run, trace, Some(call));
            let cancels = self.0.cancels.load(Ordering::Relaxed);
            Ticket { gate: self.clone(), run: call.run.clone(), trace, claim: Claim::Call, cancels }
        }))
    }

    /// Holds `call` while the gate is paused. The wait is taken off the caller's own `timeout`.
    pub(crate) async fn wait_out_pause(
        &self,
        call: &CallInfo,
        timeout: &mut Option<Duration>,
    ) -> Result<(), Error> {
        let Ok(_place) = self.0.places.try_acquire() else {
            let message = format!("this node is paused, and already holds {MAX_HELD} calls");
            return Err(Error::new(Code::BackpressureDrop, message));
        };
        self.0.state.lock().detain(call);
        let (_held, began) = (Held(self, &call.run), Instant::now());
        let freed = self.until(|state| state.lets_in() || state.cancellation(&call.run).is_some());
        tokio::time::timeout(timeout.unwrap_or(Duration::MAX), freed)
            .await
            .map_err(|_| Error::timeout("this node was paused until the call's deadline"))?;
        *timeout = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
        Ok(())
    }

    /// The run that a trace leads to: the one open run that carries it, else the one named after it.
    pub(crate) fn run_of(&self, trace: u128) -> RunId {
        self.0.state.lock().run_of(trace).unwrap_or_else(|| RunId::from_trace(trace))
    }

    /// Ends the calls that outlasted a drain.
    pub(crate) fn close(&self) {
        self.change(|state| state.closed = true);
    }

    pub(crate) async fn closed(&self) {
        self.until(|state| state.closed).await;
    }

    /// A change that [`Self::changes`] may have to report.
    fn shift<T>(&self, shift: impl FnOnce(&mut State) -> T) -> T {
        self.change(|state| {
            let (position, ready) = (state.position(), state.status().ready());
            let result = shift(state);
            state.moves += u64::from(state.position() != position);
            if state.status().ready() != ready {
                state.since.0 = Timestamp::now();
            }
            result
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.0.state.lock());
        self.0.changed.notify_waiters();
        result
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        self.find(|state| holds(state).then_some(())).await;
    }

    async fn find<T>(&self, look: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = self.0.changed.notified();
            if let Some(found) = look(&self.0.state.lock()) {
                return found;
            }
            changed.await;
        }
    }
}

impl Ticket {
    /// Says that the run has gone quiet, and may have been given up. It stays open, but only a
    /// drain that began with [`Gate::drain_within`] waits for it.
    pub fn doze(&mut self) {
        if self.claim == Claim::Held {
            self.claim = Claim::Dozing;
            let mut state = self.gate.0.state.lock();
            state.doze(&self.run);
            if state.is_drained() {
                self.gate.0.changed.notify_waiters();
            }
        }
    }

    /// The error to end with, if the run has been cancelled.
    pub(crate) fn cancellation(&self) -> Option<Error> {
        let shared = &self.gate.0;
        let may_be = shared.cancels.load(Ordering::Relaxed) != self.cancels;
        may_be.then(|| shared.state.lock().cancellation(&self.run))?
    }

    /// Resolves once the run is cancelled or has outlasted a drain.
    pub(crate) async fn revoked(&self) -> Error {
        let stopped = || Error::unavailable("the node stopped before the call finished");
        self.gate
            .find(|state| state.cancellation(&self.run).or_else(|| state.closed.then(stopped)))
            .await
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.gate.0.state.lock();
        let ended_a_cancelled_run = state.release(&self.run, self.trace, self.claim);
        if state.is_drained() || (ended_a_cancelled_run && state.is_settled()) {
            self.gate.0.changed.notify_waiters();
        }
    }
}

/// A call that a pause holds.
struct Held<'a>(&'a Gate, &'a RunId);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.0.state.lock().discharge(self.1);
    }
}
