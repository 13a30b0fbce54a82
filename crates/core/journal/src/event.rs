//! The one shape of event, whether recorded or reported.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::json::{self, Fields, Json};

/// The value of [`Event::schema`].
pub const SCHEMA: &str = "temporality.event/1";

/// The source of recorded events. No client can report under it.
pub const RECORDER_SOURCE: &str = "pillion";

/// The source of the events that OpenTelemetry spans become.
pub const SPAN_SOURCE: &str = "otlp";

/// Something that happened. A missing field reads as blank, so that validation can name it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(transform = demand)]
pub struct Event {
    /// Always [`SCHEMA`]: `temporality.event/1`.
    pub schema: String,
    /// Unique within its source.
    pub event_id: String,
    /// When it happened. The Unix epoch counts as missing.
    #[schemars(with = "pillion_wire::Rfc3339")]
    pub occurred_at: Timestamp,
    /// When the journal stored it. What a client sends here is ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    pub received_at: Option<Timestamp>,
    /// Who says so.
    pub source: Source,
    /// Where it belongs.
    #[serde(deserialize_with = "nullable")]
    pub context: Context,
    /// What happened, such as `tool.started`.
    pub r#type: String,
    /// A free object, kept as it was written apart from redaction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Json>,
    /// What supports it.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "nullable")]
    pub evidence: Vec<Evidence>,
    /// How the journal knows. What a client sends here is ignored.
    pub provenance: Provenance,
}

/// The program that an event comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    /// Its name.
    pub id: String,
    /// The framework or adapter that it reports through.
    pub integration: String,
    /// Its version, or blank.
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    pub version: String,
}

/// Where an event belongs. Any part may be blank.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Context {
    /// The project, which decides who may read the event.
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    pub project: String,
    /// The run within the project.
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    pub run: String,
    /// The task that the run works on.
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    pub task: String,
    /// Who acted.
    #[serde(deserialize_with = "nullable")]
    pub actor: Actor,
    /// The event that led to this one.
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    pub parent_event_id: String,
}

/// A person or an agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Actor {
    /// Their name.
    #[serde(deserialize_with = "nullable")]
    pub id: String,
    /// What they are, such as `agent`.
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    pub r#type: String,
}

/// A pointer to what supports an event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Reference")]
pub struct Evidence {
    /// An event id, or the name of something outside the journal.
    pub r#ref: String,
    /// What it points to, such as `event` or `artifact`.
    #[serde(skip_serializing_if = "String::is_empty", deserialize_with = "nullable")]
    pub r#type: String,
}

/// How the journal knows of an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Provenance {
    /// It crossed Pillion.
    Observed,
    /// A conversation that crossed Pillion shows it.
    Inferred,
    /// A client said so.
    #[default]
    Reported,
}

impl Event {
    /// An event that happens now, with a fresh id and no context or data yet.
    pub fn new(source: Source, r#type: impl Into<String>) -> Self {
        Self {
            schema: SCHEMA.into(),
            event_id: uuid::Uuid::now_v7().to_string(),
            occurred_at: Timestamp::now(),
            source,
            r#type: r#type.into(),
            ..Self::default()
        }
    }

    pub(crate) fn fields(&self) -> Fields<'_> {
        Fields::of(self.data.as_deref())
    }

    /// Whether `other`, which has the same source and id, says the same.
    pub(crate) fn repeats(&self, other: &Self) -> bool {
        let same_data = match (&self.data, &other.data) {
            (Some(a), Some(b)) => json::same(a, b),
            _ => self.fields().len() + other.fields().len() == 0,
        };
        same_data
            && (self.occurred_at, &self.r#type) == (other.occurred_at, &other.r#type)
            && (&self.source, &self.context) == (&other.source, &other.context)
            && self.evidence == other.evidence
    }
}

impl Source {
    pub(crate) fn recorder() -> Self {
        Self { id: RECORDER_SOURCE.into(), integration: "bus".into(), version: String::new() }
    }
}

/// A time as the store keeps it. Validation refuses the years that do not fit.
pub(crate) fn nanos(time: Timestamp) -> i64 {
    time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

pub(crate) fn timestamp(nanos: i64) -> Timestamp {
    Timestamp::from_nanosecond(nanos.into()).expect("every i64 is within range")
}

/// Clients write `null` for what they do not have.
fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(d: D) -> Result<T, D::Error> {
    Option::deserialize(d).map(Option::unwrap_or_default)
}

/// An event is read with any field missing, so that it can be rejected by name. These it must have.
fn demand(schema: &mut schemars::Schema) {
    let required = ["schema", "event_id", "occurred_at", "source", "type"];
    schema.ensure_object().entry("required").or_insert(required.into());
}
