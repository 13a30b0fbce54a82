//! What the client and the server both know of MCP: revisions, `_meta` keys and headers.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderName, HeaderValue};
use pillion_wire::{Payload, Text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The revision without a handshake, in which every request describes itself.
pub const STATELESS: &str = "2026-07-28";
/// The revisions that open with `initialize`, newest first.
pub const HANDSHAKE: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

pub const HEADER_MISMATCH: i64 = -32020;
pub const UNSUPPORTED_VERSION: i64 = -32022;

pub const VERSION_HEADER: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const SESSION_HEADER: HeaderName = HeaderName::from_static("mcp-session-id");
pub const METHOD_HEADER: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME_HEADER: HeaderName = HeaderName::from_static("mcp-name");

pub const CANCELLED: &str = "notifications/cancelled";
pub const INITIALIZED: &str = "notifications/initialized";
pub const PROGRESS: &str = "notifications/progress";
pub const RESOURCE_UPDATED: &str = "notifications/resources/updated";
pub const SUBSCRIBED: &str = "notifications/subscriptions/acknowledged";
pub const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

/// The `_meta` of a request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Text>,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Payload>,
    #[serde(rename = "io.modelcontextprotocol/clientInfo", skip_deserializing)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<Payload>,
    #[serde(rename = "progressToken", skip_serializing_if = "Option::is_none")]
    pub progress_token: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<Text>,
    #[serde(rename = "agent/run_id", skip_serializing_if = "Option::is_none")]
    pub run_id: Option<Text>,
}

/// How we name ourselves, as a client and as a server.
pub fn implementation() -> Value {
    json!({"name": "pillion", "version": env!("CARGO_PKG_VERSION")})
}

/// Puts any text in a header, as Base64 where it would not survive as it is.
pub fn encode_header(text: &str) -> HeaderValue {
    let plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && unwrap_base64(text).is_none();
    let value: Cow<str> =
        if plain { text.into() } else { format!("=?base64?{}?=", STANDARD.encode(text)).into() };
    HeaderValue::from_str(&value).expect("it is printable ASCII")
}

/// The reverse of [`encode_header`].
pub fn decode_header(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?;
    match unwrap_base64(text) {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned),
        None => Some(text.into()),
    }
}

fn unwrap_base64(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}
