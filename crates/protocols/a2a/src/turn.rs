//! One turn of a task as the bus carries it: the agent's payload, and its last frame.

use pillion_wire::{Payload, Text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::types::{Artifact, Content, Part, State};

/// The keys of a request's metadata that name its task and its message.
pub const TASK_KEY: &str = "a2a.task_id";
pub const MESSAGE_KEY: &str = "a2a.message_id";

/// What an agent is asked. For a first message of plain text it is only `{"text"}`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Asked {
    pub text: String,
    /// The whole message, where `text` does not say it all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Box<Value>>,
    /// The earlier messages of the task.
    #[serde(skip_serializing_if = "Vec::is_empty", skip_deserializing)]
    pub history: Vec<Value>,
}

impl Asked {
    pub fn into_parts(self) -> Vec<Part> {
        if self.parts.is_empty() { vec![Part::text(self.text)] } else { self.parts }
    }
}

/// What an agent answers. All but `text` is for agents that know of A2A.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answered {
    pub text: Option<String>,
    /// The answer, in place of `text`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    /// Results beside the answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Text>,
    /// Whether the answer is a message rather than the result of a task.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub direct: bool,
}

const STATUSES: [(&str, State); 3] = [
    ("input_required", State::InputRequired),
    ("auth_required", State::AuthRequired),
    ("rejected", State::Rejected),
];

impl Answered {
    /// Reads a last frame of any shape. One with no answer leaves that to the `streamed` text, and
    /// without such text it is itself the answer, as data.
    pub fn read(last: &Payload, streamed: &str) -> Self {
        let known = last.as_str().starts_with('{').then(|| last.decode().ok()).flatten();
        let mut said: Self = known.unwrap_or_else(|| Self {
            text: pillion_edge::agent::text(last).ok(),
            ..Self::default()
        });
        if !said.parts.is_empty() {
            return said;
        }
        let bare = said.artifacts.is_empty() && said.state() == State::Completed;
        let part = match said.text.take() {
            Some(text) => (bare || !text.is_empty()).then(|| Part::text(text)),
            None if !streamed.is_empty() => Some(Part::text(streamed)),
            None if bare => Some(match last.decode() {
                Ok(Value::Null) | Err(_) => Part::text(""),
                Ok(data) => Part::new(Content::Data(Box::new(data))),
            }),
            None => None,
        };
        said.parts.extend(part);
        said
    }

    pub fn state(&self) -> State {
        let named = STATUSES.iter().find(|(name, _)| self.status.as_deref() == Some(name));
        named.map_or(State::Completed, |(_, state)| *state)
    }

    pub fn status_of(state: State) -> Option<Text> {
        STATUSES.iter().find(|(_, known)| *known == state).map(|(name, _)| (*name).into())
    }
}

/// The text of a frame that is a piece of an answer.
pub fn delta(payload: &Payload) -> Option<String> {
    #[derive(Deserialize)]
    struct Piece {
        delta: String,
    }
    match payload.as_str().as_bytes().first()? {
        b'{' => payload.decode().ok().map(|piece: Piece| piece.delta),
        _ => payload.decode().ok(),
    }
}
