//! Brings evidence within the protocol's bounds, and marks every place where that lost something.

use pillion_journal::redact::names_a_secret;
use serde_json::{Map, Value, json};

use super::object;
use crate::evidence::{
    Body, Event, Evidence, MAX_BYTES, MAX_EVENTS, MAX_ITEMS, MAX_TEXT, REDACTED, Role, TOO_DEEP,
    TRUNCATED,
};

/// The limits on a string's length that are tried in turn, before any event is left out for size.
const TEXT_LIMITS: [usize; 5] = [MAX_TEXT, 8192, 2048, 512, 128];
const MAX_KEY: usize = 256;
const MAX_DEPTH: usize = 5;
/// Room for the document's own fields, and for the event that counts those left out.
const HEAD_BYTES: usize = 2048;

pub(super) fn document(whole: &Evidence) -> Evidence {
    let mut wanted: Vec<&Event> = whole.events.iter().collect();
    let answer = wanted.iter().rev().find(|event| {
        matches!(event.body, Body::Message { role: Role::Assistant, .. } | Body::RunError { .. })
    });
    let answer = answer.map(|event| event.sequence);
    wanted.sort_by_key(|event| if answer == Some(event.sequence) { 0 } else { rank(&event.body) });
    if wanted.len() > MAX_EVENTS {
        wanted.truncate(MAX_EVENTS - 1);
    }

    let mut kept = Vec::new();
    for limit in TEXT_LIMITS {
        let mut room = MAX_BYTES - HEAD_BYTES;
        let fits = |event: &Event| {
            let size = serde_json::to_vec(event).map_or(usize::MAX, |json| json.len() + 1);
            room.checked_sub(size).map(|left| room = left).is_some()
        };
        kept = wanted.iter().map(|event| cut(event, limit)).take_while(fits).collect();
        if kept.len() == wanted.len() {
            break;
        }
    }
    kept.sort_by_key(|event| event.sequence);

    let Evidence { run_id, case_id, started_at, finished_at, .. } = whole;
    let mut document = Evidence::new(run_id, case_id, *started_at, *finished_at);
    document.observed_channels.clone_from(&whole.observed_channels);
    let omitted = whole.events.len() - kept.len();
    for Event { occurred_at, source, body, attributes, .. } in kept {
        document.push(occurred_at, &source, body, attributes);
    }
    if omitted > 0 {
        let attributes = object([("truncated", true.into()), ("omitted_events", omitted.into())]);
        mark_gap(&mut document, &format!("{omitted} events were left out for size"), attributes);
    }
    document
}

/// Says at the end of `document` that it is not the whole story.
pub(super) fn mark_gap(document: &mut Evidence, why: &str, mut attributes: Map<String, Value>) {
    attributes.insert("detail".into(), why.into());
    let body = Body::Lifecycle { name: "evidence.gap".into(), status: None };
    document.push(document.finished_at, pillion_journal::RECORDER_SOURCE, body, attributes);
}

/// What the agent did is left out last. Every call ranks before any result, so none is orphaned.
fn rank(body: &Body) -> u8 {
    match body {
        Body::ToolCall { .. } | Body::CommandResult { .. } | Body::FileChange { .. } => 1,
        Body::ToolResult { .. } | Body::RunError { .. } => 2,
        Body::Message { .. } => 3,
        Body::MessageDelta { .. } | Body::Lifecycle { .. } => 4,
    }
}

fn cut(event: &Event, limit: usize) -> Event {
    let (mut event, mut knife) = (event.clone(), Knife { limit, used: false });
    knife.text(&mut event.source, 160);
    let status = match &mut event.body {
        Body::Message { text, .. }
        | Body::MessageDelta { delta: text, .. }
        | Body::RunError { message: text } => {
            knife.text(text, limit);
            None
        }
        Body::Lifecycle { name, status } => {
            knife.text(name, 128);
            status.as_mut()
        }
        Body::ToolCall { name, arguments, .. } => {
            knife.text(name, 256);
            knife.members(arguments, 1, MAX_ITEMS);
            None
        }
        Body::ToolResult { name, result, status, error, .. } => {
            knife.text(name, 256);
            error.iter_mut().chain([result]).for_each(|value| knife.value(value, 1));
            status.as_mut()
        }
        Body::CommandResult { command, output, status, .. } => {
            [command, output].into_iter().for_each(|text| knife.text(text, limit));
            status.as_mut()
        }
        Body::FileChange { path, diff, changes, status } => {
            diff.iter_mut().chain([path]).for_each(|text| knife.text(text, limit));
            changes.iter_mut().for_each(|changes| knife.items(changes, 1));
            status.as_mut()
        }
    };
    status.into_iter().for_each(|status| knife.text(status, 128));
    knife.members(&mut event.attributes, 1, MAX_ITEMS - 1);
    if knife.used {
        event.attributes.insert("truncated".into(), true.into());
    }
    event
}

struct Knife {
    /// The most characters in a string.
    limit: usize,
    used: bool,
}

impl Knife {
    fn text(&mut self, text: &mut String, limit: usize) {
        let mut starts = text.char_indices().map(|(start, _)| start);
        if text.len() > limit
            && let Some(end) = starts.nth(limit - TRUNCATED.len())
            && starts.nth(TRUNCATED.len() - 1).is_some()
        {
            text.replace_range(end.., TRUNCATED);
            self.used = true;
        }
    }

    fn value(&mut self, value: &mut Value, depth: usize) {
        match value {
            Value::String(text) => self.text(text, self.limit),
            Value::Array(_) | Value::Object(_) if depth >= MAX_DEPTH => {
                (*value, self.used) = (TOO_DEEP.into(), true);
            }
            Value::Array(items) => self.items(items, depth),
            Value::Object(members) => self.members(members, depth, MAX_ITEMS),
            _ => {}
        }
    }

    fn items(&mut self, items: &mut Vec<Value>, depth: usize) {
        if items.len() > MAX_ITEMS {
            let more = items.drain(MAX_ITEMS - 1..).len();
            items.push(json!(format!("[truncated:{more} more]")));
            self.used = true;
        }
        items.iter_mut().for_each(|item| self.value(item, depth + 1));
    }

    fn members(&mut self, members: &mut Map<String, Value>, depth: usize, most: usize) {
        let count = members.len();
        let keep = if count > most { most - 1 } else { count };
        for (mut key, mut value) in std::mem::take(members).into_iter().take(keep) {
            // The journal has removed the secret. The protocol has a mark of its own for that.
            let removed = value.as_str().is_some_and(|text| text.starts_with("<redacted:"));
            if removed && names_a_secret(&key) {
                value = REDACTED.into();
            }
            self.text(&mut key, MAX_KEY);
            self.value(&mut value, depth + 1);
            members.insert(key, value);
        }
        if keep < count {
            members.insert("[truncated]".into(), json!(format!("{} more", count - keep)));
            self.used = true;
        }
    }
}
