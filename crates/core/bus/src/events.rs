//! Publish and subscribe.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use parking_lot::RwLock;
use pillion_wire::{Code, Envelope, Error, Name, Pattern, Text};
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::SendTimeoutError;
use tokio_util::task::AbortOnDropHandle;

use crate::bus::Lineage;
use crate::call::{self, Handler};
use crate::exchange::{Admitted, Exchange};
use crate::{Bus, Call, Registration, Reply, nats};

/// How many events may wait for one subscriber in memory.
const BACKLOG: usize = 1024;

/// How long a publisher waits for a subscriber whose backlog is full.
const PUBLISH_WAIT: Duration = Duration::from_secs(5);

/// Which events a subscriber gets. A [`Pattern`] converts to one.
#[derive(Clone, Debug)]
pub struct Topic {
    section: &'static str,
    pattern: Pattern,
    queue_group: Option<Name>,
    concurrency: usize,
}

impl Topic {
    /// The events whose type matches `pattern`.
    pub fn new(pattern: impl Into<Text>) -> Result<Self, Error> {
        Pattern::new(pattern).map(Self::from)
    }

    /// The dead letters that match `pattern`: an event's under its type, and a call's under
    /// `invoke.{target}`.
    pub fn dead_letters(pattern: impl Into<Text>) -> Result<Self, Error> {
        Ok(Self { section: "dlq", ..Self::new(pattern)? })
    }

    /// Shares the events among the subscribers of `group`, so that each goes to one of them.
    #[must_use]
    pub fn queue_group(self, group: Name) -> Self {
        Self { queue_group: Some(group), ..self }
    }

    /// Lets a handler work on several events at once, which it begins in order. The default is one.
    #[must_use]
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency: concurrency.max(1), ..self }
    }
}

impl From<Pattern> for Topic {
    fn from(pattern: Pattern) -> Self {
        Self { section: "events", pattern, queue_group: None, concurrency: 1 }
    }
}

impl Bus {
    /// Sends an event to whoever subscribes to its type, at most once. Within a handler, it takes on
    /// that call's session and trace.
    ///
    /// In memory, a subscriber that is far behind slows the publisher. If it stays stuck for 5 s it
    /// misses the event, the others get it, and the error says so.
    pub async fn publish(&self, mut event: Envelope) -> Result<(), Error> {
        if let Some(parent) = Call::current() {
            event.inherit(parent.request());
        }
        let name = Name::new(event.event_type.clone())?;
        self.publish_on(self.subject(event.tenant_id.as_ref(), "events", &name)?, event).await
    }

    /// The events of `topic` from now on, as a stream. Dropping it unsubscribes.
    pub async fn events(&self, topic: impl Into<Topic>) -> Result<Events, Error> {
        let Topic { section, pattern, queue_group, .. } = topic.into();
        let space = self.subject(None, section, "")?;
        Ok(Events(match &self.shared.nats {
            Some(nats) => {
                let log = self.log_on(nats, section == "dlq");
                Source::Nats(nats.events(space + &pattern, queue_group.as_ref(), log).await?)
            }
            None => self.shared.subscribers.add(space, pattern, queue_group),
        }))
    }

    /// Hands the events of `topic` to `handler`, through the bus's middleware. Its errors are logged,
    /// and never reach the publisher. A draining bus unsubscribes once no run is open, and then
    /// handles the events that it already has.
    pub async fn subscribe<F, Fut, R>(
        &self,
        topic: impl Into<Topic>,
        handler: F,
    ) -> Result<Registration, Error>
    where
        F: Fn(Call) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<R, Error>> + Send + 'static,
        R: Into<Reply> + 'static,
    {
        let topic = topic.into();
        let (bus, concurrency) = (self.clone(), topic.concurrency);
        let handler = self.wrap(call::erase(handler));
        let mut events = self.events(topic).await?;
        let task = self.shared.consumers.spawn(async move {
            let (gate, handle) = (bus.gate(), |event| bus.handle_and_log(event, &handler));
            (&mut events).take_until(gate.drained()).for_each_concurrent(concurrency, handle).await;
            events.close();
            events.take_until(gate.closed()).for_each_concurrent(concurrency, handle).await;
        });
        Ok(Registration::new(AbortOnDropHandle::new(task)))
    }

