use std::time::Duration;

use http::Extensions;
use pillion_wire::{Envelope, Payload, RunId, Text, event_type};
use serde_json::Value;

use crate::Link;

/// A call's envelope and what travels beside it. It converts from a JSON value, a [`Payload`] or
/// an [`Envelope`] of the caller's own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The message. The bus fills in `from`, `to` and `tenant_id` where they are empty.
    pub envelope: Envelope,
    /// The deadline of the whole call. Without one, the target's or else the bus's applies.
    pub timeout: Option<Duration>,
    /// The longest wait for each frame of a stream.
    pub idle_timeout: Option<Duration>,
    /// The run to join, and how that is known.
    #[doc(hidden)]
    pub run: Option<(RunId, Link)>,
    /// Who is calling, as a door has established it.
    #[doc(hidden)]
    pub actor: Option<Text>,
    /// Values for a handler in this process. They are never serialised or recorded.
    #[doc(hidden)]
    pub extensions: Extensions,
}

impl Request {
    /// A request with this payload.
    pub fn new(payload: impl Into<Payload>) -> Self {
        Envelope::new(event_type::REQUEST, payload).into()
    }

    /// Sets the deadline of the whole call.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sets the longest wait for each frame of a stream.
    #[must_use]
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        Self { idle_timeout: Some(timeout), ..self }
    }

    /// Joins the run of this name.
    #[must_use]
    pub fn run(self, run: RunId) -> Self {
        Self { run: Some((run, Link::Named)), ..self }
    }

    /// Sets the session.
    #[must_use]
    pub fn session(mut self, session_id: impl Into<Text>) -> Self {
        self.envelope.session_id = Some(session_id.into());
        self
    }
}

impl From<Envelope> for Request {
    fn from(envelope: Envelope) -> Self {
        let extensions = Extensions::new();
        Self { envelope, timeout: None, idle_timeout: None, run: None, actor: None, extensions }
    }
}

impl From<Payload> for Request {
    fn from(payload: Payload) -> Self {
        Self::new(payload)
    }
}

impl From<Value> for Request {
    fn from(payload: Value) -> Self {
        Self::new(payload)
    }
}
