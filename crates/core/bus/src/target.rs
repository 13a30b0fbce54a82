use std::time::Duration;

use pillion_wire::{Error, Name, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Something that can be called, and how it is served.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Target {
    /// What callers ask for.
    pub name: Name,
    /// What goes in and comes out.
    pub kind: Kind,
    /// What it does, for people and models.
    pub description: String,
    /// A JSON Schema of its payload. The handler does the checking.
    pub input_schema: Option<Value>,
    /// What else its protocol says of it, such as an MCP tool's `annotations`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[doc(hidden)]
    pub details: Map<String, Value>,
    /// The deadline of calls that set none, in place of the bus's own.
    #[serde(skip)]
    pub timeout: Option<Duration>,
    /// How many calls may run at once. Further ones fail at once with `BACKPRESSURE_DROP`.
    #[serde(skip)]
    pub concurrency: usize,
    /// The NATS queue group: the name by default, and `None` to hear every request.
    #[serde(skip)]
    pub queue_group: Option<Name>,
}

/// The shape of a target's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "TargetKind")]
pub enum Kind {
    /// Arguments in, a result out.
    Tool,
    /// A provider's request in, its reply or stream out.
    Model,
    /// `{"text"}` in, `{"delta"}` frames and a final `{"text"}` out. A target that no Pillion node
    /// lists counts as an agent.
    Agent,
}

impl Kind {
    /// The kind in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Model => "model",
            Self::Agent => "agent",
        }
    }
}

impl Target {
    /// The default of [`Self::concurrency`].
    pub const CONCURRENCY: usize = 4096;

    /// A target of any kind. It fails if `name` cannot be part of a subject.
    pub fn new(kind: Kind, name: impl Into<Text>) -> Result<Self, Error> {
        let name = Name::new(name)?;
        Ok(Self {
            queue_group: Some(name.clone()),
            name,
            kind,
            description: String::new(),
            input_schema: None,
            details: Map::new(),
            timeout: None,
            concurrency: Self::CONCURRENCY,
        })
    }

    /// A [`Kind::Tool`].
    pub fn tool(name: impl Into<Text>) -> Result<Self, Error> {
        Self::new(Kind::Tool, name)
    }

    /// A [`Kind::Model`].
    pub fn model(name: impl Into<Text>) -> Result<Self, Error> {
        Self::new(Kind::Model, name)
    }

    /// A [`Kind::Agent`].
    pub fn agent(name: impl Into<Text>) -> Result<Self, Error> {
        Self::new(Kind::Agent, name)
    }

    /// Sets the description.
    #[must_use]
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Sets the input schema.
    #[must_use]
    pub fn input_schema(self, schema: Value) -> Self {
        Self { input_schema: Some(schema), ..self }
    }

    /// Sets the deadline of calls that set none.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sets how many calls may run at once.
    #[must_use]
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Sets the NATS queue group.
    #[must_use]
    pub fn queue_group(self, queue_group: Option<Name>) -> Self {
        Self { queue_group, ..self }
    }
}
