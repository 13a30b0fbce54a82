//! A room's events, which of them are messages to us, and how much a message may hold.

use pillion_wire::{Envelope, Payload, Text};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::TRANSACTION;
use crate::config::{Sessions, Settings};

pub const HTML: &str = "org.matrix.custom.html";

/// The field of an agent's answer that holds the id of the event that it answers.
pub const ANSWERS: &str = "pillion.answers";

/// The most bytes of text in one message, as JSON writes it. A whole event may have 65,536.
const PART: usize = 32_000;

/// The most messages that one text becomes.
const PARTS: usize = 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    #[serde(rename = "type")]
    pub kind: String,
    pub event_id: String,
    pub sender: String,
    pub content: Value,
    origin_server_ts: Value,
    state_key: Option<String>,
    unsigned: Value,
}

impl Event {
    /// Whether this is new text from somebody else. Notices, edits and what any agent has answered
    /// start nothing.
    pub fn is_message(&self, settings: &Settings) -> bool {
        // A server shows the transaction id only to the device that sent the event.
        let transaction = self.unsigned["transaction_id"].as_str().unwrap_or_default();
        self.kind == "m.room.message"
            && self.content["msgtype"] == "m.text"
            && !self.text().is_empty()
            && !self.event_id.is_empty()
            && self.sender != settings.user
            && !transaction.starts_with(TRANSACTION)
            && self.content["m.relates_to"]["rel_type"] != "m.replace"
            && self.content[ANSWERS].is_null()
    }

    /// Whether `user` enters the room here. A change of name is a `join` too, but follows another.
    pub fn is_entry_of(&self, user: &str) -> bool {
        self.kind == "m.room.member"
            && self.state_key.as_deref() == Some(user)
            && self.content["membership"] == "join"
            && self.unsigned["prev_content"]["membership"] != "join"
    }

    pub fn text(&self) -> &str {
        self.content["body"].as_str().unwrap_or_default()
    }

    /// The first event of the thread that this one is in.
    pub fn thread(&self) -> Option<&str> {
        let relation = &self.content["m.relates_to"];
        relation["event_id"].as_str().filter(|_| relation["rel_type"] == "m.thread")
    }

    /// The message as an event on the bus.
    pub fn to_envelope(&self, room: &str, settings: &Settings) -> Envelope {
        let html = self.content["formatted_body"].as_str();
        let html = html.filter(|_| self.content["format"] == HTML);
        let payload = json!({
            "text": self.text(),
            "html": html,
            "room_id": room,
            "sender": self.sender,
            "event_id": self.event_id,
            "origin_server_ts": self.origin_server_ts,
            "msgtype": "m.text",
        });
        let mut envelope = Envelope::new(settings.inbound.text().clone(), Payload::default());
        for key in ["room_id", "sender", "event_id", "origin_server_ts", "msgtype", "html"] {
            if !payload[key].is_null() {
                envelope.metadata.insert(format!("matrix.{key}"), payload[key].clone());
            }
        }
        envelope.payload = payload.into();
        envelope.conversation_id = Some(room.into());
        envelope.correlation_id = Some(self.event_id.as_str().into());
        envelope.session_id = Some(match settings.sessions {
            Sessions::Room => room.into(),
            Sessions::RoomSender => format!("{room}:{}", self.sender).into(),
        });
        let mut given = [&self.content, &self.unsigned].into_iter();
        if let Some(trace) =
            given.find_map(|at| at["traceparent"].as_str().filter(|t| !t.is_empty()))
        {
            envelope.metadata.insert("matrix.traceparent", trace);
            envelope.traceparent = Some(trace.into());
            if let [_, trace_id, span_id, _] = trace.split('-').collect::<Vec<_>>()[..] {
                envelope.trace_id = Some(Text::from(trace_id));
                envelope.span_id = Some(Text::from(span_id));
            }
        }
        envelope
    }
}

/// Cuts `text` into messages, at line ends where it can.
pub fn split(mut text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    while !text.is_empty() {
        if parts.len() == PARTS {
            parts.push("(The rest of the answer is too long for this room.)");
            break;
        }
        let mut size = 0;
        let over = text.find(|c: char| {
            size += match c {
                '"' | '\\' | '\n' | '\r' | '\t' => 2,
                ..' ' => 6,
                _ => c.len_utf8(),
            };
            size > PART
        });
        let line_end = |over: usize| text[..over].rfind('\n').filter(|end| *end > over / 2);
        let end = over.map_or(text.len(), |over| line_end(over).map_or(over, |end| end + 1));
        let (part, rest) = text.split_at(end);
        parts.push(part);
        text = rest;
    }
    parts
}
