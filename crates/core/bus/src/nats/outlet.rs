//! The way back to one caller.

use std::sync::{Arc, OnceLock};

use async_nats::{StatusCode, Subject};
use bytes::Bytes;
use pillion_wire::{Envelope, Error};
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::coop;

use super::inbox::Mailbox;
use super::parcel::{Keep, Parcel};
use super::signals::{ALIVE, CREDIT, SEPARATOR, SILENCE, signal};
use super::{Content, Nats};
use crate::Bus;

/// About the most bytes of frames that share a message.
const PACK: usize = 32 << 10;

pub struct Outlet {
    nats: Arc<Nats>,
    to: Subject,
    /// Only a Pillion caller has one.
    window: Option<u64>,
    last_only: bool,
    /// Where the caller sends signals. A call that is answered at once needs no such place.
    signals: OnceLock<(Subject, Mutex<Mailbox>)>,
    /// Held while a message is published, so that numbers go out in order and none is skipped.
    sent: Mutex<Sent>,
    /// Says that frames are packed. They leave as soon as the handler waits for anything.
    packed: Notify,
    /// How many bytes the caller has read; `u64::MAX` once the call is over.
    read: watch::Sender<u64>,
}

#[derive(Default)]
struct Sent {
    frames: u64,
    bytes: u64,
    /// Whether the caller has been told where to send signals.
    addressed: bool,
    /// Frames that count as sent and are still here: first those of `leaving`, then of `pack`.
    leaving: Bytes,
    pack: Vec<u8>,
    parcels: Vec<Parcel>,
}

/// A frame that travels alone, with its size.
type Single = (Content, usize, Option<Parcel>);

impl Outlet {
    pub(super) fn new(nats: Arc<Nats>, to: Subject, window: Option<u64>, last_only: bool) -> Self {
        let (signals, sent, packed, read) = Default::default();
        Self { nats, to, window, last_only, signals, sent, packed, read }
    }

    pub async fn send(&self, frame: &mut Envelope) -> Result<(), Error> {
        if self.last_only {
            coop::consume_budget().await;
            return Ok(());
        }
        let mut sent = self.sent.lock().await;
        while let Some(needed) = self.window.and_then(|window| sent.bytes.checked_sub(window))
            && *self.read.borrow() < needed
        {
            drop(sent);
            self.read.subscribe().wait_for(|&read| read >= needed).await.ok();
            sent = self.sent.lock().await;
        }
        frame.seq = sent.frames;
        if sent.pack.len() >= PACK {
            self.flush(&mut sent).await?;
        }
        let size = match self.pack(&mut sent.pack, frame) {
            Some(size) => size,
            None => {
                self.flush(&mut sent).await?;
                let (content, size, parcel) = self.single(frame)?;
                self.publish(&mut sent, content).await?;
                sent.parcels.retain(|parcel| !parcel.is_finished());
                sent.parcels.extend(parcel);
                size
            }
        };
        sent.frames += 1;
        sent.bytes += size as u64;
        Ok(())
    }

    /// Sends the last frame, or `failure` in its place if it is too large. `end` sees the one
    /// chosen, and a Pillion caller sees `mark`.
    pub(super) async fn finish(
        &self,
        mut last: Envelope,
        mark: Subject,
        failure: impl FnOnce(&Error) -> Envelope,
        end: impl FnOnce(&mut Envelope),
    ) {
        let mut sent = self.sent.lock().await;
        last.seq = sent.frames;
        let single = self.single(&last).or_else(|error| {
            last = failure(&error);
            last.seq = sent.frames;
            last.metadata = Default::default();
            self.single(&last)
        });
        end(&mut last);
        let published = async {
            let (content, _, parcel) = single?;
            self.flush(&mut sent).await?;
            sent.parcels.extend(parcel);
            self.nats.publish(self.to.clone(), self.window.map(|_| mark), content).await
        };
        if let Err(error) = published.await {
            return tracing::warn!("a reply was lost: {error}");
        }
        let parcels = std::mem::take(&mut sent.parcels);
        drop(sent);
        for parcel in parcels {
            parcel.await.ok();
        }
    }

