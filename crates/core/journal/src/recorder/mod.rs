//! Records the calls that cross the bus. The call path only queues; a task writes in groups.

mod frames;
mod seen;
mod writer;

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use pillion_bus::{CallInfo, Observer, Outcome, Watch};
use pillion_wire::{Envelope, Text, Timestamp};
use tokio::sync::{mpsc, oneshot};

use self::frames::Frames;
use self::seen::{Seen, Sighting};
use crate::Journal;
use crate::error::{Error, Result};
use crate::store::Store;

/// The observer to give to the bus as its recorder.
pub struct Recorder {
    project: Text,
    queue: Arc<Queue>,
}

impl Journal {
    /// An observer that files the calls it sees under `project`. Call [`Journal::close`] before the
    /// runtime stops, or the calls of the last few milliseconds are lost.
    pub fn recorder(&self, project: &str) -> Arc<Recorder> {
        Arc::new(Recorder { project: project.into(), queue: self.queue.clone() })
    }
}

impl Observer for Recorder {
    fn backlog(&self) -> Option<BoxFuture<'_, ()>> {
        let behind = || self.queue.state.lock().bytes > BACKLOG;
        behind().then(|| -> BoxFuture<'_, ()> {
            Box::pin(async move { while behind() && self.queue.flush(false).await.is_ok() {} })
        })
    }

    fn begin(&self, call: &Arc<CallInfo>) -> Option<Box<dyn Watch>> {
        let call = Seen { info: call.clone(), project: self.project.clone() };
        let mut state = self.queue.state.lock();
        state.calls += 1;
        let number = state.calls;
        state.young.insert(number, call.clone());
        self.queue.wake(&mut state);
        drop(state);
        Some(Box::new(Open { number, call, frames: Frames::default(), queue: self.queue.clone() }))
    }
}

/// New calls wait while more than this many bytes are unwritten.
const BACKLOG: usize = 16 << 20;

/// The link between the call path and the writer, which ends when the last of these is dropped.
pub(crate) struct Queue {
    state: Arc<Mutex<State>>,
    writer: mpsc::UnboundedSender<Signal>,
}

#[derive(Default)]
struct State {
    calls: u64,
    /// Open calls of which nothing is stored yet.
    young: HashMap<u64, Seen>,
    /// Open calls whose start has gone to the store.
    long: HashMap<u64, Seen>,
    ready: Vec<Sighting>,
    /// The size of `ready`, and of the group that is being written.
    bytes: usize,
    /// Whether the writer has work, in hand or to come.
    awake: bool,
}

enum Signal {
    Wake,
    Hurry,
    /// Write now, with or without the starts of young calls, and answer.
    Flush(bool, oneshot::Sender<Result<()>>),
}

impl Queue {
    pub fn start(store: Store) -> Arc<Self> {
        let (writer, signals) = mpsc::unbounded_channel();
        let state = Arc::<Mutex<State>>::default();
        tokio::spawn(writer::run(store, state.clone(), signals));
        Arc::new(Self { state, writer })
    }

    /// Waits until the finished calls are stored, and with `young` the starts of all open ones.
    pub async fn flush(&self, young: bool) -> Result<()> {
        if !self.state.lock().awake {
            return Ok(());
        }
        let (reply, answer) = oneshot::channel();
        let _ = self.writer.send(Signal::Flush(young, reply));
        answer.await.unwrap_or_else(|_| Err(Error::store("the recorder has stopped")))
    }

    fn push(&self, state: &mut State, sighting: Sighting) {
        let before = state.bytes;
        state.bytes += sighting.size();
        state.ready.push(sighting);
        self.wake(state);
        if (before..state.bytes).contains(&(BACKLOG / 2)) {
            let _ = self.writer.send(Signal::Hurry);
        }
    }

    fn wake(&self, state: &mut State) {
        if !std::mem::replace(&mut state.awake, true) {
            let _ = self.writer.send(Signal::Wake);
        }
    }
}

struct Open {
    number: u64,
    call: Seen,
    frames: Frames,
    queue: Arc<Queue>,
}

impl Watch for Open {
    fn frame(&mut self, frame: &Envelope) {
        if let Some(piece) = self.frames.push(frame) {
            let piece = Sighting::Piece(self.call.clone(), Timestamp::now(), piece);
            self.queue.push(&mut self.queue.state.lock(), piece);
        }
    }

    fn end(self: Box<Self>, outcome: Outcome, last: &Envelope) {
        let Self { number, call, frames, queue } = *self;
        let (at, last) = (Timestamp::now(), last.payload.clone());
        let mut state = queue.state.lock();
        let whole = state.young.remove(&number).is_some();
        if !whole {
            state.long.remove(&number);
        }
        queue.push(&mut state, Sighting::End { call, whole, at, outcome, last, frames });
    }
}
