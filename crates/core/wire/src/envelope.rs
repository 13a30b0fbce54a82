use bytes::Bytes;
use bytestring::ByteString;
use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Code, Error, Metadata, Payload, Text, TraceParent, clock};

/// The event types that the protocol gives a meaning.
pub mod event_type {
    use arcstr::literal;

    use crate::Text;

    /// A request.
    pub const REQUEST: Text = Text(literal!("agent.message.received"));
    /// The optional first frame of a reply.
    pub const STARTED: Text = Text(literal!("agent.response.started"));
    /// A piece of a reply.
    pub const DELTA: Text = Text(literal!("agent.response.delta"));
    /// The last frame of a call that succeeded.
    pub const FINAL: Text = Text(literal!("agent.response.final"));
    /// The last frame of a call that failed.
    pub const ERROR: Text = Text(literal!("agent.response.error"));
    /// An agent calls a tool.
    pub const TOOL_CALL: Text = Text(literal!("agent.tool.call"));
    /// A tool answers.
    pub const TOOL_RESULT: Text = Text(literal!("agent.tool.result"));
    /// A task has begun.
    pub const TASK_CREATED: Text = Text(literal!("agent.task.created"));
    /// A task has ended.
    pub const TASK_COMPLETED: Text = Text(literal!("agent.task.completed"));
}

/// Each known event type with its `frame_type`.
const FRAME_TYPES: &[(Text, &str)] = &[
    (event_type::DELTA, "response.delta"),
    (event_type::FINAL, "response.final"),
    (event_type::REQUEST, "request"),
    (event_type::ERROR, "response.error"),
    (event_type::STARTED, "response.started"),
    (event_type::TOOL_CALL, "tool.call"),
    (event_type::TOOL_RESULT, "tool.result"),
];

/// Declares the envelope and its wire form from one list of optional text fields.
macro_rules! envelope {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// One message on the bus: a request, a frame of a reply, or an event.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct Envelope {
            /// Unique to this message; a UUIDv7 when we make it.
            pub event_id: Text,
            /// What kind of message it is; see [`event_type`].
            pub event_type: Text,
            /// When it was made.
            pub occurred_at: Timestamp,
            $($(#[$doc])* pub $field: Option<Text>,)*
            /// A frame's place in its reply, from 0.
            pub seq: u64,
            /// Whether this frame ends its reply.
            pub is_final: bool,
            /// The message itself.
            pub payload: Payload,
            /// Free-form keys.
            pub metadata: Metadata,
        }

        /// All of the wire form but the payload, which is spliced in as it stands.
        #[derive(Serialize, JsonSchema)]
        struct Head<'a> {
            spec_version: &'static str,
            schema_version: u8,
            event_id: &'a str,
            event_type: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            frame_type: Option<&'static str>,
            #[schemars(with = "crate::Rfc3339")]
            occurred_at: Timestamp,
            $(#[serde(skip_serializing_if = "str::is_empty")] $field: &'a str,)*
            #[serde(skip_serializing_if = "is_default")]
            seq: u64,
            #[serde(skip_serializing_if = "is_default")]
            is_final: bool,
            #[serde(skip_serializing_if = "Metadata::is_empty")]
            #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
            metadata: &'a Metadata,
        }

        /// Peers check neither versions nor required fields, so we accept what they accept.
        #[derive(Default, Deserialize)]
        #[serde(default, expecting = "an envelope object")]
        struct Received<'a> {
            event_id: Option<Text>,
            event_type: Option<Text>,
            #[serde(borrow)]
            frame_type: Option<&'a RawValue>,
            occurred_at: Option<Timestamp>,
            $($field: Option<Text>,)*
            seq: Option<u64>,
            is_final: Option<bool>,
            #[serde(borrow)]
            payload: Option<&'a RawValue>,
            metadata: Metadata,
        }

        impl Envelope {
            /// A new message with a fresh id and the present time.
            pub fn new(event_type: impl Into<Text>, payload: impl Into<Payload>) -> Self {
                let occurred_at = Timestamp::now();
                Self {
                    event_id: clock::event_id(occurred_at),
                    event_type: event_type.into(),
                    occurred_at,
                    $($field: None,)*
                    seq: 0,
                    is_final: false,
                    payload: payload.into(),
                    metadata: Metadata::default(),
                }
            }

            fn head(&self) -> Head<'_> {
                Head {
                    spec_version: "acp/1.0",
                    schema_version: 1,
                    event_id: &self.event_id,
                    event_type: &self.event_type,
                    frame_type: self.frame_type(),
                    occurred_at: self.occurred_at,
                    $($field: self.$field.as_deref().unwrap_or_default(),)*
                    seq: self.seq,
                    is_final: self.is_final,
                    metadata: &self.metadata,
                }
            }
        }

        impl Received<'_> {
            fn into_envelope(self, payload: Payload) -> Envelope {
                let by_frame = || {
                    let frame_type: Text = serde_json::from_str(self.frame_type?.get()).ok()?;
                    FRAME_TYPES.iter().find(|known| frame_type == known.1)
                };
                Envelope {
                    event_id: present(self.event_id)
                        .unwrap_or_else(|| clock::event_id(Timestamp::now())),
                    event_type: present(self.event_type)
                        .or_else(|| by_frame().map(|known| known.0.clone()))
                        .unwrap_or_default(),
                    occurred_at: self.occurred_at.unwrap_or_else(Timestamp::now),
                    $($field: present(self.$field),)*
                    seq: self.seq.unwrap_or_default(),
                    is_final: self.is_final.unwrap_or_default(),
                    payload,
                    metadata: self.metadata,
                }
            }
        }
    };
}

