use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Payload, Text};

/// Why a call failed. It is also the payload of an error frame and the body of an HTTP error.
#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error, JsonSchema)]
#[error("{code}: {message}")]
#[non_exhaustive]
pub struct Error {
    /// The kind of failure.
    pub code: Code,
    /// What went wrong, for a person.
    pub message: String,
    /// Whether the same call may succeed later.
    pub retryable: bool,
    /// Details for programs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Box<Map<String, Value>>>,
}

impl Error {
    /// An error that is retryable if its code usually is.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let retryable =
            matches!(code, Code::AgentTimeout | Code::TransportFailure | Code::BackpressureDrop);
        Self { code, message: message.into(), retryable, cause: None }
    }

    /// The caller sent something wrong.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidRequest, message)
    }

    /// The handler failed, or what it speaks to cannot be reached.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Code::AgentUnavailable, message)
    }

    /// No answer came in time.
    pub fn timeout(message: impl Into<String>) -> Self {
        Self::new(Code::AgentTimeout, message)
    }

    /// A message could not be carried.
    pub fn transport(message: impl Into<String>) -> Self {
        Self::new(Code::TransportFailure, message)
    }

    /// Overrides whether the same call may succeed later.
    #[must_use]
    pub fn retryable(self, retryable: bool) -> Self {
        Self { retryable, ..self }
    }

    /// Adds a detail to `cause`.
    #[must_use]
    pub fn with_cause(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.cause.get_or_insert_default().insert(key.to_owned(), value.into());
        self
    }

    /// Reads an error frame's payload. A peer may leave out any part of it.
    #[doc(hidden)]
    pub fn from_payload(payload: &Payload) -> Self {
        let body: Value = payload.decode().unwrap_or_default();
        let code = body["code"].as_str().filter(|code| !code.is_empty());
        let message = body["message"].as_str().filter(|message| !message.is_empty());
        Self {
            code: code.map_or(Code::AgentUnavailable, |code| Text::from(code).into()),
            message: message.unwrap_or("agent error").to_owned(),
            retryable: body["retryable"] == true,
            cause: body["cause"].as_object().filter(|c| !c.is_empty()).cloned().map(Box::new),
        }
    }

    /// The payload of an error frame.
    #[doc(hidden)]
    pub fn to_payload(&self) -> Payload {
        Payload::encode(self).expect("an error holds only JSON values")
    }
}

/// The kinds of failure on the bus.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Text", into = "Text")]
#[non_exhaustive]
#[schemars(inline)]
pub enum Code {
    /// The deadline passed.
    AgentTimeout,
    /// The handler failed or died.
    AgentUnavailable,
    /// A message could not be carried.
    TransportFailure,
    /// A limit on concurrency or buffering was reached.
    BackpressureDrop,
    /// A message could not be encoded or decoded.
    CodecFailure,
    /// Credentials were missing or refused.
    AuthFailure,
    /// The request is wrong, and would be wrong again.
    InvalidRequest,
    /// Nobody serves the target.
    NoHandler,
    /// A code outside the contract, passed on as a peer sent it.
    Other(Text),
}

impl Code {
    const KNOWN: [Self; 8] = [
        Self::AgentTimeout,
        Self::AgentUnavailable,
        Self::TransportFailure,
        Self::BackpressureDrop,
        Self::CodecFailure,
        Self::AuthFailure,
        Self::InvalidRequest,
        Self::NoHandler,
    ];

    /// The code as it is written on the wire.
    pub fn as_str(&self) -> &str {
        match self {
            Self::AgentTimeout => "AGENT_TIMEOUT",
            Self::AgentUnavailable => "AGENT_UNAVAILABLE",
            Self::TransportFailure => "TRANSPORT_FAILURE",
            Self::BackpressureDrop => "BACKPRESSURE_DROP",
            Self::CodecFailure => "CODEC_FAILURE",
            Self::AuthFailure => "AUTH_FAILURE",
            Self::InvalidRequest => "INVALID_REQUEST",
            Self::NoHandler => "NO_HANDLER",
            Self::Other(code) => code,
        }
    }

    /// The HTTP status that carries this code.
    pub fn http_status(&self) -> u16 {
        match self {
            Self::AgentTimeout => 504,
            Self::AgentUnavailable | Self::TransportFailure => 502,
            Self::BackpressureDrop => 429,
            Self::CodecFailure | Self::Other(_) => 500,
            Self::AuthFailure => 401,
            Self::InvalidRequest => 400,
            Self::NoHandler => 404,
        }
    }
}

impl From<Text> for Code {
    fn from(code: Text) -> Self {
        Self::KNOWN.into_iter().find(|known| code == known.as_str()).unwrap_or(Self::Other(code))
    }
}

impl From<Code> for Text {
    fn from(code: Code) -> Self {
        code.as_str().into()
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
