//! How a report lies in the journal. Tool calls take the journal's own shape, so that every view
//! of the run shows them; other events keep the protocol's `data`.

use std::collections::BTreeMap;

use pillion_journal::Event;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Format;
use crate::evidence::Body;
use crate::target::{fields, value};

/// The `source.integration` of a collector's events.
pub(super) const INTEGRATION: &str = "pillion-collector";
/// The type of a [`Receipt`].
pub(super) const RECEIPT: &str = "report.received";

/// The protocol's type of each event that is no tool call, and the journal's.
const NOTES: [(&str, &str); 5] = [
    ("message", "agent.message"),
    ("message.delta", "agent.delta"),
    ("run.error", "agent.error"),
    ("lifecycle", "agent.lifecycle"),
    ("file.change", "file.changed"),
];

/// Says that the events of some items are stored.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    pub format: Format,
    pub offset: usize,
    pub marks: Vec<String>,
    pub more: bool,
    /// Whether some of their deltas wait in memory.
    pub holds_deltas: bool,
}

/// Where the report of one source stands.
#[derive(Default)]
pub(in crate::target) struct Report {
    pub finished: bool,
    /// Whether it is a framework's stream.
    raw: bool,
    understood: bool,
}

impl Report {
    /// A stream in which nothing was understood says nothing about tools.
    pub fn accounts_for_tools(&self) -> bool {
        self.finished && (self.understood || !self.raw)
    }
}

/// The reports among a run's `events`, by source.
pub(in crate::target) fn reports(events: &[Event]) -> BTreeMap<&str, Report> {
    let mut reports = BTreeMap::<&str, Report>::new();
    for event in events.iter().filter(|event| is_collected(event)) {
        let (report, receipt) = (reports.entry(&event.source.id).or_default(), receipt(event));
        report.finished = receipt.as_ref().is_some_and(|receipt| !receipt.more);
        report.understood |= receipt.is_none();
        report.raw |= receipt.is_some_and(|receipt| receipt.format != Format::Events);
    }
    reports
}

/// What a collector's event says, unless it is of a tool call or a command.
pub(in crate::target) fn note(event: &Event) -> Option<(Body, Map<String, Value>)> {
    let (kind, _) = NOTES.iter().find(|(_, stored)| *stored == event.r#type)?;
    Some((body(kind, event, &[])?, attributes(event)))
}

/// The `command.result` that a collector's event stands for.
pub(in crate::target) fn command(event: &Event) -> Option<Body> {
    is_collected(event).then(|| fields(event).get("command"))??;
    body("command.result", event, &["tool", "arguments", "operation_id", "tool_call_id"])
}

/// The attributes of a collector's event. Any other has none.
pub(in crate::target) fn attributes(event: &Event) -> Map<String, Value> {
    match is_collected(event).then(|| fields(event).get("attributes")).flatten().map(value) {
        Some(Value::Object(attributes)) => attributes,
        _ => Map::new(),
    }
}

pub(super) fn is_collected(event: &Event) -> bool {
    event.source.integration == INTEGRATION
}

pub(super) fn receipt(event: &Event) -> Option<Receipt> {
    serde_json::from_str(event.data.as_ref().filter(|_| event.r#type == RECEIPT)?.get()).ok()
}

/// The type and data of an event that is neither a tool's call nor its result.
pub(super) fn other(body: Body, attributes: &Map<String, Value>) -> (&'static str, Value) {
    let mut body = json!(body);
    let mut data = body["data"].take();
    if let Some((_, stored)) = NOTES.iter().find(|(kind, _)| body["type"] == *kind) {
        return (stored, data);
    }
    data["tool"] = "command".into();
    data["arguments"] = json!({"command": data["command"]});
    data["operation_id"] = "command".into();
    // Codex names a command after the model's call that asked for it.
    data["tool_call_id"] = attributes.get("item_id").cloned().unwrap_or_default();
    ("tool.completed", data)
}

fn body(kind: &str, event: &Event, added: &[&str]) -> Option<Body> {
    let mut data = value(event.data.as_deref().filter(|_| is_collected(event))?);
    data.as_object_mut()?.retain(|key, _| key != "attributes" && !added.contains(&&**key));
    let mut read = super::item::read(&json!({"type": kind, "data": data})).ok()?;
    read.pop().map(|item| item.body)
}
