//! The bus over NATS.
//!
//! Between two Pillion nodes a call also has a deadline, cancellation, flow control and liveness
//! (see [`signals`]). A peer that does not offer them gets the plain protocol and no extra frames.

mod caller;
pub mod durable;
mod fleet;
mod inbox;
mod outlet;
mod parcel;
mod peers;
mod queue;
mod reorder;
mod responder;
mod settings;
mod signals;
mod subscription;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::client::traits::Publisher;
use async_nats::connection::State;
use async_nats::message::OutboundMessage;
use async_nats::{Client, Event, HeaderMap, Message, Statistics, StatusCode, Subject};
use bytes::Bytes;
use pillion_wire::Error;
use tokio::runtime::Handle;

pub(crate) use caller::remote;
pub(crate) use fleet::Fleets;
use inbox::Inbox;
pub(crate) use outlet::Outlet;
use parcel::Parcels;
use peers::Peers;
pub(crate) use responder::listen;
pub use settings::{NatsSettings, NatsTls, Retention};
pub(crate) use subscription::Events;

use crate::middleware::backoff;

/// How long the broker may take to accept a connection or to answer.
const BROKER_WAIT: Duration = Duration::from_secs(5);

/// How many messages may wait to be written. Past that, senders wait.
const UNSENT: usize = 512;

/// One connection, with the one subscription that all its calls share.
pub(crate) struct Nats {
    client: Client,
    inbox: Inbox,
    peers: Peers,
    parcels: Parcels,
    statistics: Arc<Statistics>,
    retention: Retention,
    runtime: Handle,
}

/// What a message holds.
#[derive(Clone)]
pub(crate) struct Content {
    headers: Option<HeaderMap>,
    payload: Bytes,
}

impl From<Bytes> for Content {
    fn from(payload: Bytes) -> Self {
        Self { headers: None, payload }
    }
}

impl Nats {
    pub async fn connect(settings: NatsSettings, name: &str) -> Result<Arc<Self>, Error> {
        let (servers, options) = settings.resolve().await?;
        let addresses: Vec<_> =
            servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
        let address = addresses.join(", ");
        let client = options
            .name(name)
            .connection_timeout(BROKER_WAIT)
            // A server that has vanished without closing the connection is left after three of these.
            .ping_interval(BROKER_WAIT)
            .reconnect_delay_callback(|tries| {
                backoff(Duration::from_millis(5), Duration::from_millis(500), tries as u32)
            })
            .client_capacity(UNSENT)
            // Subjects are made from checked names.
            .skip_subject_validation(true)
            .event_callback(|event| async move {
                match event {
                    Event::Connected | Event::Closed => tracing::debug!("NATS: {event}"),
                    _ => tracing::warn!("NATS: {event}"),
                }
            })
            .connect(servers)
            .await
            .map_err(|error| Error::transport(format!("cannot use NATS at {address}: {error}")))?;
        Ok(Arc::new(Self {
            inbox: Inbox::open(&client).await?,
            peers: Peers::default(),
            parcels: Parcels::default(),
            statistics: client.statistics(),
            retention: settings.durable,
            runtime: Handle::current(),
            client,
        }))
    }

    /// Whether the broker carries a message of this size.
    fn fits(&self, size: usize) -> bool {
        size <= self.client.max_payload()
    }

    /// What a plain peer, or one who sends to it, is told of a message that does not fit.
    fn too_large(&self, size: usize) -> Error {
        let limit = self.client.max_payload();
        let message = format!(
            "the message has {size} bytes; the broker's limit is {limit}, and only Pillion nodes \
             can exchange larger ones"
        );
        let error = Error::transport(message).retryable(false);
        error.with_cause("size", size).with_cause("max_payload", limit)
    }

    /// Sends a message. If nobody subscribes to `subject`, the broker says so on `reply`.
    async fn publish(
        &self,
        subject: Subject,
        reply: Option<Subject>,
        content: impl Into<Content>,
    ) -> Result<(), Error> {
        self.connected()?;
        let Content { headers, payload } = content.into();
        let message = OutboundMessage { subject, reply, payload, headers };
        self.client.publish_message(message).await.map_err(failed)
    }

    /// Sends a message and gives the first answer, or `None` if nobody subscribes to `subject`.
    async fn ask(
        &self,
        subject: Subject,
        content: impl Into<Content>,
        wait: Duration,
    ) -> Result<Option<Message>, Error> {
        let mut mailbox = self.inbox.mailbox();
        let answer = async {
            self.publish(subject, Some(mailbox.subject.clone()), content).await?;
            mailbox.next().await
        };
        let answer = tokio::time::timeout(wait, answer).await.map_err(|_| silent(wait))??;
        Ok(Some(answer).filter(|answer| answer.status != Some(StatusCode::NO_RESPONDERS)))
    }

    /// Returns once the broker has handled all that was sent before. The client's own `flush` only
    /// empties its buffer.
    pub async fn round_trip(&self) -> Result<(), Error> {
        let mut mailbox = self.inbox.mailbox();
        let echo = async {
            self.publish(mailbox.subject.clone(), None, Bytes::new()).await?;
            mailbox.next().await.map(drop)
        };
        tokio::time::timeout(BROKER_WAIT, echo).await.map_err(|_| silent(BROKER_WAIT))?
    }

    /// How often the connection has been made.
    fn connects(&self) -> u64 {
        self.statistics.connects.load(Ordering::Relaxed)
    }

    pub fn connected(&self) -> Result<(), Error> {
        match self.client.connection_state() {
            State::Disconnected => Err(Error::transport("the connection to NATS is down")),
            _ => Ok(()),
        }
    }
}

/// Whether a peer may name `subject` as a place that we send to.
fn is_inbox(subject: &str) -> bool {
    subject.starts_with("_INBOX.") && subject.bytes().all(|byte| byte.is_ascii_graphic())
}

fn silent(wait: Duration) -> Error {
    Error::transport(format!("NATS did not answer within {wait:?}"))
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::transport(format!("NATS: {error}"))
}
