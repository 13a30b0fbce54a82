//! What a collector knows of its report so far. All of it can be read back from the journal.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use pillion_journal::{Event, redact};
use serde_json::{Map, Value, json};

use super::ReportError;
use super::item::{Item, Repeats, text};
use super::stored::{self, Receipt};
use crate::evidence::Body;
use crate::invocation::fingerprint;
use crate::target::fields;

#[derive(Default)]
pub(super) struct Memory {
    /// One for each item that has been taken.
    pub marks: Vec<String>,
    pub finished: bool,
    pub holds_deltas: bool,
    /// The time of the last event.
    pub last: Timestamp,
    /// The events of a delivery that broke off before its receipt.
    pub strays: HashSet<String>,
    /// By call id, which some models use more than once.
    calls: HashMap<String, Vec<Call>>,
    /// The messages whose text or result has been stored.
    messages: HashSet<String>,
}

struct Call {
    /// The id of its first event.
    event: String,
    name: String,
    arguments_hash: String,
    message: Option<String>,
    answered: bool,
}

impl Memory {
    /// From the events of one source in one run, in order.
    pub fn of(events: &[Event]) -> Self {
        let mut memory = Self::default();
        let mut unvouched = Vec::new();
        for event in events.iter().filter(|event| stored::is_collected(event)) {
            memory.last = event.occurred_at;
            match stored::receipt(event) {
                Some(receipt) => {
                    unvouched.drain(..).for_each(|event| memory.remember(event));
                    memory.take_receipt(receipt);
                }
                None => unvouched.push(event),
            }
        }
        memory.strays = unvouched.into_iter().map(|event| event.event_id.clone()).collect();
        memory
    }

    pub fn take_receipt(&mut self, receipt: Receipt) {
        let known = self.marks.len().saturating_sub(receipt.offset);
        self.marks.extend(receipt.marks.into_iter().skip(known));
        (self.finished, self.holds_deltas) = (!receipt.more, receipt.holds_deltas);
    }

    /// How many of the items with these `marks`, numbered from `offset`, have been taken before.
    pub fn overlap(&self, offset: usize, marks: &[String]) -> Result<usize, ReportError> {
        let next = self.marks.len();
        let conflict = |what: String| {
            let advice = format!("the report has {next} items, so the next `offset` is {next}");
            Err(ReportError::Conflict(format!("{what}: {advice}")))
        };
        let Some(taken) = self.marks.get(offset..) else {
            return conflict(format!("items before {offset} are missing"));
        };
        match taken.iter().zip(marks).position(|(taken, sent)| taken != sent) {
            Some(other) => conflict(format!("item {} was sent with other content", offset + other)),
            None => Ok(taken.len().min(marks.len())),
        }
    }

    /// Writes `item` into `event` and remembers it, unless it only repeats an earlier one.
    pub fn fill(&mut self, item: Item, event: &mut Event) -> bool {
        let Item { body, attributes, repeats, .. } = item;
        let message = attributes.get("message_id").and_then(text);
        let stored_before = message.as_ref().is_some_and(|id| self.messages.contains(id));
        let (kind, mut data) = match body {
            Body::ToolCall { call_id, name, arguments } => {
                let arguments = Value::from(arguments);
                let hash = fingerprint(&redact::json(&arguments.to_string()));
                let earlier = self.earlier(&call_id);
                let same = |call: &Call| match repeats {
                    Repeats::Never => false,
                    Repeats::ById => !call_id.is_empty(),
                    Repeats::ByMessage => {
                        let by_message = call.message.as_ref().zip(message.as_ref());
                        (&call.name, &call.arguments_hash) == (&name, &hash)
                            && by_message.map_or(!call_id.is_empty(), |(a, b)| a == b)
                    }
                };
                if earlier.iter().any(same) {
                    return false;
                }
                let data = json!({"tool": name, "arguments": arguments, "arguments_hash": hash});
                ("tool.started", of_call(data, &call_id, earlier.len()))
            }
            _ if repeats == Repeats::ByMessage && stored_before => return false,
            Body::ToolResult { call_id, mut name, result, is_error, status, error } => {
                let earlier = self.earlier(&call_id);
                let open = earlier.iter().rposition(|call| !call.answered);
                match open.map(|open| &earlier[open]) {
                    Some(call) => {
                        event.context.parent_event_id.clone_from(&call.event);
                        name.clone_from(&call.name);
                    }
                    None if repeats != Repeats::Never && !earlier.is_empty() => return false,
                    None => {}
                }
                let data =
                    json!({"tool": name, "output": result, "status": status, "error": error});
                let kind = if is_error { "tool.failed" } else { "tool.completed" };
                (kind, of_call(data, &call_id, open.unwrap_or(earlier.len())))
            }
            other => stored::other(other, &attributes),
        };
        data["attributes"] = attributes.into();
        event.r#type = kind.into();
        event.data = serde_json::value::to_raw_value(&data).ok();
        self.remember(event);
        true
    }

    fn earlier(&self, call_id: &str) -> &[Call] {
        self.calls.get(call_id).map_or(&[], Vec::as_slice)
    }

    fn remember(&mut self, event: &Event) {
        let data = fields(event);
        let text = |key| String::from(data.text(key).unwrap_or_default());
        let attributes: Map<_, _> = stored::attributes(event);
        let message = attributes.get("message_id").and_then(super::item::text);
        let answered = event.r#type != "tool.started";
        if answered {
            self.messages.extend(message.clone());
        }
        if data.get("tool_call_id").is_none() || data.get("command").is_some() {
            return;
        }
        let calls = self.calls.entry(text("tool_call_id")).or_default();
        match calls.iter_mut().rfind(|call| call.event == event.context.parent_event_id) {
            Some(call) => call.answered = true,
            None => {
                let (name, arguments_hash) = (text("tool"), text("arguments_hash"));
                let event = event.event_id.clone();
                calls.push(Call { event, name, arguments_hash, message, answered });
            }
        }
    }
}

/// Names the call that is the `nth` under its id.
fn of_call(mut data: Value, call_id: &str, nth: usize) -> Value {
    data["tool_call_id"] = call_id.into();
    data["operation_id"] = format!("{call_id}#{nth}").into();
    data
}
