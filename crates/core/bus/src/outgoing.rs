use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};
use pillion_wire::{Envelope, Error, RunId};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::CallInfo;
use crate::exchange::{Admitted, Exchange, Outlet};

/// How many frames a handler may be ahead of a reader in the same process.
const FRAMES_AHEAD: usize = 32;

/// A call that the bus has admitted. Dropping it, or what it turns into, cancels the call.
#[must_use = "a call does nothing until it is invoked or streamed"]
pub struct Outgoing {
    pub(crate) admitted: Admitted,
    pub(crate) recorded: bool,
    pub(crate) idle_timeout: Option<Duration>,
}

impl Outgoing {
    /// The run that the call is recorded in, if this node records.
    pub fn run(&self) -> Option<&RunId> {
        self.recorded.then(|| &self.info().run)
    }

    /// The call's id, run and target.
    pub fn info(&self) -> &CallInfo {
        &self.admitted.exchange.info
    }

    /// Waits for the last frame. A handler in this process runs on the caller's task.
    pub async fn invoke(self) -> Result<Envelope, Error> {
        let last = self.admitted.finish().await;
        last.error().map_or(Ok(last), Err)
    }

    /// Gives every frame. Exactly one is final; if the call failed, it is an error frame.
    pub fn stream(self) -> Frames {
        let (work, mut frames) = self.split();
        frames.task = Some(AbortOnDropHandle::new(tokio::spawn(work)));
        frames
    }

    /// Like [`Self::stream`], but waits for the first frame. Until then a handler in this process
    /// runs on the caller's task, so a reply of one frame needs no task of its own.
    pub async fn first(self) -> (Envelope, Frames) {
        let (work, mut frames) = self.split();
        let mut work = Some(Box::pin(work));
        let first = poll_fn(|cx| {
            work.take_if(|work| work.poll_unpin(cx).is_ready());
            frames.poll_next_unpin(cx)
        });
        let first = first.await.expect("a reply has a last frame");
        frames.task = work.map(|work| AbortOnDropHandle::new(tokio::spawn(work)));
        (first, frames)
    }

    fn split(self) -> (impl Future<Output = ()> + Send + 'static, Frames) {
        let Self { mut admitted, idle_timeout, .. } = self;
        let (sender, frames) = mpsc::channel(FRAMES_AHEAD + 1);
        // With its place kept, the last frame never waits for the reader, so a deadline frees the
        // handler even when the reader has stalled.
        let last_place = sender.clone().try_reserve_owned().expect("the channel is new");
        admitted.deliver_to(Outlet::Local(sender));
        let exchange = admitted.exchange.clone();
        let (stop, stopped) = oneshot::channel();
        let work = async move {
            let mut last = tokio::select! {
                biased;
                last = admitted.run() => last,
                Ok(error) = stopped => admitted.exchange.failure(&error),
            };
            admitted.exchange.end(&mut last);
            drop(admitted);
            last_place.send(Box::new(last));
        };
        let idle = idle_timeout.map(|limit| Idle { limit, timer: None, stop });
        (work, Frames { frames, exchange, idle, done: false, task: None })
    }
}

/// The frames of one reply, in order. Reading slowly slows the handler; dropping this cancels it.
pub struct Frames {
    frames: mpsc::Receiver<Box<Envelope>>,
    exchange: Arc<Exchange>,
    idle: Option<Idle>,
    done: bool,
    task: Option<AbortOnDropHandle<()>>,
}

struct Idle {
    limit: Duration,
    timer: Option<Pin<Box<Sleep>>>,
    stop: oneshot::Sender<Error>,
}

impl Frames {
    /// The next frame, or `None` after the last. Cancelling this future loses nothing.
    pub async fn next(&mut self) -> Option<Envelope> {
        StreamExt::next(self).await
    }

    /// The call's id, run and target.
    pub fn info(&self) -> &CallInfo {
        &self.exchange.info
    }
}

impl Stream for Frames {
    type Item = Envelope;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Envelope>> {
        if self.done {
            return Poll::Ready(None);
        }
        if let Poll::Ready(frame) = self.frames.poll_recv(cx) {
            self.done = frame.as_ref().is_none_or(|frame| frame.is_final);
            if let Some(idle) = &mut self.idle {
                idle.timer = None;
            }
            return Poll::Ready(frame.map(|frame| *frame));
        }
        if let Some(Idle { limit, timer, .. }) = &mut self.idle {
            let timer = timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(*limit)));
            ready!(timer.as_mut().poll(cx));
        }
        if let Some(Idle { limit, stop, .. }) = self.idle.take() {
            let target = &self.info().target;
            // If the handler has just finished, its own last frame is on the way.
            stop.send(Error::timeout(format!("{target} sent nothing for {limit:?}"))).ok();
        }
        Poll::Pending
    }
}
