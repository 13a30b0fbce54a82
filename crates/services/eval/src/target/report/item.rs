//! One thing that an agent reports, before the collector has compared it with earlier ones.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::evidence::Body;

#[derive(Clone)]
pub(super) struct Item {
    pub body: Body,
    pub attributes: Map<String, Value>,
    pub at: Option<Timestamp>,
    pub repeats: Repeats,
    /// Its place in the report, once the collector has given it one.
    pub name: String,
}

/// How a stream tells of one thing more than once.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeats {
    /// It does not.
    Never,
    /// Under the same call id.
    ById,
    /// Under the same `message_id`, or for a call with the same id, name and arguments.
    ByMessage,
}

impl Item {
    pub fn new(body: Body, attributes: Map<String, Value>) -> Self {
        Self { body, attributes, at: None, repeats: Repeats::Never, name: String::new() }
    }

    pub fn delta(&self) -> Option<&str> {
        match &self.body {
            Body::MessageDelta { delta, .. } => Some(delta),
            _ => None,
        }
    }

    /// Adds `next` to this delta, if both are pieces of one message.
    pub fn extend(&mut self, next: &Self) -> bool {
        match (&mut self.body, &next.body) {
            (
                Body::MessageDelta { role, delta },
                Body::MessageDelta { role: same, delta: more },
            ) if role == same && self.attributes == next.attributes => {
                delta.push_str(more);
                true
            }
            _ => false,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an event with `type` and `data`")]
struct Given {
    r#type: String,
    data: Map<String, Value>,
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    occurred_at: Option<Timestamp>,
}

/// The schema of what [`read`] takes.
pub struct Reported;

impl JsonSchema for Reported {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "ReportedEvent".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Body::each_within::<Given>(generator)
    }
}

/// Reads an event of the evidence protocol. Its lengths are free: they are bounded when it is read.
pub(super) fn read(event: &Value) -> Result<Vec<Item>, String> {
    let Given { r#type, mut data, occurred_at: at } =
        Given::deserialize(event).map_err(|why| why.to_string())?;
    let attributes = match data.shift_remove("attributes") {
        Some(Value::Object(attributes)) => attributes,
        None | Some(Value::Null) => Map::new(),
        Some(_) => return Err("`data.attributes` must be an object".into()),
    };
    data.retain(|key, value| !value.is_null() || key == "result");
    let body = serde_json::from_value(json!({"type": r#type, "data": data}));
    let body: Body = body.map_err(|why| why.to_string())?;
    match &body {
        Body::Message { text, .. } | Body::MessageDelta { delta: text, .. } if text.is_empty() => {
            return Ok(Vec::new());
        }
        // The collector pairs a result with its call, and makes up an id that is missing.
        Body::ToolResult { .. } => {}
        body => {
            body.validate(|key, text, least, _| match text.len() < least && key != "call_id" {
                true => Err(format!("`{key}` must not be empty")),
                false => Ok(()),
            })?
        }
    }
    Ok(vec![Item { at, ..Item::new(body, attributes) }])
}

/// The string at `value`, unless it is empty.
pub(super) fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(Into::into)
}