    pub(crate) async fn publish_on(&self, subject: String, event: Envelope) -> Result<(), Error> {
        match &self.shared.nats {
            Some(nats) => nats.announce(subject, &event).await,
            None => self.shared.subscribers.deliver(&subject, event).await,
        }
    }

    async fn handle_and_log(&self, event: Envelope, handler: &Handler) {
        let name = event.event_type.clone();
        if let Err(error) = self.handle(event, handler).await {
            tracing::warn!("a subscriber to {name:?} failed: {error}");
        }
    }

    pub(crate) async fn handle(&self, event: Envelope, handler: &Handler) -> Result<(), Error> {
        let name = Name::new(event.event_type.clone())?;
        let info = Arc::new(self.describe(name, None, event.into(), &Lineage::default()));
        let mut exchange = Exchange::new(self.clone(), info.clone(), Vec::new());
        exchange.is_event = true;
        let admitted = Admitted {
            exchange: Arc::new(exchange),
            handler: Ok(handler.clone()),
            timeout: None,
            _slot: None,
            _ticket: self.gate().hold(info.run.clone()),
        };
        admitted.finish().await.error().map_or(Ok(()), Err)
    }
}

/// A subscription's events, in the order that they arrive.
pub struct Events(Source);

enum Source {
    Memory { events: mpsc::Receiver<Envelope>, member: Option<Member> },
    Nats(nats::Events),
}

impl Events {
    /// The next event. Cancelling this future loses nothing.
    pub async fn next(&mut self) -> Option<Envelope> {
        StreamExt::next(self).await
    }

    /// Unsubscribes. The stream ends after the events that are already under way.
    fn close(&mut self) {
        match &mut self.0 {
            Source::Memory { member, .. } => *member = None,
            Source::Nats(events) => events.close(),
        }
    }
}

impl Stream for Events {
    type Item = Envelope;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Envelope>> {
        match &mut self.0 {
            Source::Memory { events, .. } => events.poll_recv(cx),
            Source::Nats(events) => events.poll_next(cx),
        }
    }
}

/// The subscribers of a bus that has no broker.
#[derive(Default)]
pub(crate) struct Subscribers(RwLock<Vec<Group>>);

/// Subscribers that take turns. One without a queue group is a group of its own.
struct Group {
    /// The start of the subject, up to where `pattern` applies.
    space: String,
    pattern: Pattern,
    name: Option<Name>,
    members: Vec<mpsc::Sender<Envelope>>,
    turn: AtomicUsize,
}

/// Leaves its group when it is dropped.
struct Member(Arc<Subscribers>, mpsc::Sender<Envelope>);

impl Subscribers {
    fn add(self: &Arc<Self>, space: String, pattern: Pattern, name: Option<Name>) -> Source {
        let (sender, events) = mpsc::channel(BACKLOG);
        let mut groups = self.0.write();
        let same =
            |it: &&mut Group| (&it.name, &it.space, &it.pattern) == (&name, &space, &pattern);
        match groups.iter_mut().find(same).filter(|_| name.is_some()) {
            Some(group) => group.members.push(sender.clone()),
            None => {
                let members = vec![sender.clone()];
                groups.push(Group { space, pattern, name, members, turn: 0.into() });
            }
        }
        Source::Memory { events, member: Some(Member(self.clone(), sender)) }
    }

    async fn deliver(&self, subject: &str, event: Envelope) -> Result<(), Error> {
        let receivers: Vec<_> = (self.0.read().iter())
            .filter(|group| {
                subject.strip_prefix(&group.space).is_some_and(|name| group.pattern.matches(name))
            })
            .map(|group| {
                let turn = group.turn.fetch_add(1, Ordering::Relaxed);
                group.members[turn % group.members.len()].clone()
            })
            .collect();
        let sends = receivers.iter().map(|to| to.send_timeout(event.clone(), PUBLISH_WAIT));
        let sent = futures_util::future::join_all(sends).await;
        if sent.iter().any(|sent| matches!(sent, Err(SendTimeoutError::Timeout(_)))) {
            let message = format!("a subscriber to {subject} is stuck, and missed this event");
            return Err(Error::new(Code::BackpressureDrop, message));
        }
        Ok(())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.0.0.write().retain_mut(|group| {
            group.members.retain(|member| !member.same_channel(&self.1));
            !group.members.is_empty()
        });
    }
}
