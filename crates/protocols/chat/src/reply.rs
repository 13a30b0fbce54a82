//! The reply to a model call: a status, headers and the provider's bytes. A provider's error is a
//! reply like any other. It takes one of two forms.
//!
//! - **Whole**: one final frame, whose payload is the JSON body. Its `chat.head` metadata holds
//!   `{"status","headers"}`, unless those are 200 and `application/json`. So any handler that
//!   returns a provider's JSON is a model.
//! - **In pieces**: `started` with that head as its payload, then deltas, then the last frame. A
//!   delta is `{"delta":"text"}`. One that is not UTF-8 is `{"bytes":["text",226,130]}`, in which
//!   what is text can still be redacted.
//!
//! A stream that is cut, malformed or reports an error ends in an error frame, after all its bytes.
//! Its `cause.whole` is true if the provider ended the body properly, and a door then does so too.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use pillion_bus::{Call, Reply};
use pillion_wire::{Envelope, Error, Payload, event_type};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::assemble::{Assembler, Completion};
use crate::call::{Api, headers_from, headers_to};
use crate::{BODY_LIMIT, encoding};

/// A reply's status and headers. The default is 200 and `application/json`.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    /// The provider's status.
    pub status: StatusCode,
    /// Its headers. Cookies, and those that describe one connection, do not travel.
    pub headers: HeaderMap,
}

/// What one frame adds to a reply.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Piece {
    /// Set on the first frame.
    pub head: Option<Head>,
    /// The next bytes of the body.
    pub bytes: Bytes,
}

impl Piece {
    /// Reads any frame of a reply. An error frame becomes the `Err`.
    pub fn read(frame: &Envelope) -> Result<Self, Error> {
        if let Some(error) = frame.error() {
            Err(error)
        } else if frame.is_final && frame.seq == 0 {
            let head = frame.metadata.get(HEAD).map_or_else(Head::default, Head::from_json);
            Ok(Self { head: Some(head), bytes: frame.payload.clone().into_bytes() })
        } else if frame.event_type == event_type::STARTED {
            Ok(Self { head: Some(Head::from_json(&frame.payload.decode()?)), ..Self::default() })
        } else if frame.event_type == event_type::DELTA {
            Ok(Self { head: None, bytes: frame.payload.decode::<Chunk>()?.into_bytes() })
        } else {
            Ok(Self::default())
        }
    }
}

/// A reply gathered from its frames, for an observer.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Transcript {
    /// The API that the frames name.
    pub api: Option<Api>,
    /// `None` if the provider never answered.
    pub head: Option<Head>,
    /// Why the call failed, or that the body was over [`BODY_LIMIT`] and only its start is here.
    pub error: Option<Error>,
    chunks: Vec<Bytes>,
    size: usize,
}

impl Transcript {
    /// Whether the reply may ask for a tool. This costs far less than reading it.
    pub(crate) fn may_ask(&self) -> bool {
        let body = self.body();
        [&b"_call"[..], b"tool_use"].iter().any(|word| memchr::memmem::find(&body, word).is_some())
    }

    /// Takes the next frame, the last one too.
    pub fn push(&mut self, frame: &Envelope) {
        self.api = self.api.or_else(|| Api::of(frame));
        match Piece::read(frame) {
            Ok(Piece { head, bytes }) => {
                self.head = self.head.take().or(head);
                self.size = self.size.saturating_add(bytes.len());
                if self.size > BODY_LIMIT {
                    self.error.get_or_insert_with(encoding::too_large);
                } else if !bytes.is_empty() {
                    self.chunks.push(bytes);
                }
            }
            Err(error) => self.error = Some(error),
        }
    }

    /// The body so far, decompressed as far as it can be.
    pub fn body(&self) -> Bytes {
        let raw = match &self.chunks[..] {
            [only] => only.clone(),
            chunks => chunks.concat().into(),
        };
        let coding = self.head.as_ref().and_then(|head| head.headers.get(CONTENT_ENCODING));
        encoding::decode(coding, raw).0
    }

    /// What the model said. The call's own error, if it had one, is the `failure`.
    pub fn completion(&self, api: Api) -> Completion {
        let mut assembler = Assembler::new(api, self.head.as_ref().unwrap_or(&Head::default()));
        for chunk in &self.chunks {
            assembler.push(chunk.clone());
        }
        let mut completion = assembler.finish();
        completion.failure = self.error.clone().or(completion.failure);
        completion
    }
}

