//! The bus over NATS.
//!
//! Between two Pillion nodes a call also has a deadline, cancellation, flow control and liveness
//! (see [`signals`]). A peer that does not offer them gets the plain protocol and no extra frames.

mod caller;
mod inbox;
mod peers;
mod queue;
mod reorder;
mod responder;
mod signals;
mod subscription;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectOptions, Event, ServerAddr, Statistics, Subject};
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use pillion_wire::{Envelope, Error};

pub(crate) use caller::remote;
use inbox::Inbox;
use peers::Peers;
pub(crate) use responder::{Outlet, listen};
pub(crate) use subscription::Events;

/// How long the broker may take to accept a connection or to answer.
const BROKER_WAIT: Duration = Duration::from_secs(5);

/// How many messages may wait to be written. Past that, senders wait.
const UNSENT: usize = 512;

/// One connection, with the one subscription that all its calls share.
pub(crate) struct Nats {
    client: Client,
    inbox: Inbox,
    peers: Peers,
    statistics: Arc<Statistics>,
}

impl Nats {
    pub async fn connect(url: &str, name: &str) -> Result<Arc<Self>, Error> {
        let (server, options) = split_credentials(url)?;
        let address = format!("{}:{}", server.host(), server.port());
        let client = options
            .name(name)
            .connection_timeout(BROKER_WAIT)
            .client_capacity(UNSENT)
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
        let statistics = client.statistics();
        Ok(Arc::new(Self { client, inbox, peers: Peers::default(), statistics }))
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

/// Takes the credentials out of `url`, so that no error or log can repeat them.
fn split_credentials(url: &str) -> Result<(ServerAddr, ConnectOptions), Error> {
    let bad = |error| Error::invalid(format!("bad NATS URL: {error}"));
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    // Such a URL would parse with a part of the password as its host.
    if after_scheme.rsplit_once('@').is_some_and(|(user, _)| user.contains(['/', '?', '#'])) {
        return Err(Error::invalid("bad NATS URL: percent-encode / ? and # in its credentials"));
    }
    let server: ServerAddr = url.parse().map_err(bad)?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let options = match (server.username(), server.password()) {
        (Some(user), Some(password)) => {
            ConnectOptions::with_user_and_password(decoded(user), decoded(password))
        }
        (Some(token), None) => ConnectOptions::with_token(decoded(token)),
        _ => ConnectOptions::new(),
    };
    let mut url = server.into_inner();
    url.set_password(None)
        .and_then(|()| url.set_username(""))
        .map_err(|()| Error::invalid("bad NATS URL: it has no host"))?;
    Ok((ServerAddr::from_url(url).map_err(bad)?, options))
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::transport(format!("NATS: {error}"))
}