    /// Answers a request that never became a call.
    pub(super) async fn refuse(&self, bus: &Bus, request: &Envelope, error: &Error, mark: Subject) {
        let failure = |error: &Error| Envelope::failure(request, bus.agent_id(), error);
        self.finish(failure(error), mark, failure, |_| {}).await;
    }

    /// Sends packed frames and exchanges signals. It resolves when the caller has cancelled or died.
    pub(super) async fn caller_gone(&self) {
        let (own, mailbox) = self.signals();
        let mut mailbox = mailbox.lock().await;
        let deliver = async {
            loop {
                self.packed.notified().await;
                self.flush(&mut *self.sent.lock().await).await?;
                // The lock is fair. A handler that has waited for it would otherwise pack one frame
                // and wait again, and so on for as long as the connection is crowded.
                tokio::task::yield_now().await;
            }
        };
        let beat = async {
            loop {
                let mut sent = self.sent.lock().await;
                self.flush(&mut sent).await?;
                let alive = signal(ALIVE, sent.frames);
                self.nats.publish(self.to.clone(), Some(own.clone()), alive).await?;
                drop(sent);
                tokio::time::sleep(self.nats.inbox.beat()).await;
            }
        };
        let listen = async {
            while let Ok(Ok(message)) = tokio::time::timeout(SILENCE, mailbox.next()).await
                && message.status != Some(StatusCode::NO_RESPONDERS)
                && let Ok(signal) = Envelope::decode(message.payload)
                && signal.event_type == CREDIT
            {
                self.read.send_replace(signal.seq);
            }
        };
        tokio::select! {
            Err::<(), Error>(_) = deliver => {}
            Err::<(), Error>(_) = beat => {}
            () = listen => {}
        }
    }

    /// Frees whoever still waits to send.
    pub(super) fn close(&self) {
        self.read.send_replace(u64::MAX);
    }

    /// Adds `frame` to `pack` and gives its size, unless it has to travel alone.
    fn pack(&self, pack: &mut Vec<u8>, frame: &Envelope) -> Option<usize> {
        self.window.filter(|_| frame.payload.len() < PACK / 4)?;
        let start = pack.len();
        pack.reserve(frame.payload.len() + 640);
        pack.push(SEPARATOR);
        frame.encode_into(pack);
        if !self.nats.fits(pack.len()) {
            pack.truncate(start);
            return None;
        }
        if start == 0 {
            self.packed.notify_one();
        }
        Some(pack.len() - start - 1)
    }

    fn single(&self, frame: &Envelope) -> Result<Single, Error> {
        let message = Bytes::from(frame.encode());
        match message.len() {
            size if self.nats.fits(size) => Ok((message.into(), size, None)),
            size if self.window.is_none() => Err(self.nats.too_large(size)),
            size => {
                let (label, parcel) = self.nats.parcel(message, Keep::UntilFetched)?;
                Ok((label, size, Some(parcel)))
            }
        }
    }

    /// Publishes the packed frames. Cancelling this future loses none.
    async fn flush(&self, sent: &mut Sent) -> Result<(), Error> {
        while !(sent.leaving.is_empty() && sent.pack.is_empty()) {
            if sent.leaving.is_empty() {
                sent.leaving = std::mem::take(&mut sent.pack).into();
            }
            let message = sent.leaving.clone();
            Box::pin(self.publish(sent, message.into())).await?;
            sent.leaving = Bytes::new();
        }
        Ok(())
    }

    async fn publish(&self, sent: &mut Sent, frames: Content) -> Result<(), Error> {
        // A slow reader gets to the first signal only after the frames before it.
        let address = (self.window.is_some() && !sent.addressed).then(|| self.signals().0.clone());
        self.nats.publish(self.to.clone(), address, frames).await?;
        sent.addressed = true;
        Ok(())
    }

    fn signals(&self) -> &(Subject, Mutex<Mailbox>) {
        self.signals.get_or_init(|| {
            let mailbox = self.nats.inbox.mailbox();
            (mailbox.subject.clone(), Mutex::new(mailbox))
        })
    }
}
