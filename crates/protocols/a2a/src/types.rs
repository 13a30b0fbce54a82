//! A2A's documents. They are read in the spelling of any dialect, and written in that of 1.0.

use pillion_wire::{Text, Timestamp};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", from = "WrittenPart")]
pub struct Part {
    #[serde(flatten)]
    pub content: Content,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filename: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub media_type: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Box<Value>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    Text(String),
    /// A file's bytes, in base64.
    Raw(String),
    Url(String),
    /// Null stands for a part of no known kind too.
    Data(Box<Value>),
}

impl Part {
    pub fn new(content: Content) -> Self {
        Self { content, filename: None, media_type: None, metadata: None }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Content::Text(text.into()))
    }

    pub fn as_text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Whether there is nothing to it but text.
    pub fn is_plain(&self) -> bool {
        self.as_text().is_some() && self.filename.is_none() && self.metadata.is_none()
    }

    pub fn is_blank(&self) -> bool {
        matches!(&self.content, Content::Data(data) if data.is_null())
    }
}

/// An answer for a reader of text: its text parts, or if it has none its data and links.
pub fn text_of<'a>(parts: impl Iterator<Item = &'a Part> + Clone) -> String {
    if parts.clone().any(|part| part.as_text().is_some()) {
        return parts.filter_map(Part::as_text).collect();
    }
    let line = |part: &Part| match &part.content {
        Content::Data(data) => data.to_string(),
        Content::Text(text) | Content::Url(text) => text.clone(),
        Content::Raw(_) => format!("[file: {}]", part.filename.as_deref().unwrap_or("no name")),
    };
    parts.map(line).collect::<Vec<_>>().join("\n")
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, expecting = "a message")]
pub struct Message {
    #[serde(alias = "message_id")]
    pub message_id: Text,
    #[serde(alias = "context_id", skip_serializing_if = "Option::is_none")]
    pub context_id: Option<Text>,
    #[serde(alias = "task_id", skip_serializing_if = "Option::is_none")]
    pub task_id: Option<Text>,
    pub role: Option<Role>,
    pub parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Box<Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    #[serde(rename = "ROLE_USER", alias = "user")]
    User,
    #[serde(rename = "ROLE_AGENT", alias = "agent")]
    Agent,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Artifact {
    #[serde(alias = "artifact_id")]
    pub artifact_id: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<Text>,
    pub parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Box<Value>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Box<Message>>,
    /// Peers write times in many ways, and we have no use for theirs.
    #[serde(skip_deserializing, serialize_with = "to_the_millisecond")]
    pub timestamp: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    #[default]
    #[serde(rename = "TASK_STATE_UNSPECIFIED", alias = "unknown")]
    Unknown,
    #[serde(rename = "TASK_STATE_SUBMITTED", alias = "submitted")]
    Submitted,
    #[serde(rename = "TASK_STATE_WORKING", alias = "working")]
    Working,
    #[serde(rename = "TASK_STATE_COMPLETED", alias = "completed")]
    Completed,
    #[serde(rename = "TASK_STATE_FAILED", alias = "failed")]
    Failed,
    #[serde(rename = "TASK_STATE_CANCELED", alias = "canceled", alias = "TASK_STATE_CANCELLED")]
    Canceled,
    #[serde(rename = "TASK_STATE_REJECTED", alias = "rejected")]
    Rejected,
    #[serde(rename = "TASK_STATE_INPUT_REQUIRED", alias = "input-required")]
    InputRequired,
    #[serde(rename = "TASK_STATE_AUTH_REQUIRED", alias = "auth-required")]
    AuthRequired,
}

impl State {
    /// Whether the task has ended for good.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    /// Whether the task waits for its caller.
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    pub fn is_at_rest(self) -> bool {
        self.is_over() || self.is_waiting()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a part")]
struct WrittenPart {
    text: Option<String>,
    raw: Option<String>,
    url: Option<String>,
    data: Option<Box<Value>>,
    file: Option<OldFile>,
    filename: Option<Text>,
    #[serde(alias = "media_type")]
    media_type: Option<Text>,
    metadata: Option<Box<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OldFile {
    bytes: Option<String>,
    uri: Option<String>,
    name: Option<Text>,
    mime_type: Option<Text>,
}

impl From<WrittenPart> for Part {
    fn from(part: WrittenPart) -> Self {
        let file = part.file.unwrap_or_default();
        let content = (part.text.map(Content::Text))
            .or(part.raw.or(file.bytes).map(Content::Raw))
            .or(part.url.or(file.uri).map(Content::Url))
            .unwrap_or_else(|| Content::Data(part.data.unwrap_or_default()));
        Self {
            content,
            filename: given(part.filename.or(file.name)),
            media_type: given(part.media_type.or(file.mime_type)),
            metadata: part.metadata,
        }
    }
}

/// Protocol buffers write an absent string as an empty one.
pub fn given(text: Option<Text>) -> Option<Text> {
    text.filter(|text| !text.is_empty())
}

fn to_the_millisecond<S: Serializer>(time: &Timestamp, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{time:.3}"))
}