envelope! {
    /// The trace, as 32 hex digits.
    trace_id,
    /// The span, as 16 hex digits.
    span_id,
    /// W3C trace context.
    traceparent,
    /// The caller's session.
    session_id,
    /// The conversation within it.
    conversation_id,
    /// On a reply frame, the `event_id` of the request.
    correlation_id,
    /// The broker subject that replies go to.
    reply_to,
    /// The sender's agent id.
    from,
    /// The target, or on a reply the caller.
    to,
    /// Where the message came in, such as a chat product.
    channel,
    /// The tenant.
    tenant_id,
    /// The person on whose behalf it is sent.
    user_id,
}

impl Envelope {
    /// Reads one message. The payload shares the bytes of `message`.
    pub fn decode(message: impl Into<Bytes>) -> Result<Self, Error> {
        let refuse = |why: String| Error::new(Code::CodecFailure, format!("bad envelope: {why}"));
        let text = ByteString::try_from(message.into()).map_err(|e| refuse(e.to_string()))?;
        if !text.trim_ascii_start().starts_with('{') {
            return Err(refuse("it is not a JSON object".into()));
        }
        let received: Received = serde_json::from_str(&text).map_err(|e| refuse(e.to_string()))?;
        let payload = match received.payload {
            Some(raw) => Payload::within_depth(text.slice_ref(raw.get()))?,
            None => Payload::default(),
        };
        Ok(received.into_envelope(payload))
    }

    /// The wire form, which is always one line.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.payload.len() + 640);
        self.encode_into(&mut out);
        out
    }

    /// Appends the wire form to `out`.
    #[doc(hidden)]
    pub fn encode_into(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, &self.head()).expect("the head holds only JSON values");
        if self.payload.is_empty() {
            return;
        }
        out.pop();
        out.extend_from_slice(br#","payload":"#);
        // In valid JSON a raw line break can only be white space between tokens.
        let mut rest = self.payload.as_str().as_bytes();
        while let Some(at) = memchr::memchr2(b'\n', b'\r', rest) {
            out.extend_from_slice(&rest[..at]);
            rest = &rest[at + 1..];
        }
        out.extend_from_slice(rest);
        out.push(b'}');
    }

    /// The `frame_type` that goes with this message. A last frame of a type of the handler's own
    /// counts as `response.final`, since the schema wants every last frame marked as one.
    #[doc(hidden)]
    pub fn frame_type(&self) -> Option<&'static str> {
        let known = FRAME_TYPES.iter().find(|known| known.0 == self.event_type).map(|k| k.1);
        match known {
            Some("response.final" | "response.error" | "tool.result") => known,
            _ if self.is_final => Some("response.final"),
            _ => known,
        }
    }

    /// The last frame of the reply to a `request` that failed.
    #[doc(hidden)]
    pub fn failure(request: &Self, responder: &Text, error: &Error) -> Self {
        let mut frame = Self::new(event_type::ERROR, error.to_payload());
        frame.answer(request, responder);
        frame.is_final = true;
        frame
    }

    /// The failure that this frame reports, if it is an error frame.
    pub fn error(&self) -> Option<Error> {
        (self.event_type == event_type::ERROR).then(|| Error::from_payload(&self.payload))
    }

    /// The trace context, if it is present and valid.
    #[doc(hidden)]
    pub fn trace(&self) -> Option<TraceParent> {
        TraceParent::parse(self.traceparent.as_deref()?)
    }

    /// Takes session and trace context from `parent`, where this message has none of its own.
    #[doc(hidden)]
    pub fn inherit(&mut self, parent: &Self) {
        fill(&mut self.session_id, &parent.session_id);
        fill(&mut self.conversation_id, &parent.conversation_id);
        // The three trace fields describe one span, so they are never mixed from two.
        if self.traceparent.is_none() && self.trace_id.is_none() {
            self.traceparent.clone_from(&parent.traceparent);
            self.trace_id.clone_from(&parent.trace_id);
            self.span_id.clone_from(&parent.span_id);
        }
    }

    /// Makes this message a frame of the reply to `request`, filling in what it leaves empty.
    #[doc(hidden)]
    pub fn answer(&mut self, request: &Self, responder: &Text) {
        self.inherit(request);
        self.correlation_id = Some(request.event_id.clone());
        self.reply_to = None;
        self.from.get_or_insert_with(|| responder.clone());
        fill(&mut self.to, &request.from);
        fill(&mut self.tenant_id, &request.tenant_id);
        fill(&mut self.user_id, &request.user_id);
        fill(&mut self.channel, &request.channel);
        if self.metadata.is_empty() && request.metadata.is_empty() {
            return;
        }
        let own = std::mem::replace(&mut self.metadata, request.metadata.without_runtime_keys());
        for (key, value) in own.without_runtime_keys().iter() {
            self.metadata.insert(key, value.clone());
        }
    }
}

fn present(text: Option<Text>) -> Option<Text> {
    text.filter(|text| !text.is_empty())
}

fn fill(field: &mut Option<Text>, value: &Option<Text>) {
    if field.is_none() {
        field.clone_from(value);
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl JsonSchema for Envelope {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Envelope".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Head::json_schema(generator).to_value();
        schema["description"] = "One message on the bus: a request, a frame or an event.".into();
        schema["properties"]["payload"] = serde_json::json!({});
        schema.try_into().expect("it is an object")
    }
}
