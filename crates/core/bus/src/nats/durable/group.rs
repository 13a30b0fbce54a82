//! Groups: readers whose place the broker keeps, and who acknowledge each event.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, Subject};
use bytes::Bytes;
use pillion_wire::{Code, Envelope, Error, Name, Pattern, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::consumer::{Position, Puller, starting};
use super::log::{Log, Parts, code, escape, is_the_brokers, unless};
use super::{ATTEMPT, SEQUENCE, Start};
use crate::Bus;
use crate::middleware::backoff;

/// Names the one group that a retried dead letter is for.
pub(super) const FOR_GROUP: &str = "Acp-Group";

/// The most bytes in a group's name.
const MAX_NAME: usize = 64;

/// The most events in one pull.
const MAX_PULL: usize = 100;

/// How many of a group's events may be unacknowledged. Past that it gets no new ones.
const MAX_UNACKNOWLEDGED: usize = 10_000;

/// The readers who share the durable events of one pattern, so that each is handled by one of them.
#[derive(Clone, Debug)]
pub struct Group {
    pub(super) name: Name,
    pattern: Pattern,
    start: Start,
    attempts: u64,
    ack_wait: Duration,
    pub(super) concurrency: usize,
}

/// An event that comes again unless its `receipt` is given to [`Bus::acknowledge`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// The event, with `acp.sequence` and `acp.attempt` in its metadata.
    pub event: Envelope,
    /// Its place in the stream.
    pub sequence: u64,
    /// Stands for this delivery, on any node.
    pub receipt: String,
}

/// How far a group has come.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GroupStatus {
    /// The group's name.
    pub name: String,
    /// The event types that it reads.
    pub pattern: String,
    /// How many events it has not been given yet.
    pub waiting: u64,
    /// How many it has been given and has not acknowledged.
    pub unacknowledged: u64,
    /// It is done with every event up to this sequence number.
    pub handled_to: u64,
}

/// One member's connection to its group.
pub(super) struct Member {
    bus: Bus,
    log: Arc<Log>,
    puller: Puller,
    group: Group,
    /// As the broker has it.
    pub ack_wait: Duration,
}

impl Group {
    /// The group `name`, which reads the events whose type matches `pattern`.
    pub fn new(name: impl Into<Text>, pattern: impl Into<Text>) -> Result<Self, Error> {
        let (name, pattern) = (Name::new(name)?, Pattern::new(pattern)?);
        if name.len() > MAX_NAME {
            return Err(Error::invalid(format!("a group's name has at most {MAX_NAME} bytes")));
        }
        let ack_wait = Duration::from_secs(30);
        Ok(Self { name, pattern, start: Start::First, attempts: 5, ack_wait, concurrency: 1 })
    }

    /// Where the group begins if it is new. The default is the oldest event that is kept.
    #[must_use]
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// How often an event is tried before it becomes a dead letter. The default is 5.
    #[must_use]
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: attempts.max(1).into(), ..self }
    }

    /// If the group is new, how long a member may be silent about an event before another gets it.
    /// The default is 30 s. A handler of [`Bus::subscribe_durable`] may take longer while it lives.
    #[must_use]
    pub fn ack_wait(self, ack_wait: Duration) -> Self {
        let ack_wait = ack_wait.clamp(Duration::from_millis(100), Duration::from_secs(86_400));
        Self { ack_wait, ..self }
    }

    /// Lets a handler work on several events at once, up to 256. By default it takes one by one.
    #[must_use]
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency: concurrency.clamp(1, 256), ..self }
    }
}

impl GroupStatus {
    pub(super) fn is_idle(&self) -> bool {
        self.waiting == 0 && self.unacknowledged == 0
    }
}

impl Bus {
    /// Takes up to `most` events for `group`, 100 at most, and makes the group if it is new. If none
    /// is ready, it waits up to `wait` for one.
    pub async fn pull(
        &self,
        group: &Group,
        most: usize,
        wait: Duration,
    ) -> Result<Vec<Delivery>, Error> {
        let (most, began) = (most.clamp(1, MAX_PULL), Instant::now());
        let pull = || async {
            let mut member = Member::join(self, group).await?;
            member.pull(most, wait.saturating_sub(began.elapsed())).await
        };
        self.log()?.persist(pull).await
    }

