//! The rules of evidence that its shape does not show.

use std::collections::HashMap;

use super::{Body, Channel, Evidence, MAX_EVENTS, MAX_TEXT, Role, SCHEMA, Tier};
use crate::invocation::{is_case_id, is_run_id};

/// The error is the rule that is broken.
type Checked = Result<(), String>;

impl Evidence {
    /// Reads and validates a document.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let evidence: Self = serde_json::from_slice(json).map_err(|why| why.to_string())?;
        evidence.validate().map(|()| evidence)
    }

    /// Checks every rule but the size, which is for whoever writes or reads the bytes.
    pub fn validate(&self) -> Checked {
        use Channel::{Files, Messages, Tools};
        require(self.schema_version == SCHEMA, "`schema_version` must be target-evidence-v1")?;
        require(is_run_id(&self.run_id), "`run_id` is malformed")?;
        require(is_case_id(&self.case_id), "`case_id` is malformed")?;
        require(self.assurance_level == Tier::L2, "`assurance_level` must be L2")?;
        let mut channels = self.observed_channels.clone();
        channels.sort_unstable();
        let declared = matches!(channels[..], [Files, Messages, Tools] | [Messages, Tools]);
        require(declared, "`observed_channels` must name `messages` and `tools`, and none twice")?;
        require(self.started_at <= self.finished_at, "`finished_at` is before `started_at`")?;
        let count = self.events.len();
        require((1..=MAX_EVENTS).contains(&count), "there must be from 1 to 5000 events")?;

        // The name of each call, until its result has come.
        let mut calls = HashMap::new();
        self.events.iter().enumerate().try_for_each(|(place, event)| {
            let mut check = || {
                require(event.sequence == place, "`sequence` must count from 0 without gaps")?;
                let bound = event.event_id == self.event_id(place);
                require(bound, "`event_id` must be `<run_id>:event:<sequence>`")?;
                length("source", &event.source, 1, 160)?;
                require(channels.contains(&event.body.channel()), "its channel is not declared")?;
                event.body.validate(length)?;
                match &event.body {
                    Body::ToolCall { call_id, name, .. } => {
                        let is_new = calls.insert(call_id, Some(name)).is_none();
                        require(is_new, "an earlier call has this `call_id`")
                    }
                    Body::ToolResult { call_id, name, .. } => {
                        let open =
                            calls.get_mut(call_id).ok_or("no earlier call has this `call_id`")?;
                        let called = open.take().ok_or("the call already has a result")?;
                        require(called == name, "the call has another `name`")
                    }
                    _ => Ok(()),
                }
            };
            check().map_err(|why| format!("events[{place}]: {why}"))
        })
    }
}

impl Body {
    /// Checks the rules that an event has by itself. `length` gets each text after its key, with
    /// the least and the most characters that the protocol allows.
    pub(crate) fn validate(&self, length: fn(&str, &str, usize, usize) -> Checked) -> Checked {
        let optional =
            |key, text: &Option<String>, most| length(key, text.as_deref().unwrap_or(""), 0, most);
        let call = |id, name| length("call_id", id, 1, 256).and(length("name", name, 1, 256));
        match self {
            Self::Message { text, .. } => length("text", text, 1, MAX_TEXT),
            Self::MessageDelta { role, delta } => {
                let speaks = matches!(role, Role::Assistant | Role::Tool);
                require(speaks, "the `role` of a delta must be `assistant` or `tool`")?;
                length("delta", delta, 1, MAX_TEXT)
            }
            Self::RunError { message } => length("message", message, 1, MAX_TEXT),
            Self::Lifecycle { name, status } => {
                length("name", name, 1, 128).and(optional("status", status, 128))
            }
            Self::ToolCall { call_id, name, .. } => call(call_id, name),
            Self::ToolResult { call_id, name, status, .. } => {
                call(call_id, name).and(optional("status", status, 128))
            }
            Self::CommandResult { command, exit_code, output, status } => {
                require(exit_code.unsigned_abs() < 1 << 53, "`exit_code` is out of range")?;
                length("command", command, 1, MAX_TEXT)?;
                length("output", output, 0, MAX_TEXT).and(optional("status", status, 128))
            }
            Self::FileChange { path, diff, changes, status } => {
                require(diff.is_some() || changes.is_some(), "`diff` or `changes` is needed")?;
                length("path", path, 1, MAX_TEXT)?;
                optional("diff", diff, MAX_TEXT).and(optional("status", status, 128))
            }
        }
    }
}

fn require(holds: bool, rule: &str) -> Checked {
    if holds { Ok(()) } else { Err(rule.into()) }
}

fn length(key: &str, text: &str, least: usize, most: usize) -> Checked {
    let fits = (least..=most).contains(&text.chars().count());
    fits.then_some(()).ok_or_else(|| format!("`{key}` must have from {least} to {most} characters"))
}
