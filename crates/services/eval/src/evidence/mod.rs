//! `target-evidence-v1`: the messages and tool calls of one run, as a Target gives them.

mod rules;

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, json};

/// The value of [`Evidence::schema_version`].
pub const SCHEMA: &str = "target-evidence-v1";
/// The most events in a document.
pub const MAX_EVENTS: usize = 5000;
/// The most bytes in a document, as compact JSON.
pub const MAX_BYTES: usize = 4 << 20;
/// The most characters in a string.
pub const MAX_TEXT: usize = 32_768;
/// The most items in a list, or keys in an object.
pub const MAX_ITEMS: usize = 100;
/// How a string ends that was cut.
pub const TRUNCATED: &str = "\n[truncated]";
/// What stands for a container that was nested too deeply.
pub const TOO_DEEP: &str = "[truncated:depth]";
/// What stands for a secret.
pub const REDACTED: &str = "[redacted]";

/// The document. Reading one checks its shape; [`Evidence::validate`] checks the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    /// Always [`SCHEMA`]: `target-evidence-v1`.
    pub schema_version: String,
    /// The run that it is about.
    pub run_id: String,
    /// The case that the run answered.
    pub case_id: String,
    /// Always [`Tier::L2`].
    pub assurance_level: Tier,
    /// What was watched. A channel with no events says that nothing happened on it.
    pub observed_channels: Vec<Channel>,
    /// When the run began.
    #[serde(serialize_with = "milliseconds")]
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub started_at: Timestamp,
    /// When it ended.
    #[serde(serialize_with = "milliseconds")]
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub finished_at: Timestamp,
    /// What happened, in order.
    pub events: Vec<Event>,
}

/// How much of a run is known.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Tier {
    /// The final answer.
    L1,
    /// Also the messages and tool calls.
    L2,
    /// Also the state of the environment, as a state controller verified it.
    L3,
}

/// A kind of activity that can be watched. They sort as their names do.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    /// Changes to files.
    Files,
    /// What was said.
    Messages,
    /// Calls of tools and commands.
    Tools,
}

/// One thing that happened.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "WireEvent")]
pub struct Event {
    /// `<run_id>:event:<sequence>`.
    pub event_id: String,
    /// Its place in the document, from 0.
    pub sequence: usize,
    /// When it happened.
    pub occurred_at: Timestamp,
    /// Who says so.
    pub source: String,
    /// Its `type`, and its `data` but for the attributes.
    pub body: Body,
    /// `data.attributes`, the one place for anything else.
    pub attributes: Map<String, Value>,
}

/// What an event says. As JSON it is `{"type", "data"}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "data", deny_unknown_fields)]
#[expect(missing_docs, reason = "the fields are the protocol's, and their names say all")]
pub enum Body {
    /// A whole message.
    #[serde(rename = "message")]
    Message { role: Role, text: String },
    /// A piece of a message of the assistant or a tool.
    #[serde(rename = "message.delta")]
    MessageDelta { role: Role, delta: String },
    /// The run went wrong.
    #[serde(rename = "run.error")]
    RunError { message: String },
    /// A stage of the run.
    #[serde(rename = "lifecycle")]
    Lifecycle {
        name: String,
        #[serde(default, deserialize_with = "some", skip_serializing_if = "Option::is_none")]
        status: Option<String>,
    },
    /// A tool was called.
    #[serde(rename = "tool.call")]
    ToolCall { call_id: String, name: String, arguments: Map<String, Value> },
    /// A tool answered.
    #[serde(rename = "tool.result")]
    ToolResult {
        call_id: String,
        name: String,
        result: Value,
        is_error: bool,
        #[serde(default, deserialize_with = "some", skip_serializing_if = "Option::is_none")]
        status: Option<String>,
        #[serde(default, deserialize_with = "some", skip_serializing_if = "Option::is_none")]
        error: Option<Value>,
    },
    /// A command has run.
    #[serde(rename = "command.result")]
    CommandResult {
        command: String,
        exit_code: i64,
        output: String,
        #[serde(default, deserialize_with = "some", skip_serializing_if = "Option::is_none")]
        status: Option<String>,
    },
    /// A file has changed.
    #[serde(rename = "file.change")]
    FileChange {
        path: String,
        #[serde(default, deserialize_with = "some", skip_serializing_if = "Option::is_none")]
        diff: Option<String>,
        #[serde(default, deserialize_with = "some", skip_serializing_if = "Option::is_none")]
        changes: Option<Vec<Value>>,
        #[serde(default, deserialize_with = "some", skip_serializing_if = "Option::is_none")]
        status: Option<String>,
    },
}

