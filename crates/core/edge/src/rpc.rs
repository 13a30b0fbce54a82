//! JSON-RPC 2.0 messages over raw JSON. Nothing here knows of MCP.

mod endpoint;

pub use endpoint::{DIALECT, Dispatcher, Methods, events, whole};
use pillion_wire::{Payload, Text};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// One message. Its parts are kept as they were written.
#[derive(Debug)]
pub enum Message {
    /// A call that wants an answer.
    Request(Request),
    /// A call that wants none.
    Notification {
        /// What has happened.
        method: Text,
        /// Its details, or nothing.
        params: Payload,
    },
    /// An answer.
    Response {
        /// The request's id, or nothing if the peer could not read it.
        id: Payload,
        /// The result or the error.
        outcome: Result<Payload, Fault>,
    },
}

/// A call that wants an answer.
#[derive(Debug)]
pub struct Request {
    /// A string or a number, as it was written.
    pub id: Payload,
    /// What to do.
    pub method: Text,
    /// Its parameters, or nothing.
    pub params: Payload,
}

/// A JSON-RPC error object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// The kind of error.
    pub code: i64,
    /// What went wrong, for a person.
    #[serde(default)]
    pub message: String,
    /// Details for programs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<Value>>,
}

impl Fault {
    /// The message is not JSON.
    pub const PARSE: i64 = -32700;
    /// The message is not JSON-RPC.
    pub const INVALID_REQUEST: i64 = -32600;
    /// There is no such method.
    pub const NO_METHOD: i64 = -32601;
    /// The parameters are wrong.
    pub const INVALID_PARAMS: i64 = -32602;
    /// The server failed.
    pub const INTERNAL: i64 = -32603;

    /// An error without details.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    /// The answer to a method that is not served.
    pub fn no_method(method: &str) -> Self {
        Self::new(Self::NO_METHOD, format!("there is no method {method:?}"))
    }

    /// Adds details.
    #[must_use]
    pub fn with_data(self, data: Value) -> Self {
        Self { data: Some(Box::new(data)), ..self }
    }
}

impl Message {
    /// Reads one message from outside.
    pub fn parse(json: impl Into<bytes::Bytes>) -> Result<Self, Fault> {
        let (json, invalid) = (json.into(), |why: &str| Fault::new(Fault::INVALID_REQUEST, why));
        let text = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json).trim_ascii_start();
        let parts = match text.first() {
            Some(b'{') => serde_json::from_slice(text).map_err(|error| invalid(&error.to_string())),
            Some(b'[') => Err(invalid("batches are not accepted: send one message")),
            Some(_) => Err(invalid("a JSON-RPC message is an object")),
            None => Err(Fault::new(Fault::PARSE, "the message is empty")),
        };
        // Only a message that is refused is read twice, to see whether it is JSON at all.
        let parts: Parts = parts.map_err(|fault| match Payload::parse(json.clone()) {
            Ok(_) => fault,
            Err(error) => Fault::new(Fault::PARSE, error.message),
        })?;
        if parts.jsonrpc != Some("2.0") {
            return Err(invalid(r#"`jsonrpc` must be "2.0""#));
        }
        let (id, params) = (parts.id.unwrap_or_default(), parts.params.unwrap_or_default());
        match (parts.method, parts.error, parts.result) {
            (Some(method), ..) => match id.as_str().as_bytes().first() {
                None => Ok(Self::Notification { method, params }),
                Some(b'"' | b'-' | b'0'..=b'9') => {
                    Ok(Self::Request(Request { id, method, params }))
                }
                Some(_) => Err(invalid("`id` must be a string or a number")),
            },
            (None, Some(fault), _) => Ok(Self::Response { id, outcome: Err(fault) }),
            (None, None, Some(result)) => Ok(Self::Response { id, outcome: Ok(result) }),
            (None, None, None) => Err(invalid("the message has no `method`, `result` or `error`")),
        }
    }
}

/// Writes a request.
pub fn request(id: u64, method: &str, params: &impl Serialize) -> Vec<u8> {
    write(&Written { jsonrpc: "2.0", id: Some(id), method, params })
}

/// Writes a notification.
pub fn notification(method: &str, params: &impl Serialize) -> Vec<u8> {
    write(&Written { jsonrpc: "2.0", id: None, method, params })
}

/// Writes the answer to the request `id`, which is empty if it could not be read.
pub fn response(id: &Payload, outcome: &Result<Payload, Fault>) -> Vec<u8> {
    let fault;
    let (key, value) = match outcome {
        Ok(result) => (r#","result":"#, result),
        Err(error) => {
            fault = Payload::encode(error).expect("a fault holds only JSON values");
            (r#","error":"#, &fault)
        }
    };
    let [id, value] = [id, value].map(|json| if json.is_empty() { "null" } else { json.as_str() });
    one_line([r#"{"jsonrpc":"2.0","id":"#, id, key, value, "}"].concat().into_bytes())
}

#[derive(Deserialize)]
struct Parts<'a> {
    jsonrpc: Option<&'a str>,
    #[serde(default, deserialize_with = "even_null")]
    id: Option<Payload>,
    method: Option<Text>,
    params: Option<Payload>,
    #[serde(default, deserialize_with = "even_null")]
    result: Option<Payload>,
    error: Option<Fault>,
}

fn even_null<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Payload>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

#[derive(Serialize)]
struct Written<'a, P> {
    jsonrpc: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    method: &'a str,
    params: &'a P,
}

fn write(message: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::with_capacity(1024);
    serde_json::to_writer(&mut out, message).expect("parameters hold only JSON values");
    one_line(out)
}

/// Pipes and event streams are framed by lines. In valid JSON a raw line break can only be white
/// space between tokens.
fn one_line(mut json: Vec<u8>) -> Vec<u8> {
    if memchr::memchr2(b'\n', b'\r', &json).is_some() {
        json.retain(|byte| !matches!(byte, b'\n' | b'\r'));
    }
    json
}
