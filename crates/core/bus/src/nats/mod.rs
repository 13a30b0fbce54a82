//! The bus over NATS.
//!
//! Between two Pillion nodes a call also has a deadline, cancellation, flow control and liveness
//! (see [`signals`]). A peer that does not offer them gets the plain protocol and no extra frames.

mod caller;
mod inbox;
mod reorder;
mod responder;
mod signals;

use std::sync::Arc;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectOptions, Event, ServerAddr, Subject, Subscriber};
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use pillion_wire::{Envelope, Error, Name};

pub(crate) use caller::remote;
use inbox::Inbox;
pub(crate) use responder::{Outlet, listen};

/// How long the broker may take to accept a connection or to answer.
const BROKER_WAIT: Duration = Duration::from_secs(5);

/// One connection, with the one subscription that all its calls share.
pub(crate) struct Nats {
    client: Client,
    inbox: Inbox,
}

impl Nats {
    pub async fn connect(url: &str, name: &str) -> Result<Arc<Self>, Error> {
        // No message repeats the URL, which may hold a password.
        let server: ServerAddr =
            url.parse().map_err(|error| Error::invalid(format!("bad NATS URL: {error}")))?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let options = match (server.username(), server.password()) {
            (Some(user), Some(password)) => {
                ConnectOptions::with_user_and_password(decoded(user), decoded(password))
            }
            (Some(token), None) => ConnectOptions::with_token(decoded(token)),
            _ => ConnectOptions::new(),
        };
        let address = format!("{}:{}", server.host(), server.port());
        let client = options
            .name(name)
            .connection_timeout(BROKER_WAIT)
            // Subjects are made from checked names.
            .skip_subject_validation(true)
            .event_callback(|event| async move {
                match event {
                    Event::Connected | Event::Closed => tracing::debug!("NATS: {event}"),
                    _ => tracing::warn!("NATS: {event}"),
                }
            })
            .connect(server)
            .await
            .map_err(|error| Error::transport(format!("cannot use NATS at {address}: {error}")))?;
        let inbox = Inbox::open(&client).await?;
        Ok(Arc::new(Self { client, inbox }))
    }

    /// Subscribes, and returns once the broker knows of it.
    pub async fn subscribe(
        &self,
        subject: String,
        queue_group: Option<&Name>,
    ) -> Result<Subscriber, Error> {
        self.connected()?;
        let subscriber = match queue_group {
            Some(group) => self.client.queue_subscribe(subject, group.to_string()).await,
            None => self.client.subscribe(subject).await,
        };
        let subscriber = subscriber.map_err(failed)?;
        self.round_trip().await?;
        Ok(subscriber)
    }

    /// The wire form of `envelope`, if the broker will carry it.
    pub fn encode(&self, envelope: &Envelope) -> Result<Bytes, Error> {
        let message = envelope.encode();
        let (size, limit) = (message.len(), self.client.max_payload());
        if size > limit {
            let message = format!("the message has {size} bytes; the broker's limit is {limit}");
            let error = Error::transport(message).retryable(false);
            return Err(error.with_cause("size", size).with_cause("max_payload", limit));
        }
        Ok(message.into())
    }

    /// Sends a message. If nobody subscribes to `subject`, the broker says so on `reply`.
    pub async fn publish(
        &self,
        subject: Subject,
        reply: Option<Subject>,
        message: Bytes,
    ) -> Result<(), Error> {
        self.connected()?;
        match reply {
            Some(reply) => self.client.publish_with_reply(subject, reply, message).await,
            None => self.client.publish(subject, message).await,
        }
        .map_err(failed)
    }

    /// Returns once the broker has handled all that was sent before. The client's own `flush` only
    /// empties its buffer.
    pub async fn round_trip(&self) -> Result<(), Error> {
        let mut mailbox = self.inbox.mailbox();
        let echo = async {
            self.publish(mailbox.subject.clone(), None, Bytes::new()).await?;
            mailbox.next().await.map(drop)
        };
        let silent = |_| Error::transport(format!("NATS did not answer within {BROKER_WAIT:?}"));
        tokio::time::timeout(BROKER_WAIT, echo).await.map_err(silent)?
    }

    pub fn connected(&self) -> Result<(), Error> {
        match self.client.connection_state() {
            State::Disconnected => Err(Error::transport("the connection to NATS is down")),
            _ => Ok(()),
        }
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::transport(format!("NATS: {error}"))
}
