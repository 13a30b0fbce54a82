//! One wildcard subscription that sorts its messages into a mailbox for each call.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_nats::{Client, Message, Subject};
use foldhash::HashMap;
use parking_lot::Mutex;
use pillion_wire::{Code, Error};
use tokio_util::task::AbortOnDropHandle;

use super::queue::{self, QUEUE_BYTES};
use super::signals::{BEAT, CANCEL, SILENCE, is_address, signal};
use super::subscription::take_all;

type Slots = Arc<Mutex<HashMap<u64, queue::Sender>>>;

pub struct Inbox {
    prefix: String,
    next: AtomicU64,
    slots: Slots,
    _sorter: AbortOnDropHandle<()>,
}

/// The messages sent to one subject, until it is dropped.
pub struct Mailbox {
    pub subject: Subject,
    number: u64,
    slots: Slots,
    messages: queue::Receiver,
}

impl Inbox {
    pub async fn open(client: &Client) -> Result<Self, Error> {
        let prefix = format!("{}.", client.new_inbox());
        let mut messages = client.subscribe(format!("{prefix}*")).await.map_err(super::failed)?;
        let slots = Slots::default();
        let sorter = Sorter { client: client.clone(), prefix: prefix.len(), slots: slots.clone() };
        let sorter = tokio::spawn(async move {
            take_all(&mut messages, |message| sorter.sort(message)).await;
        });
        Ok(Self { prefix, next: 0.into(), slots, _sorter: AbortOnDropHandle::new(sorter) })
    }

    /// How long each call waits between its signals. With many calls it is longer, so that together
    /// they send about as many as a thousand do.
    pub fn beat(&self) -> Duration {
        let calls = u32::try_from(self.slots.lock().len()).unwrap_or(u32::MAX);
        (BEAT / 1000 * calls).clamp(BEAT, SILENCE / 3)
    }

    pub fn mailbox(&self) -> Mailbox {
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        let (sender, messages) = queue::queue();
        self.slots.lock().insert(number, sender);
        let subject = [&self.prefix, itoa::Buffer::new().format(number)].concat().into();
        Mailbox { subject, number, slots: self.slots.clone(), messages }
    }
}

struct Sorter {
    client: Client,
    prefix: usize,
    slots: Slots,
}

impl Sorter {
    fn sort(&self, message: Message) {
        let number = message.subject.get(self.prefix..).and_then(|number| number.parse().ok());
        let Some(number) = number else { return };
        let mut slots = self.slots.lock();
        match slots.get(&number) {
            // Only a peer without flow control can get so far ahead that this fails.
            Some(slot) => {
                if !slot.offer(message) {
                    slots.remove(&number);
                }
            }
            // The call is over here, and a node that still works on it should hear so.
            None => {
                let Some(asker) = message.reply.filter(is_address) else { return };
                let client = self.client.clone();
                tokio::spawn(async move { client.publish(asker, signal(CANCEL, 0)).await });
            }
        }
    }
}

impl Mailbox {
    /// The next message. Cancelling this future loses nothing.
    pub async fn next(&mut self) -> Result<Message, Error> {
        poll_fn(|cx| self.messages.poll_next(cx)).await.ok_or_else(|| {
            let message = format!("the reader fell more than {QUEUE_BYTES} bytes behind");
            Error::new(Code::BackpressureDrop, message)
        })
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.slots.lock().remove(&self.number);
    }
}
