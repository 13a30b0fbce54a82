//! Durable events, which JetStream keeps until they are handled.

mod consumer;
mod group;
mod letters;
mod log;
mod replay;
mod worker;

use std::str::FromStr;
use std::sync::Arc;

use async_nats::HeaderMap;
use foldhash::HashMap;
use parking_lot::RwLock;
use pillion_wire::{Envelope, Error, Tenant, Text, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::group::{Delivery, Group, GroupStatus};
pub use self::letters::Letter;
pub(crate) use self::log::{Log, Parts};
pub use self::replay::Replay;
use super::Nats;
use crate::{Bus, Call};

/// The metadata key of an event's place in its stream.
pub const SEQUENCE: &str = "acp.sequence";

/// The metadata key that says how often a group has been given an event, from 1.
pub const ATTEMPT: &str = "acp.attempt";

/// The most bytes in the id of a durable event.
const MAX_ID: usize = 256;

/// The broker's word that it has an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Stored {
    /// The event's place in its stream.
    pub sequence: u64,
    /// Whether it had an event of that id already, and kept that one.
    pub duplicate: bool,
}

/// Where reading begins. As text it is `first`, `new`, a sequence number or an RFC 3339 time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, !try_from, with = "String")]
#[schemars(description = "`first`, `new`, a sequence number or a time.")]
#[non_exhaustive]
pub enum Start {
    /// At the oldest event that is kept.
    First,
    /// After the newest.
    New,
    /// At this sequence number.
    Sequence(u64),
    /// At the first event stored at or after this time.
    Time(Timestamp),
}

/// The streams of each tenant: its events, and its dead letters.
#[derive(Default)]
pub(crate) struct Logs(RwLock<HashMap<Text, [Arc<Log>; 2]>>);

impl Bus {
    /// Stores an event, and returns once the broker has it. Groups get it at least once, and plain
    /// subscribers at most once. While the broker is away it tries for 10 s.
    ///
    /// After an error the event may or may not be stored. Publish it again with the same
    /// `event_id`: the broker keeps only one.
    pub async fn publish_durable(&self, mut event: Envelope) -> Result<Stored, Error> {
        let id = &event.event_id;
        if id.is_empty() || id.len() > MAX_ID || id.trim() != &**id || id.contains(char::is_control)
        {
            return Err(Error::invalid(format!(
                "an event id has 1 to {MAX_ID} bytes of printable text, without white space around it"
            )));
        }
        if let Some(parent) = Call::current() {
            event.inherit(parent.request());
        }
        event.metadata = event.metadata.without_runtime_keys();
        let named = event.tenant_id.clone().filter(|tenant| !tenant.is_empty());
        let named = named.map(Tenant::new).transpose()?.map(|tenant| self.for_tenant(tenant));
        let log = named.as_ref().unwrap_or(self).log()?;
        log.store("all", &event, &event.event_id, HeaderMap::new()).await
    }

    /// The stream of this tenant's events, or with `dead` of its dead letters.
    pub(crate) fn log_on(&self, nats: &Arc<Nats>, dead: bool) -> Arc<Log> {
        let logs = &self.shared.logs.0;
        if let Some(logs) = logs.read().get(self.tenant_key()) {
            return logs[usize::from(dead)].clone();
        }
        let root = |section| self.subject(None, section, "").expect("the tenant is a checked one");
        let log = |(own, plain)| Arc::new(Log::new(nats.clone(), root(own), root(plain)));
        let both = || [("_durable", "events"), ("_dead", "dlq")].map(log);
        logs.write().entry(self.tenant_key().into()).or_insert_with(both)[usize::from(dead)].clone()
    }

    fn log(&self) -> Result<Arc<Log>, Error> {
        Ok(self.log_on(self.broker()?, false))
    }

    fn dead_log(&self) -> Result<Arc<Log>, Error> {
        Ok(self.log_on(self.broker()?, true))
    }

    fn broker(&self) -> Result<&Arc<Nats>, Error> {
        self.shared.nats.as_ref().ok_or_else(|| {
            Error::unavailable(
                "durable events need a NATS server with JetStream, and this bus is in memory; \
                 set `nats` or --nats",
            )
        })
    }
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match &*text.trim().to_ascii_lowercase() {
            "first" | "0" => Ok(Self::First),
            "new" => Ok(Self::New),
            _ => (text.trim().parse().map(Self::Sequence).ok())
                .or_else(|| text.trim().parse().map(Self::Time).ok())
                .ok_or_else(|| {
                    "expected `first`, `new`, a sequence number or a time such as \
                     2030-01-31T09:00:00Z"
                        .into()
                }),
        }
    }
}

impl TryFrom<String> for Start {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl std::fmt::Display for Start {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::First => f.write_str("first"),
            Self::New => f.write_str("new"),
            Self::Sequence(sequence) => sequence.fmt(f),
            Self::Time(time) => time.fmt(f),
        }
    }
}