    /// Says that a delivery is handled, and returns once the broker knows.
    pub async fn acknowledge(&self, receipt: &str) -> Result<(), Error> {
        let log = self.log()?;
        log.tell(log.check(receipt)?.1, "+ACK".into()).await
    }

    /// Says that a delivery could not be handled. The event comes again after a wait that doubles
    /// from 1 s up to a minute. After its last attempt, or an `INVALID_REQUEST`, it is a dead letter.
    pub async fn reject(&self, receipt: &str, error: &Error) -> Result<(), Error> {
        let log = self.log()?;
        let (attempts, subject) = log.check(receipt)?;
        let at = Position::read(subject)?;
        if at.attempt >= attempts || error.code == Code::InvalidRequest {
            self.bury(&at, at.attempt, error).await?;
            return log.tell(subject, "+ACK".into()).await;
        }
        let delay = backoff(Duration::from_secs(1), Duration::from_secs(60), at.attempt as u32);
        // Out of step with a pull that begins now: see `consumer::LONGEST_REQUEST`.
        let delay = delay + Duration::from_millis(250);
        log.tell(subject, format!("-NAK {}", json!({"delay": delay.as_nanos() as u64}))).await
    }

    /// Every group, by name.
    pub async fn groups(&self) -> Result<Vec<GroupStatus>, Error> {
        let log = self.log()?;
        log.persist(|| log.groups_once()).await
    }

    /// Forgets a group and its place, so that no event is kept for it. It returns whether there was
    /// one. A member that still runs makes it anew.
    pub async fn remove_group(&self, name: &Name) -> Result<bool, Error> {
        let removed = self.log()?.call("CONSUMER.DELETE", Some(&escape(name)), Value::Null).await;
        Ok(unless(code::NO_CONSUMER, removed)?.is_some())
    }
}

impl Member {
    pub async fn join(bus: &Bus, group: &Group) -> Result<Self, Error> {
        let (log, consumer) = (bus.log()?, escape(&group.name));
        // Beside `all` there is `retry`, and server 2.9 takes only one filter.
        let filter = format!("{}*.{}", log.root, group.pattern);
        let info = match log.consumer(&consumer).await? {
            Some(info) => info,
            None => {
                let mut config = starting(group.start);
                config["durable_name"] = consumer.clone().into();
                config["description"] = (*group.name).into();
                config["filter_subject"] = filter.clone().into();
                config["ack_policy"] = "explicit".into();
                config["ack_wait"] = (group.ack_wait.as_nanos() as u64).into();
                config["max_waiting"] = MAX_UNACKNOWLEDGED.into();
                let create = |most: usize| {
                    let mut request = json!({"stream_name": log.name, "config": config});
                    request["config"]["max_ack_pending"] = most.into();
                    log.call("CONSUMER.DURABLE.CREATE", Some(&consumer), request)
                };
                match unless(code::TOO_MANY_UNACKNOWLEDGED, create(MAX_UNACKNOWLEDGED).await)? {
                    Some(info) => info,
                    // The server or the account allows fewer, and 0 leaves the number to them.
                    None => create(0).await?,
                }
            }
        };
        if info["config"]["filter_subject"] != filter {
            let (GroupStatus { name, pattern, .. }, asked) = (log.status(&info), &group.pattern);
            return Err(Error::invalid(format!(
                "group {name} reads {pattern}, not {asked}; use another name, or remove the group"
            )));
        }
        let ack_wait =
            info["config"]["ack_wait"].as_u64().map_or(group.ack_wait, Duration::from_nanos);
        let puller = Puller::open(log.clone(), &info).await?;
        Ok(Self { bus: bus.clone(), log, puller, group: group.clone(), ack_wait })
    }

    pub async fn pull(&mut self, most: usize, wait: Duration) -> Result<Vec<Delivery>, Error> {
        let began = Instant::now();
        loop {
            let left = wait.saturating_sub(began.elapsed());
            let (pulled, mut deliveries) = (self.puller.pull(most, left).await?, Vec::new());
            let none = pulled.is_empty();
            for message in pulled {
                deliveries.extend(self.open(message).await?);
            }
            if none || !deliveries.is_empty() {
                return Ok(deliveries);
            }
        }
    }

