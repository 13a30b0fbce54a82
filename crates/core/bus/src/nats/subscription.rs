//! Subscriptions that end without losing what the broker has already sent.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_nats::{Message, Subscriber};
use futures_util::StreamExt;
use pillion_wire::{Envelope, Error, Name};
use tokio::sync::oneshot;
use tokio::task::coop;

use super::queue::{self, QUEUE_BYTES};
use super::{Nats, failed};

/// Keeps a subscription until it is dropped.
pub struct Subscription {
    _stop: oneshot::Sender<()>,
}

/// The events of one subscription.
pub struct Events {
    messages: queue::Receiver,
    subscription: Option<Subscription>,
}

impl Nats {
    /// Passes each message on `subject` to `take`, until `stop` resolves or the subscription is
    /// dropped. It returns once the broker knows of it.
    pub async fn subscribe(
        self: &Arc<Self>,
        subject: String,
        queue_group: Option<&Name>,
        stop: impl Future<Output = ()> + Send + 'static,
        mut take: impl FnMut(Message) + Send + 'static,
    ) -> Result<Subscription, Error> {
        self.connected()?;
        let subscriber = match queue_group {
            Some(group) => self.client.queue_subscribe(subject, group.to_string()).await,
            None => self.client.subscribe(subject).await,
        };
        let mut messages = subscriber.map_err(failed)?;
        let (subscription, dropped) = oneshot::channel();
        let nats = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = dropped => {}
                () = stop => {}
                () = take_all(&mut messages, &mut take) => return,
            }
            // The client's `drain` and `unsubscribe` both forget a subscription before the broker
            // has heard of it. The broker reads this count as -1 and stops at once, while the
            // client goes on taking what is under way.
            messages.unsubscribe_after(u64::MAX).await.ok();
            tokio::select! {
                _ = nats.round_trip() => {}
                () = take_all(&mut messages, &mut take) => return,
            }
            if messages.unsubscribe().await.is_ok() {
                take_all(&mut messages, &mut take).await;
            }
        });
        self.round_trip().await?;
        Ok(Subscription { _stop: subscription })
    }

    /// Subscribes to events. Nothing slows their publisher, so a reader that falls too far behind
    /// misses some, and the log says so.
    pub async fn events(
        self: &Arc<Self>,
        subject: String,
        queue_group: Option<&Name>,
    ) -> Result<Events, Error> {
        let (queue, messages) = queue::queue();
        let (pattern, mut missed) = (subject.clone(), 0_u64);
        let take = move |message| {
            if queue.offer(message) {
                return;
            }
            missed += 1;
            if missed.is_power_of_two() {
                tracing::warn!(
                    "a subscriber to {pattern} is {QUEUE_BYTES} bytes behind; events missed: {missed}"
                );
            }
        };
        let subscription = self.subscribe(subject, queue_group, std::future::pending(), take);
        Ok(Events { messages, subscription: Some(subscription.await?) })
    }
}

/// The connection reads thousands of messages in one turn, and drops those that do not fit its
/// queue. So this takes all that there are, and not the few that a task's budget allows.
pub(super) async fn take_all(messages: &mut Subscriber, mut take: impl FnMut(Message)) {
    while let Some(message) = coop::unconstrained(messages.next()).await {
        take(message);
    }
}

impl Events {
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Envelope>> {
        while let Some(message) = ready!(self.messages.poll_next(cx)) {
            match Envelope::decode(message.payload) {
                Ok(event) => return Poll::Ready(Some(event)),
                Err(error) => tracing::warn!("skipped a message on {}: {error}", message.subject),
            }
        }
        Poll::Ready(None)
    }

    /// Unsubscribes. The events under way can still be read.
    pub fn close(&mut self) {
        self.subscription = None;
    }
}
