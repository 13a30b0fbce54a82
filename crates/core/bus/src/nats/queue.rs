//! Messages that wait for a reader. The NATS client bounds its own queues by count, which at a
//! megabyte a message is no bound, so we empty those at once into these, which count bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use async_nats::Message;
use bytes::Bytes;
use tokio::sync::mpsc;

/// How many unread bytes a queue holds.
pub const QUEUE_BYTES: usize = 64 << 20;

/// How many messages may wait as they came. Each can keep a whole read buffer of 64 KiB alive.
const SHARED_MESSAGES: usize = 128;

pub fn queue() -> (Sender, Receiver) {
    let (sender, messages) = mpsc::unbounded_channel();
    let unread = Arc::<Unread>::default();
    (Sender { messages: sender, unread: unread.clone() }, Receiver { messages, unread })
}

pub struct Sender {
    messages: mpsc::UnboundedSender<Message>,
    unread: Arc<Unread>,
}

pub struct Receiver {
    messages: mpsc::UnboundedReceiver<Message>,
    unread: Arc<Unread>,
}

#[derive(Default)]
struct Unread {
    messages: AtomicUsize,
    bytes: AtomicUsize,
}

impl Sender {
    pub fn has_room(&self) -> bool {
        self.unread.bytes.load(Ordering::Relaxed) < QUEUE_BYTES
    }

    /// Adds `message`, or drops it and returns `false` if the queue is full.
    pub fn offer(&self, mut message: Message) -> bool {
        if !self.has_room() {
            return false;
        }
        self.unread.bytes.fetch_add(size(&message), Ordering::Relaxed);
        if self.unread.messages.fetch_add(1, Ordering::Relaxed) >= SHARED_MESSAGES {
            message.payload = Bytes::copy_from_slice(&message.payload);
            message.subject = message.subject.as_str().into();
            message.reply = message.reply.map(|reply| reply.as_str().into());
        }
        self.messages.send(message).ok();
        true
    }
}

impl Receiver {
    /// The next message, or `None` once the sender is gone and all are read.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Message>> {
        Poll::Ready(ready!(self.messages.poll_recv(cx)).inspect(|message| {
            self.unread.bytes.fetch_sub(size(message), Ordering::Relaxed);
            self.unread.messages.fetch_sub(1, Ordering::Relaxed);
        }))
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }
}

fn size(message: &Message) -> usize {
    message.length + size_of::<Message>()
}
