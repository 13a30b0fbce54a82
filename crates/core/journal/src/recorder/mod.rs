//! Records the calls that cross the bus. The call path only queues; a task writes in groups.

mod derived;
mod frames;
mod notes;
mod seen;
mod writer;

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use pillion_bus::{CallInfo, Observer, Outcome, Watch};
use pillion_wire::{Envelope, Text, Timestamp};
use tokio::sync::{mpsc, oneshot};

use self::derived::Derived;
use self::frames::Frames;
use self::notes::Notes;
use self::seen::{Gathered, Seen, Sighting};
use crate::derive::Deriver;
use crate::error::{Error, Result};
use crate::store::Store;
use crate::{Extraction, Journal};

/// The observer to give to the bus as its recorder.
pub struct Recorder {
    project: Text,
    queue: Arc<Queue>,
    deriver: Option<Arc<dyn Deriver>>,
}

impl Journal {
    /// An observer that files the calls it sees under `project`. Call [`Journal::close`] before the
    /// runtime stops, or the calls of the last few milliseconds are lost.
    #[doc(hidden)]
    pub fn recorder(&self, project: &str) -> Arc<Recorder> {
        Arc::new(Recorder { project: project.into(), queue: self.queue.clone(), deriver: None })
    }

    /// As [`Self::recorder`], with the model calls read by `deriver`.
    #[doc(hidden)]
    pub fn recorder_with(&self, project: &str, deriver: impl Deriver) -> Arc<Recorder> {
        let deriver: Option<Arc<dyn Deriver>> = Some(Arc::new(deriver));
        Arc::new(Recorder { project: project.into(), queue: self.queue.clone(), deriver })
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
        let read = self.deriver.as_ref().and_then(|by| Some((by.watch(call)?, Derived::new(by))));
        let (reading, derived) = read.unzip();
        let reply = reading.map_or_else(
            || Gathered::Frames(Frames::default()),
            |reading| Gathered::Read(reading, 0),
        );
        let project = call.extensions.get::<Extraction>().map_or(&self.project, |of| &of.project);
        let call = Seen { info: call.clone(), project: project.clone(), derived };
        let mut state = self.queue.state.lock();
        state.calls += 1;
        let number = state.calls;
        state.young.insert(number, call.clone());
        state.notes.iter_mut().for_each(|notes| notes.add(&call));
        self.queue.wake(&mut state);
        drop(state);
        Some(Box::new(Open { number, call, reply, lost: false, queue: self.queue.clone() }))
    }
}

/// New calls wait while more than this many bytes are unwritten.
const BACKLOG: usize = 16 << 20;

/// A stream that is already open cannot be made to wait. With this much unwritten the store has
/// stalled, so the stream's pieces are lost, and its run shows a gap.
const STALLED: usize = 8 * BACKLOG;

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
    notes: Option<Notes>,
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

    /// Flushes for the last time.
    pub async fn close(&self) -> Result<()> {
        self.flush(true).await.map(|()| self.state.lock().notes = None)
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
    reply: Gathered,
    /// Whether a piece of the reply has been lost.
    lost: bool,
    queue: Arc<Queue>,
}

impl Watch for Open {
    fn frame(&mut self, frame: &Envelope) {
        if let Some(piece) = self.reply.push(frame) {
            let (call, now) = (self.call.clone(), Timestamp::now());
            let mut state = self.queue.state.lock();
            if state.bytes < STALLED {
                self.queue.push(&mut state, Sighting::Piece(call, now, piece));
            } else if !std::mem::replace(&mut self.lost, true) {
                self.queue.push(&mut state, Sighting::Lost(call, now));
            }
        }
    }

    fn end(self: Box<Self>, outcome: Outcome, last: &Envelope) {
        let Self { number, call, mut reply, queue, .. } = *self;
        if let Gathered::Read(reading, _) = &mut reply {
            reading.frame(last);
        }
        let (at, last) = (Timestamp::now(), last.payload.clone());
        let mut state = queue.state.lock();
        let whole = state.young.remove(&number).is_some();
        if !whole {
            state.long.remove(&number);
        }
        queue.push(&mut state, Sighting::End { call, whole, at, outcome, last, reply });
    }
}
