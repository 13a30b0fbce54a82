//! Subscriptions that end without losing what the broker has already sent.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_nats::{Message, Subject, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use pillion_wire::{Envelope, Error, Name};
use tokio::sync::{mpsc, oneshot};
use tokio::task::coop;
use tokio_util::task::AbortOnDropHandle;

use super::durable::{Log, Parts};
use super::parcel::Label;
use super::queue::{self, QUEUE_BYTES};
use super::{Content, Nats, failed};

/// Keeps a subscription until it is dropped.
pub struct Subscription {
    _stop: oneshot::Sender<()>,
}

/// The events of one subscription.
pub struct Events {
    messages: queue::Receiver,
    /// The bodies of the large ones among `messages`, which are fetched as soon as they are announced.
    bodies: mpsc::UnboundedReceiver<Body>,
    awaited: Option<(Subject, Body)>,
    subscription: Option<Subscription>,
}

type Body = AbortOnDropHandle<Result<Bytes, Error>>;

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
    /// misses some, and the log says so. `log` is where the durable ones among them are kept.
    pub async fn events(
        self: &Arc<Self>,
        subject: String,
        queue_group: Option<&Name>,
        log: Arc<Log>,
    ) -> Result<Events, Error> {
        let ((queue, messages), (fetching, bodies)) = (queue::queue(), mpsc::unbounded_channel());
        let (nats, pattern, mut missed) = (self.clone(), subject.clone(), 0_u64);
        let take = move |mut message: Message| {
            // From here on, only a message whose body is elsewhere has headers.
            let headers = message.headers.take();
            let label = headers.as_ref().and_then(Label::read);
            let parts = headers.as_ref().and_then(Parts::read);
            let size = label.as_ref().map(|it| it.size).or(parts.as_ref().map(|it| it.size));
            if let Some(size) = size.filter(|_| queue.has_room()) {
                (message.headers, message.length) = (headers, size);
                let (nats, log) = (nats.clone(), log.clone());
                let body = async move {
                    match parts {
                        Some(parts) => log.join(&parts).await,
                        None => nats.fetch(&label.expect("one of the two is there")).await,
                    }
                };
                fetching.send(AbortOnDropHandle::new(tokio::spawn(body))).ok();
            }
            if (size.is_none() || message.headers.is_some()) && queue.offer(message) {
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
        Ok(Events { messages, bodies, awaited: None, subscription: Some(subscription.await?) })
    }

    /// Sends an event to those who subscribe to `subject`.
    pub async fn announce(
        self: &Arc<Self>,
        subject: String,
        event: &Envelope,
    ) -> Result<(), Error> {
        let reply = event.reply_to.clone().filter(|reply| !reply.is_empty());
        let reply = reply.map(Name::new).transpose()?.map(|reply| (&*reply).into());
        let message = Bytes::from(event.encode());
        if self.fits(message.len()) {
            return self.publish(subject.into(), reply, message).await;
        }
        let payload = self.stand_in(event, message.len());
        let content = Content { payload, ..Box::pin(self.put_out(message)).await? };
        self.publish(subject.into(), reply, content).await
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
        loop {
            let (subject, body) = match &mut self.awaited {
                Some((subject, body)) => {
                    let body = ready!(body.poll_unpin(cx)).map_err(failed).flatten();
                    let subject = subject.clone();
                    self.awaited = None;
                    (subject, body)
                }
                None => match ready!(self.messages.poll_next(cx)) {
                    Some(Message { subject, payload, headers: None, .. }) => (subject, Ok(payload)),
                    Some(Message { subject, .. }) => {
                        self.awaited = self.bodies.try_recv().ok().map(|body| (subject, body));
                        continue;
                    }
                    None => return Poll::Ready(None),
                },
            };
            match body.and_then(Envelope::decode) {
                Ok(event) => return Poll::Ready(Some(event)),
                Err(error) => tracing::warn!("skipped a message on {subject}: {error}"),
            }
        }
    }

    /// Unsubscribes. The events under way can still be read.
    pub fn close(&mut self) {
        self.subscription = None;
    }
}