    /// Tells the broker that a delivery is still being worked on.
    pub async fn extend(&self, receipt: &str) -> Result<(), Error> {
        let subject = self.log.check(receipt)?.1.into();
        self.log.nats.publish(subject, None, Bytes::from_static(b"+WPI")).await
    }

    /// Makes a delivery of a message, or settles one that no handler is to see.
    async fn open(&self, message: Message) -> Result<Option<Delivery>, Error> {
        let Group { name, attempts, .. } = &self.group;
        let subject = message.reply.as_deref().unwrap_or_default();
        let (at, headers) = (Position::read(subject)?, message.headers.as_ref());
        let meant_for = headers.and_then(|headers| headers.get(FOR_GROUP));
        if meant_for.is_none_or(|group| group.as_str() == &**name) {
            match self.log.event(headers.and_then(Parts::read).as_ref(), message.payload).await {
                Ok(mut event) if at.attempt <= *attempts => {
                    event.metadata.insert(SEQUENCE, at.sequence);
                    event.metadata.insert(ATTEMPT, at.attempt);
                    let receipt = format!("{attempts}{subject}");
                    return Ok(Some(Delivery { event, sequence: at.sequence, receipt }));
                }
                Ok(_) => {
                    let error = Error::timeout("the event's last attempt was never acknowledged");
                    self.bus.bury(&at, *attempts, &error).await?;
                }
                // Only what is no event is skipped: the broker's refusal to read one may pass.
                Err(error) if is_the_brokers(&error) => return Err(error),
                Err(error) => tracing::warn!("group {name} skipped event {}: {error}", at.sequence),
            }
        }
        self.log.tell(subject, "+ACK".into()).await.map(|()| None)
    }
}

impl Log {
    pub(super) async fn consumer(&self, name: &str) -> Result<Option<Value>, Error> {
        unless(code::NO_CONSUMER, self.call("CONSUMER.INFO", Some(name), Value::Null).await)
    }

    pub(super) async fn groups_once(&self) -> Result<Vec<GroupStatus>, Error> {
        let (mut groups, mut offset) = (Vec::new(), 0);
        loop {
            let page = self.call_once("CONSUMER.LIST", None, &json!({"offset": offset})).await?;
            if page["missing"].as_array().is_some_and(|missing| !missing.is_empty()) {
                return Err(Error::transport("JetStream: some groups are offline"));
            }
            let consumers = page["consumers"].as_array().map_or(&[][..], Vec::as_slice);
            let durable = consumers.iter().filter(|it| it["config"]["durable_name"].is_string());
            groups.extend(durable.map(|info| self.status(info)));
            offset += consumers.len() as u64;
            if consumers.is_empty() || Some(offset) >= page["total"].as_u64() {
                groups.sort_by(|a, b| a.name.cmp(&b.name));
                return Ok(groups);
            }
        }
    }

    pub(super) fn status(&self, info: &Value) -> GroupStatus {
        let (config, count) = (&info["config"], |value: &Value| value.as_u64().unwrap_or(0));
        let filter = config["filter_subject"].as_str().and_then(|it| it.strip_prefix(&self.root));
        GroupStatus {
            name: config["description"].as_str().or(info["name"].as_str()).unwrap_or("").into(),
            pattern: filter.and_then(|it| it.split_once('.')).map_or(">", |it| it.1).into(),
            waiting: count(&info["num_pending"]),
            unacknowledged: count(&info["num_ack_pending"]),
            handled_to: count(&info["ack_floor"]["stream_seq"]),
        }
    }

    /// Splits a receipt of this stream into the attempts allowed and the subject that settles it.
    fn check<'a>(&self, receipt: &'a str) -> Result<(u64, &'a str), Error> {
        let (attempts, subject) = receipt.split_at(receipt.find('$').unwrap_or(0));
        let ours = receipt.len() <= 1024 && Position::read(subject)?.stream == self.name;
        let attempts = attempts.parse().ok().filter(|_| ours);
        Ok((
            attempts.ok_or_else(|| Error::invalid("this receipt is not for these events"))?,
            subject,
        ))
    }

    async fn tell(&self, subject: &str, word: String) -> Result<(), Error> {
        let (subject, word) = (Subject::from(subject), Bytes::from(word));
        self.persist(|| self.ask(subject.clone(), word.clone().into())).await.map(drop)
    }
}