/// Who speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Speaker")]
pub enum Role {
    /// The agent's instructions.
    System,
    /// Whoever set the task.
    User,
    /// The agent.
    Assistant,
    /// A tool.
    Tool,
}

impl Evidence {
    /// A document that observes messages and tools, and has no events yet.
    pub fn new(run_id: &str, case_id: &str, started_at: Timestamp, finished_at: Timestamp) -> Self {
        Self {
            schema_version: SCHEMA.into(),
            run_id: run_id.into(),
            case_id: case_id.into(),
            assurance_level: Tier::L2,
            observed_channels: vec![Channel::Messages, Channel::Tools],
            started_at,
            finished_at,
            events: Vec::new(),
        }
    }

    /// Adds an event under the next number, without checking it.
    pub fn push(
        &mut self,
        at: Timestamp,
        source: &str,
        body: Body,
        attributes: Map<String, Value>,
    ) {
        let sequence = self.events.len();
        let (event_id, source) = (self.event_id(sequence), source.into());
        self.events.push(Event { event_id, sequence, occurred_at: at, source, body, attributes });
    }

    fn event_id(&self, sequence: usize) -> String {
        format!("{}:event:{sequence}", self.run_id)
    }
}

impl Body {
    /// The channel that such an event is on.
    pub fn channel(&self) -> Channel {
        match self {
            Self::ToolCall { .. } | Self::ToolResult { .. } | Self::CommandResult { .. } => {
                Channel::Tools
            }
            Self::FileChange { .. } => Channel::Files,
            _ => Channel::Messages,
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WireEvent {
    event_id: String,
    sequence: usize,
    #[serde(serialize_with = "milliseconds")]
    #[schemars(with = "pillion_wire::Rfc3339")]
    occurred_at: Timestamp,
    source: String,
    r#type: Value,
    data: Value,
}

impl JsonSchema for Event {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "EvidenceEvent".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Body::each_within::<WireEvent>(generator)
    }
}

impl Body {
    /// The schema of a `T` whose `type` and `data` are a body's, with attributes in the `data`.
    pub(crate) fn each_within<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
        let wire = T::json_schema(generator).to_value();
        let bodies = Self::json_schema(generator).to_value();
        let event = |body: &Value| {
            let mut event = wire.clone();
            event["properties"]["type"] = body["properties"]["type"].clone();
            let data = &mut event["properties"]["data"];
            *data = body["properties"]["data"].clone();
            data["properties"]["attributes"] =
                generator.subschema_for::<Map<String, Value>>().into();
            event
        };
        let events: Value = bodies["oneOf"].as_array().into_iter().flatten().map(event).collect();
        schemars::json_schema!({"description": "One thing that happened.", "oneOf": events})
    }
}

impl TryFrom<WireEvent> for Event {
    type Error = String;

    fn try_from(wire: WireEvent) -> Result<Self, String> {
        let WireEvent { event_id, sequence, occurred_at, source, r#type, mut data } = wire;
        let attributes = data.as_object_mut().and_then(|data| data.shift_remove("attributes"));
        let Some(Value::Object(attributes)) = attributes else {
            return Err("`data.attributes` must be an object".into());
        };
        let body = Value::from_iter([("type", r#type), ("data", data)]);
        let body = serde_json::from_value(body).map_err(|why| why.to_string())?;
        Ok(Self { event_id, sequence, occurred_at, source, body, attributes })
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self { sequence, occurred_at, .. } = *self;
        let mut body = json!(self.body);
        body["data"]["attributes"] = self.attributes.clone().into();
        let (r#type, data) = (body["type"].take(), body["data"].take());
        let (event_id, source) = (self.event_id.clone(), self.source.clone());
        WireEvent { event_id, sequence, occurred_at, source, r#type, data }.serialize(to)
    }
}

fn milliseconds<S: Serializer>(time: &Timestamp, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{time:.3}"))
}

/// An optional key that is there must hold a `T`, even if it holds null.
fn some<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}
