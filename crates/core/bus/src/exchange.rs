//! The life of one call: its frames are numbered, watched and delivered, and it ends exactly once.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use pillion_wire::{Envelope, Error, event_type};
use tokio::sync::mpsc;
use tokio::task::coop;

use crate::call::Handler;
use crate::middleware::recovering;
use crate::routes::Slot;
use crate::{Bus, Call, CallInfo, Outcome, Ticket, Watch, is_cancellation, nats};

/// What the handler's side and the caller's side share.
pub(crate) struct Exchange {
    pub bus: Bus,
    pub info: Arc<CallInfo>,
    pub is_event: bool,
    outlet: Outlet,
    state: Mutex<State>,
}

/// Where the frames before the last one go.
pub(crate) enum Outlet {
    /// The caller wants only the last frame.
    Discard,
    /// A channel makes room for 32 at once, which a reply of one frame should not pay for.
    Local(mpsc::Sender<Box<Envelope>>),
    Nats(Arc<nats::Outlet>),
}

struct State {
    sent: u64,
    ended: bool,
    watches: Vec<Box<dyn Watch>>,
}

/// A call that has passed the gate. If it is dropped before it ends, it ends as cancelled.
pub(crate) struct Admitted {
    pub exchange: Arc<Exchange>,
    pub handler: Result<Handler, Error>,
    pub timeout: Option<Duration>,
    pub _slot: Option<Slot>,
    pub _ticket: Ticket,
}

impl Admitted {
    /// Chooses where frames go. It must come before [`Self::run`].
    pub fn deliver_to(&mut self, outlet: Outlet) {
        Arc::get_mut(&mut self.exchange).expect("no handler has the call yet").outlet = outlet;
    }

    /// Runs the handler until it returns, panics, runs out of time, is cancelled or outlasts a
    /// drain, and gives the last frame. The caller passes that to [`Exchange::end`].
    pub async fn run(&self) -> Envelope {
        let exchange = &self.exchange;
        let handler = match &self.handler {
            Ok(handler) => handler,
            Err(error) => return exchange.failure(error),
        };
        // Nothing in here is set up unless the handler has to wait.
        let interrupted = async {
            let deadline = async {
                let Some(timeout) = self.timeout else { return std::future::pending().await };
                tokio::time::sleep(timeout).await;
                timed_out(&exchange.info, timeout)
            };
            tokio::select! {
                error = deadline => error,
                error = self._ticket.revoked() => error,
            }
        };
        let result = {
            let work = pin!(recovering(|| handler(Call::new(exchange.clone()))));
            // A busy handler uses up the task's budget, which must not hide the deadline.
            let interrupted = pin!(coop::unconstrained(interrupted));
            // `select!` would put off a handler that finds the budget spent, and so reorder events.
            match select(work, interrupted).await {
                Either::Left((result, _)) => result,
                Either::Right((error, _)) => Err(error),
            }
        };
        // A handler may have made something else of the end of its nested calls.
        match self._ticket.cancellation().map_or(result, Err) {
            Ok(reply) => {
                let mut last = *reply.0;
                last.answer(&exchange.info.request, exchange.bus.agent_id());
                last.is_final = true;
                last
            }
            Err(error) => exchange.failure(&error),
        }
    }

    /// Runs the call to its end.
    pub async fn finish(&self) -> Envelope {
        let mut last = self.run().await;
        self.exchange.end(&mut last);
        last
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        if !self.exchange.state.lock().ended {
            let mut last = self.exchange.failure(&Error::unavailable("the caller cancelled"));
            self.exchange.end_as(Outcome::Cancelled, &mut last);
        }
    }
}

impl Exchange {
    pub fn new(bus: Bus, info: Arc<CallInfo>, watches: Vec<Box<dyn Watch>>) -> Self {
        let state = Mutex::new(State { sent: 0, ended: false, watches });
        Self { bus, info, is_event: false, outlet: Outlet::Discard, state }
    }

    pub fn sent(&self) -> u64 {
        self.state.lock().sent
    }

    pub async fn send(&self, mut frame: Envelope) -> Result<(), Error> {
        frame.answer(&self.info.request, self.bus.agent_id());
        frame.is_final = false;
        match &self.outlet {
            Outlet::Discard => {
                coop::consume_budget().await;
                self.state.lock().count(&mut frame)
            }
            Outlet::Local(frames) => {
                let place = frames.reserve().await.map_err(|_| over())?;
                let mut state = self.state.lock();
                state.count(&mut frame)?;
                place.send(Box::new(frame));
                Ok(())
            }
            Outlet::Nats(outlet) => {
                if self.state.lock().ended {
                    return Err(over());
                }
                outlet.send(&mut frame).await?;
                self.state.lock().count(&mut frame)
            }
        }
    }

    /// The last frame of a call that failed.
    pub fn failure(&self, error: &Error) -> Envelope {
        Envelope::failure(&self.info.request, self.bus.agent_id(), error)
    }

    /// Numbers the last frame and shows it to the observers.
    pub fn end(&self, last: &mut Envelope) {
        let outcome = match last.event_type == event_type::ERROR {
            false => Outcome::Completed,
            true if last.error().is_some_and(|error| is_cancellation(&error)) => Outcome::Cancelled,
            true => Outcome::Failed,
        };
        self.end_as(outcome, last);
    }

    fn end_as(&self, outcome: Outcome, last: &mut Envelope) {
        let mut state = self.state.lock();
        state.ended = true;
        last.seq = state.sent;
        for watch in state.watches.drain(..) {
            watch.end(outcome, last);
        }
    }
}

impl State {
    fn count(&mut self, frame: &mut Envelope) -> Result<(), Error> {
        if self.ended {
            return Err(over());
        }
        frame.seq = self.sent;
        self.sent += 1;
        for watch in &mut self.watches {
            watch.frame(frame);
        }
        Ok(())
    }
}

pub(crate) fn timed_out(call: &CallInfo, timeout: Duration) -> Error {
    Error::timeout(format!("{} did not finish within {timeout:?}", call.target))
}

fn over() -> Error {
    Error::unavailable("the call is over")
}
