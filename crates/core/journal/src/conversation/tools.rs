//! A tool call that is known from a conversation: its events, and whether it is one that crossed
//! the bus.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use xxhash_rust::xxh3::xxh3_64;

use crate::call::{Call, Part, describe_arguments};
use crate::derive::{ToolCall, ToolResult, result_text};
use crate::event::{Context, Event, Provenance, SCHEMA, Source, timestamp};
use crate::json::{self, Json, Object};
use crate::redact;

/// A tool's name and arguments, apart from how they were written down.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    name: String,
    arguments: Value,
}

impl Signature {
    /// `arguments` is JSON, or any other text.
    pub fn new(name: &str, arguments: &str) -> Self {
        let arguments = match arguments.trim() {
            "" | "null" => Value::Object(Default::default()),
            text => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
        };
        Self { name: name.into(), arguments }
    }

    /// Whether `made`, a call to a bus target, carries out this call of a model's. The model may
    /// know the tool by an alias or under a prefix, and a client may fill in defaults.
    pub fn is_carried_out_by(&self, made: &Self) -> bool {
        same_tool(self, made, false)
    }

    pub(super) fn of(call: &ToolCall) -> Self {
        Self::new(&call.name, &call.arguments)
    }

    pub(super) fn started(event: &Event) -> Self {
        let data = event.fields();
        let name = data.text("tool").or_else(|| data.text("agent")).unwrap_or_default();
        Self::new(&name, data.first(&["arguments", "input"]).map_or("", RawValue::get))
    }
}

pub(crate) fn same_tool(asked: &Signature, made: &Signature, exactly: bool) -> bool {
    let plain = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let own_name = made.name.split_once('.').map_or(&*made.name, |(_, name)| name);
    let ends_in = |whole: &str, end: &str| {
        whole.strip_suffix(end).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('_'))
    };
    let same_name = || {
        let (name, alias) = (plain(&asked.name), pillion_wire::alias(&made.name));
        ends_in(&name, &plain(own_name))
            || ends_in(&name, &plain(&alias))
            || made.name.rsplit('.').next() == Some(&asked.name)
    };
    (asked.arguments == made.arguments || !exactly && fills(&made.arguments, &asked.arguments))
        && same_name()
}

/// Whether `made` is `asked` with defaults added, nulls dropped or numbers rewritten.
fn fills(made: &Value, asked: &Value) -> bool {
    let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
    match (made, asked) {
        (Value::Object(_), Value::Object(asked)) => {
            asked.iter().all(|(key, value)| value.is_null() || fills(&made[key], value))
        }
        (Value::Array(made), Value::Array(asked)) => {
            made.len() == asked.len() && made.iter().zip(asked).all(|(a, b)| fills(a, b))
        }
        (Value::Number(_), _) => number(made) == number(asked),
        _ => made == asked,
    }
}

/// A redacted tool call, and where it was asked for.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ask {
    operation: String,
    context: Context,
    pub call: ToolCall,
    /// The earliest time at which it may have been run. A client need not wait for a stream's end.
    pub since: i64,
    at: i64,
}

impl Ask {
    /// `place` tells it from the other tool calls of `model`.
    pub fn new(model: &Call, place: String, call: ToolCall, since: i64, at: i64) -> Self {
        let mut context = model.context(Part::Started);
        if model.parent.is_none() {
            context.parent_event_id.clear();
        }
        Self { operation: format!("{}.{place}", model.id), context, call, since, at }
    }

    pub fn signature(&self) -> Signature {
        Signature::of(&self.call)
    }

    /// Its start, and its end if there is a result, which came at the time given.
    pub fn events(&self, seen_in: &str, result: Option<(&ToolResult, i64)>) -> Vec<Event> {
        let data = || {
            let data = Object::default().with("operation_id", &self.operation);
            data.with("tool", &self.call.name).with("tool_call_id", &self.call.id)
        };
        let event = |part: &str, kind: &str, at: i64, data: Object| Event {
            schema: SCHEMA.into(),
            event_id: format!("{}/{part}", self.operation),
            occurred_at: timestamp(at),
            source: Source::recorder(),
            context: self.context.clone(),
            r#type: kind.into(),
            data: data.with("seen_in", seen_in).finish(),
            provenance: Provenance::Inferred,
            ..Event::default()
        };
        let started = describe_arguments(data(), &arguments(&self.call));
        let started = event("started", "tool.started", self.at, started);
        let Some((result, at)) = result else { return vec![started] };
        let output = redact::to_store(result.output.as_str());
        let (kind, data) = match result.failed {
            Some(true) => {
                let detail = result_text(&output).unwrap_or_else(|| json::display(&output));
                ("tool.failed", data().with("error_type", "tool_error").with("detail", detail))
            }
            Some(false) => ("tool.completed", data().with("output", &output)),
            None => {
                let data = data().with("output", &output);
                ("tool.completed", data.with("error_status", "unavailable"))
            }
        };
        let mut ended = event("ended", kind, at.max(self.at), data);
        ended.context.parent_event_id = started.event_id.clone();
        vec![started, ended]
    }
}

pub(crate) fn redacted(call: &ToolCall) -> ToolCall {
    let [id, name, arguments] =
        [&call.id, &call.name, &call.arguments].map(|text| redact::string(text).into_owned());
    ToolCall { id, name, arguments }
}

/// The arguments as JSON: what the model wrote, or else that as a string.
pub(super) fn arguments(call: &ToolCall) -> Json {
    let text = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
    let json = pillion_wire::Payload::parse(text.to_owned()).ok().filter(|json| !json.is_empty());
    let json = json.and_then(|json| RawValue::from_string(json.as_str().into()).ok());
    json.or_else(|| to_raw_value(text).ok()).unwrap_or_default()
}

/// Tells a result that is sent again from a new one.
pub(super) fn mark(call: &ToolCall, reply_id: Option<&str>) -> u32 {
    let parts = [&call.id, &call.name, &call.arguments, reply_id.unwrap_or_default()];
    xxh3_64(parts.join("\0").as_bytes()) as u32
}
