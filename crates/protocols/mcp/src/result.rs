//! A tool's result as MCP writes it and as the bus does, and the way from each to the other.

use std::borrow::Cow;

use pillion_edge::rpc::Fault;
use pillion_edge::secrets::scrubbed;
use pillion_wire::{Code, Error, Payload};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

/// The kinds of content that the bus carries as they are. Any other is wrapped as `data`.
const PLAIN_KINDS: [&str; 3] = ["text", "image", "resource"];

/// Turns a server's result into a reply on the bus, or into an error if the tool says it failed.
/// With `lift_text`, a lone text item is repeated as `text`.
pub fn to_bus(result: &Payload, lift_text: bool) -> Result<Payload, Error> {
    let unreadable = |error: Error| crate::client::unreadable(&error.message);
    let read: Read = result.decode().map_err(unreadable)?;
    let content = read.content.unwrap_or_default();
    let items = content.into_iter().map(Item::read).collect::<Result<Vec<_>, _>>();
    let items = items.map_err(unreadable)?;
    if read.is_error == Some(true) {
        return Err(tool_failure(result, &items));
    }
    // The protocol's own keys describe one connection, not the result.
    let mut meta = read.meta.unwrap_or_default();
    meta.retain(|key, _| !key.starts_with("io.modelcontextprotocol/"));
    Payload::encode(&OnBus {
        content: items.iter().map(Item::wrapped).collect(),
        structured: read.structured,
        meta,
        text: match &items[..] {
            [only] if lift_text && only.kind == "text" => only.text,
            _ => None,
        },
    })
}

/// Where a reply on the bus came from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// An MCP server, by way of [`to_bus`].
    Mcp,
    /// Any other tool.
    Tool,
    /// An agent.
    Agent,
}

/// Turns the end of a call on the bus into what an MCP client gets. A failure is a result too, so
/// that a model can read it, unless it began as a JSON-RPC error.
pub fn from_bus(
    end: Result<Payload, Error>,
    from: Origin,
    stateless: bool,
) -> Result<Payload, Fault> {
    let (payload, is_error, from) = match end.map_err(scrubbed) {
        Ok(payload) => (payload, false, from),
        Err(mut error) => {
            let mut cause = error.cause.take().filter(|_| from == Origin::Mcp).unwrap_or_default();
            if let Some(fault) = cause.get("rpc").and_then(|rpc| Fault::deserialize(rpc).ok()) {
                return Err(fault);
            }
            match (cause.remove("result"), &error.code) {
                (Some(result), _) => (result.into(), true, Origin::Mcp),
                (None, Code::InvalidRequest) => (json!(error.message).into(), true, Origin::Tool),
                (None, _) => (json!(error.to_string()).into(), true, Origin::Tool),
            }
        }
    };
    let written = write(&payload, from).and_then(|mut result| {
        result.is_error = is_error;
        result.kind = stateless.then_some("complete");
        // Before the stateless revision, clients refuse anything but an object here.
        result.structured = result.structured.filter(|s| stateless || s.get().starts_with('{'));
        Payload::encode(&result)
    });
    written.map_err(|error| Fault::new(Fault::INTERNAL, error.message))
}

fn write(payload: &Payload, from: Origin) -> Result<OverMcp<'_>, Error> {
    let mut result = OverMcp::default();
    if from == Origin::Mcp {
        let read: Read = payload.decode()?;
        for item in read.content.unwrap_or_default() {
            // A search costs far less than reading a large text.
            let has_data = memchr::memmem::find(item.get().as_bytes(), br#""data""#).is_some();
            result.content.push(Content::Raw(if has_data {
                Item::read(item)?.unwrapped()
            } else {
                item
            }));
        }
        result.structured = read.structured;
        result.meta = read.meta.or(read.bus_meta).unwrap_or_default();
    } else if !payload.is_empty() {
        let whole: &RawValue = payload.decode()?;
        let said =
            if from == Origin::Agent { Item::read(whole).ok().and_then(|i| i.text) } else { None };
        result.content.push(
            match said.or(Some(whole)).filter(|text| text.get().starts_with('"')) {
                Some(text) => Content::Said { r#type: "text", text },
                None => {
                    result.structured = Some(whole);
                    Content::Json { r#type: "text", text: payload.as_str() }
                }
            },
        );
    }
    Ok(result)
}

/// `cause.source` tells it from a caller's mistake, and `cause.result` keeps all that the tool said.
fn tool_failure(result: &Payload, items: &[Item]) -> Error {
    let texts = items.iter().filter(|item| item.kind == "text");
    let texts: Vec<String> =
        texts.filter_map(|i| serde_json::from_str(i.text?.get()).ok()).collect();
    let message = match crate::excerpt(&texts.join("\n")) {
        said if said.is_empty() => "the tool failed without saying why".into(),
        said => said,
    };
    let error = Error::invalid(message).with_cause("source", "tool");
    match result.decode::<Value>() {
        Ok(result) => error.with_cause("result", result),
        Err(_) => error,
    }
}

/// Either form of a result.
#[derive(Deserialize)]
#[serde(expecting = "a tool's result")]
struct Read<'a> {
    #[serde(borrow)]
    content: Option<Vec<&'a RawValue>>,
    #[serde(borrow, rename = "structuredContent")]
    structured: Option<&'a RawValue>,
    #[serde(rename = "isError")]
    is_error: Option<bool>,
    #[serde(rename = "_meta")]
    meta: Option<Map<String, Value>>,
    #[serde(rename = "meta")]
    bus_meta: Option<Map<String, Value>>,
}

#[derive(Serialize)]
struct OnBus<'a> {
    content: Vec<Content<'a>>,
    #[serde(rename = "structuredContent", skip_serializing_if = "Option::is_none")]
    structured: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    meta: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a RawValue>,
}

#[derive(Default, Serialize)]
struct OverMcp<'a> {
    #[serde(rename = "resultType", skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    content: Vec<Content<'a>>,
    #[serde(rename = "structuredContent", skip_serializing_if = "Option::is_none")]
    structured: Option<&'a RawValue>,
    #[serde(rename = "isError")]
    is_error: bool,
    #[serde(rename = "_meta", skip_serializing_if = "Map::is_empty")]
    meta: Map<String, Value>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Raw(&'a RawValue),
    Wrapped { r#type: &'a str, data: &'a RawValue },
    Said { r#type: &'a str, text: &'a RawValue },
    Json { r#type: &'a str, text: &'a str },
}

#[derive(Deserialize)]
#[serde(expecting = "a content item")]
struct Item<'a> {
    #[serde(borrow, default, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    #[serde(skip, default = "null")]
    whole: &'a RawValue,
}

fn null<'a>() -> &'a RawValue {
    RawValue::NULL
}

impl<'a> Item<'a> {
    fn read(whole: &'a RawValue) -> Result<Self, Error> {
        let item = serde_json::from_str(whole.get()).map_err(|e| Error::invalid(e.to_string()))?;
        Ok(Self { whole, ..item })
    }

    fn wrapped(&self) -> Content<'_> {
        match PLAIN_KINDS.contains(&&*self.kind) {
            true => Content::Raw(self.whole),
            false => Content::Wrapped { r#type: &self.kind, data: self.whole },
        }
    }

    fn unwrapped(&self) -> &'a RawValue {
        let is_wrapped = |data: &&RawValue| data.get().starts_with('{');
        self.data
            .filter(is_wrapped)
            .filter(|_| !PLAIN_KINDS.contains(&&*self.kind))
            .unwrap_or(self.whole)
    }
}
