//! Messages that are larger than the broker allows.
//!
//! The sender keeps such a message and sends a label in its place. Whoever gets the label asks for
//! one piece after another, so the broker never holds more than a piece for each reader.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{HeaderMap, StatusCode, Subject};
use bytes::Bytes;
use pillion_wire::{Envelope, Error, event_type};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::inbox::Mailbox;
use super::signals::{BEAT, LAST, SILENCE};
use super::{Content, Nats, is_inbox};

/// The most bytes in a message between Pillion nodes. The largest body that a door takes has 64 MiB.
pub const MAX_MESSAGE: usize = 80 << 20;

/// How many bytes of parcels may be on their way in at once, and how many put out for anyone.
const IN_TRANSIT: usize = 256 << 20;

/// How long a parcel that was put out for anyone stays after the last request for a piece.
const LINGER: Duration = Duration::from_secs(3);

const HEADER: &str = "Acp-Parcel";

pub struct Parcels {
    incoming: Semaphore,
    outgoing: Arc<Semaphore>,
    put_out: TaskTracker,
}

impl Default for Parcels {
    fn default() -> Self {
        let (incoming, outgoing) = (Semaphore::new(IN_TRANSIT), Semaphore::new(IN_TRANSIT).into());
        Self { incoming, outgoing, put_out: TaskTracker::new() }
    }
}

/// Can be fetched until it is dropped, and resolves when it is no longer needed.
pub type Parcel = AbortOnDropHandle<()>;

/// For how long a parcel is needed.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    UntilFetched,
    UntilQuiet,
    Always,
}

/// How large a parcel is, and where to ask for it.
pub struct Label {
    pub size: usize,
    at: Subject,
}

impl Label {
    pub fn read(headers: &HeaderMap) -> Option<Self> {
        let (size, at) = headers.get(HEADER)?.as_str().split_once(' ')?;
        let size = size.parse().ok().filter(|&size| size <= MAX_MESSAGE && is_inbox(at))?;
        Some(Self { size, at: at.into() })
    }
}

impl Nats {
    /// Keeps `message` for one reader, and gives what to send in its place.
    pub(super) fn parcel(
        self: &Arc<Self>,
        message: Bytes,
        keep: Keep,
    ) -> Result<(Content, Parcel), Error> {
        let (label, mailbox) = self.label(message.len())?;
        let task = tokio::spawn(self.clone().hand_over(message, mailbox, keep));
        Ok((label, AbortOnDropHandle::new(task)))
    }

    /// Keeps `message` for any number of readers who start at once. It waits while too much is kept.
    pub(super) async fn put_out(self: &Arc<Self>, message: Bytes) -> Result<Content, Error> {
        let (label, mailbox) = self.label(message.len())?;
        let room = self.parcels.outgoing.clone().acquire_many_owned(message.len() as u32).await;
        let kept = self.clone().hand_over(message, mailbox, Keep::UntilQuiet);
        self.parcels.put_out.spawn(async move { (kept.await, drop(room)) });
        Ok(label)
    }

    /// Resolves once nobody fetches what has been put out.
    pub async fn parcels_fetched(&self) {
        self.parcels.put_out.close();
        timeout(SILENCE, self.parcels.put_out.wait()).await.ok();
    }

    /// What a plain subscriber gets in place of `event`.
    pub(super) fn stand_in(&self, event: &Envelope, size: usize) -> Bytes {
        let error = self.too_large(size).with_cause("event_type", event.event_type.as_str());
        let mut notice = Envelope::new(event_type::ERROR, error.to_payload());
        notice.correlation_id = Some(event.event_id.clone());
        notice.encode().into()
    }

    pub(super) async fn fetch(&self, label: &Label) -> Result<Bytes, Error> {
        let _room = self.parcels.incoming.acquire_many(label.size as u32).await;
        let mut message = Vec::with_capacity(label.size);
        while message.len() < label.size {
            message.extend_from_slice(&self.piece(label, message.len()).await?);
        }
        Ok(message.into())
    }

    /// How many bytes of a large message travel together.
    pub(super) fn piece_size(&self) -> usize {
        (self.client.max_payload() / 2).min(512 << 10)
    }

    async fn piece(&self, label: &Label, offset: usize) -> Result<Bytes, Error> {
        let (mut mailbox, began, connects) =
            (self.inbox.mailbox(), Instant::now(), self.connects());
        // After the first, the messages are empty, and only find out whether the sender is there.
        let mut question = Bytes::from(offset.to_string());
        while began.elapsed() < SILENCE && connects == self.connects() {
            let reply = Some(mailbox.subject.clone());
            self.publish(label.at.clone(), reply, std::mem::take(&mut question)).await?;
            let Ok(answer) = timeout(BEAT, mailbox.next()).await else { continue };
            let answer = answer?;
            let gone =
                answer.status == Some(StatusCode::NO_RESPONDERS) || answer.reply != Some(LAST);
            if gone || answer.payload.is_empty() {
                break;
            }
            return Ok(answer.payload);
        }
        let size = label.size;
        Err(Error::transport(format!("a message of {size} bytes broke off after {offset}")))
    }

    fn label(&self, size: usize) -> Result<(Content, Mailbox), Error> {
        within_limit(size)?;
        let (mailbox, mut headers) = (self.inbox.mailbox(), HeaderMap::new());
        headers.insert(HEADER, format!("{size} {}", mailbox.subject));
        Ok((Content { headers: Some(headers), payload: Bytes::new() }, mailbox))
    }

    async fn hand_over(self: Arc<Self>, message: Bytes, mut mailbox: Mailbox, keep: Keep) {
        let patience = if keep == Keep::UntilQuiet { LINGER } else { Duration::MAX };
        while let Ok(Ok(question)) = timeout(patience, mailbox.next()).await {
            let offset = serde_json::from_slice(&question.payload).ok();
            let offset = offset.filter(|&offset| offset < message.len());
            let (Some(offset), Some(to)) = (offset, question.reply.filter(|to| is_inbox(to)))
            else {
                continue;
            };
            let end = message.len().min(offset + self.piece_size());
            let sent = self.publish(to, Some(LAST), message.slice(offset..end)).await;
            if sent.is_err() || (keep == Keep::UntilFetched && end == message.len()) {
                return;
            }
        }
    }
}

pub fn within_limit(size: usize) -> Result<(), Error> {
    if size <= MAX_MESSAGE {
        return Ok(());
    }
    let message = format!("the message has {size} bytes; the limit between nodes is {MAX_MESSAGE}");
    Err(Error::transport(message).retryable(false).with_cause("size", size))
}