/// Answers `call` with a body that is all there, in whichever form keeps its bytes.
pub async fn respond(call: &Call, head: &Head, body: Bytes) -> Result<Reply, Error> {
    // A broker limits the size of a message, and an envelope sent there loses its line breaks.
    let fits = call.request().reply_to.is_none()
        || (body.len() <= MAX_CHUNK && !body.contains(&b'\n') && !body.contains(&b'\r'));
    let plain = Api::of(call.request()).is_none() && head.status.is_success();
    if (fits || plain)
        && let Ok(json) = Payload::parse(body.clone())
        && (plain || json.len() == body.len())
    {
        return Ok(whole(head, json).into());
    }
    send_head(call, head).await?;
    send_bytes(call, &body).await?;
    Ok(().into())
}

/// Begins a reply in pieces. The handler then returns `()`, or an error.
pub async fn send_head(call: &Call, head: &Head) -> Result<(), Error> {
    call.started(head.to_json()).await
}

/// Sends the next bytes of the body, at once and whatever they are.
pub async fn send_bytes(call: &Call, bytes: &[u8]) -> Result<(), Error> {
    for part in bytes.chunks(MAX_CHUNK) {
        call.delta(Payload::encode(&Chunk::new(part))?).await?;
    }
    Ok(())
}

impl Default for Head {
    fn default() -> Self {
        Self::new(StatusCode::OK, JSON)
    }
}

impl Head {
    /// A head with one header.
    pub fn new(status: StatusCode, content_type: &'static str) -> Self {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self { status, headers }
    }

    /// `{"status","headers"}`.
    pub fn to_json(&self) -> Value {
        json!({"status": self.status.as_u16(), "headers": headers_to(&self.headers, travels)})
    }

    /// Reads what [`Self::to_json`] wrote. A status that cannot end an exchange reads as 502.
    pub fn from_json(head: &Value) -> Self {
        let status = u16::deserialize(&head["status"]).ok().filter(|status| *status >= 200);
        let status = status.and_then(|status| StatusCode::from_u16(status).ok());
        let headers = headers_from(head.get("headers"), travels);
        Self { status: status.unwrap_or(StatusCode::BAD_GATEWAY), headers }
    }

    fn is_usual(&self) -> bool {
        let mut kept = self.headers.iter().filter(|(name, _)| travels(name));
        self.status == StatusCode::OK
            && kept.next().is_some_and(|(name, value)| name == CONTENT_TYPE && value == JSON)
            && kept.next().is_none()
    }
}

pub(crate) const WHOLE: &str = "whole";
const HEAD: &str = "chat.head";
const JSON: &str = "application/json";

/// Escaping makes a chunk at most six times as large, which still fits a broker's usual 1 MiB.
const MAX_CHUNK: usize = 128 << 10;

pub(crate) fn whole(head: &Head, body: Payload) -> Envelope {
    let mut last = Envelope::new(event_type::FINAL, body);
    if !head.is_usual() {
        last.metadata.insert(HEAD, head.to_json());
    }
    last
}

/// Whether a header describes one connection, and so ends at a proxy.
pub(crate) fn is_hop_by_hop(name: &HeaderName) -> bool {
    let name = name.as_str();
    name.starts_with("proxy-")
        || matches!(
            name,
            "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade"
        )
}

/// The others are credentials, or speak of the provider's own host, or our server writes its own.
fn travels(name: &HeaderName) -> bool {
    !is_hop_by_hop(name)
        && !name.as_str().starts_with("access-control-")
        && !matches!(
            name.as_str(),
            "alt-svc"
                | "content-length"
                | "date"
                | "server"
                | "set-cookie"
                | "strict-transport-security"
                | "x-run-id"
        )
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Chunk<'a> {
    Delta(Cow<'a, str>),
    Bytes(Vec<Span<'a>>),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Span<'a> {
    Byte(u8),
    Text(Cow<'a, str>),
}

impl<'a> Chunk<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        if let Ok(text) = str::from_utf8(bytes) {
            return Self::Delta(text.into());
        }
        let spans = bytes.utf8_chunks().flat_map(|chunk| {
            let text = (!chunk.valid().is_empty()).then(|| Span::Text(chunk.valid().into()));
            text.into_iter().chain(chunk.invalid().iter().copied().map(Span::Byte))
        });
        Self::Bytes(spans.collect())
    }

    fn into_bytes(self) -> Bytes {
        let spans = match self {
            Self::Delta(text) => return text.into_owned().into(),
            Self::Bytes(spans) => spans,
        };
        let mut bytes = Vec::new();
        for span in spans {
            match span {
                Span::Byte(byte) => bytes.push(byte),
                Span::Text(text) => bytes.extend_from_slice(text.as_bytes()),
            }
        }
        bytes.into()
    }
}
