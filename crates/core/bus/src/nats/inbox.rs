//! One wildcard subscription that sorts its messages into a mailbox for each call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use async_nats::{Client, Message, Subject, Subscriber};
use foldhash::HashMap;
use futures_util::StreamExt;
use parking_lot::Mutex;
use pillion_wire::{Code, Error};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::signals::{CANCEL, signal};

/// How many unread bytes a mailbox holds. Only a peer without flow control can get this far ahead.
const MAILBOX_BYTES: usize = 32 << 20;

type Slots = Arc<Mutex<HashMap<u64, Slot>>>;

pub struct Inbox {
    prefix: String,
    next: AtomicU64,
    slots: Slots,
    _sorter: AbortOnDropHandle<()>,
}

struct Slot {
    messages: mpsc::UnboundedSender<Message>,
    unread: Arc<AtomicUsize>,
}

/// The messages sent to one subject, until it is dropped.
pub struct Mailbox {
    pub subject: Subject,
    number: u64,
    slots: Slots,
    messages: mpsc::UnboundedReceiver<Message>,
    unread: Arc<AtomicUsize>,
}

impl Inbox {
    pub async fn open(client: &Client) -> Result<Self, Error> {
        let prefix = format!("{}.", client.new_inbox());
        let messages = client.subscribe(format!("{prefix}*")).await.map_err(super::failed)?;
        let slots = Slots::default();
        let sorter = tokio::spawn(sort(client.clone(), messages, prefix.len(), slots.clone()));
        Ok(Self { prefix, next: 0.into(), slots, _sorter: AbortOnDropHandle::new(sorter) })
    }

    pub fn mailbox(&self) -> Mailbox {
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        let (sender, messages) = mpsc::unbounded_channel();
        let unread = Arc::<AtomicUsize>::default();
        self.slots.lock().insert(number, Slot { messages: sender, unread: unread.clone() });
        let subject = format!("{}{number}", self.prefix).into();
        Mailbox { subject, number, slots: self.slots.clone(), messages, unread }
    }
}

async fn sort(client: Client, mut messages: Subscriber, prefix: usize, slots: Slots) {
    while let Some(message) = messages.next().await {
        let Ok(number) = message.subject[prefix..].parse() else { continue };
        let asker = {
            let mut slots = slots.lock();
            match slots.get(&number) {
                Some(slot) => {
                    if slot.unread.fetch_add(message.length, Ordering::Relaxed) > MAILBOX_BYTES {
                        slots.remove(&number);
                    } else {
                        slot.messages.send(message).ok();
                    }
                    None
                }
                None => message.reply,
            }
        };
        // Only signals carry a reply subject, and this one is for a call that is over.
        if let Some(asker) = asker {
            client.publish(asker, signal(CANCEL, 0)).await.ok();
        }
    }
}

impl Mailbox {
    /// The next message. Cancelling this future loses nothing.
    pub async fn next(&mut self) -> Result<Message, Error> {
        let Some(message) = self.messages.recv().await else {
            let message = format!("the reader fell more than {MAILBOX_BYTES} bytes behind");
            return Err(Error::new(Code::BackpressureDrop, message));
        };
        self.unread.fetch_sub(message.length, Ordering::Relaxed);
        Ok(message)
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
