//! Reads the conversation in a request. Only its last few entries are looked into, so a call costs
//! little more than finding where each entry ends.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use pillion_journal::derive::{self, Fields, ToolCall, ToolResult};
use pillion_wire::Payload;
use serde_json::value::RawValue;

use super::typed::typed;
use crate::assemble::Completion;
use crate::body::{RequestBody, place};
use crate::call::Api;

/// How far from the end a result is looked for, where calls and results take turns.
const LOOK_BACK: usize = 32;

pub struct History<'a> {
    pub api: Api,
    /// Its messages or input items.
    pub entries: Vec<&'a str>,
    body: &'a RequestBody,
}

/// One turn of the model's, and the results that follow it.
#[derive(Default)]
pub struct Round {
    /// Where the model's entries begin.
    pub start: usize,
    pub text: String,
    pub results: Vec<ToolResult>,
    /// Whether a person has typed something since.
    pub interrupted: bool,
}

impl<'a> History<'a> {
    /// A plain request names no `api`, so its shape has to tell.
    pub fn read(api: Option<Api>, body: &'a RequestBody) -> Self {
        let api = api.unwrap_or_else(|| match body.all("input").next() {
            Some(_) => Api::Responses,
            None if body.json.as_str().contains(r#""tool_use""#) => Api::Messages,
            None => Api::Chat,
        });
        let entries = body.all(if api == Api::Responses { "input" } else { "messages" }).collect();
        Self { api, entries, body }
    }

    /// The JSON of one of the request's other fields.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.body.all(key).next()
    }

    /// The string under `key`, unless it is blank.
    pub fn text(&self, key: &str) -> Option<Cow<'a, str>> {
        derive::string(self.get(key)?).filter(|text| !text.trim().is_empty())
    }

    pub fn offers_tools(&self) -> bool {
        self.get("tools").or(self.get("functions")).is_some_and(|tools| tools.contains('{'))
    }

    /// The last thing that a person typed.
    pub fn task(&self) -> Option<String> {
        self.entries.iter().rev().find_map(|entry| typed_in(entry))
    }

    /// The first thing that a person typed, as far as the history still has it.
    pub fn opening(&self) -> Option<String> {
        self.entries.iter().take(LOOK_BACK).find_map(|entry| typed_in(entry))
    }

    /// The results of the last round, and of those just before it that may answer the same reply.
    pub fn results(&self) -> Vec<ToolResult> {
        let Round { mut start, mut results, .. } = self.round(self.entries.len());
        // An agent may add a message of its own after a result.
        let rounds =
            if self.api == Api::Responses { LOOK_BACK } else { usize::from(results.is_empty()) };
        for _ in 0..rounds {
            let earlier = self.round(start);
            if earlier.results.is_empty() {
                break;
            }
            start = earlier.start;
            results.extend(earlier.results.into_iter().map(|r| ToolResult { latest: false, ..r }));
        }
        results
    }

    /// The last round before the entry `end`.
    pub fn round(&self, end: usize) -> Round {
        let mut round = Round::default();
        let entries = &self.entries[..end];
        let said =
            entries.iter().rposition(|entry| is_the_models(entry)).map_or(0, |last| last + 1);
        round.start = entries[..said].iter().rposition(|e| !is_the_models(e)).map_or(0, |n| n + 1);
        for entry in &entries[said..] {
            self.read_results(entry, &mut round.results);
            round.interrupted |= said > 0 && typed_in(entry).is_some();
        }
        let mut calls = HashMap::<_, VecDeque<_>>::new();
        for entry in &entries[round.start..said] {
            let entry = serde_json::from_str(entry).unwrap_or_default();
            let turn = Completion::from_turn(self.api, &entry);
            round.text += &turn.text;
            for call in turn.tool_calls {
                calls.entry(call.id.clone()).or_default().push_back(call);
            }
        }
        let reply_id = self.text("previous_response_id");
        for result in &mut round.results {
            // Ids may repeat, or be missing, so each call is answered once and in order.
            if let Some(call) = calls.get_mut(&result.call.id).and_then(VecDeque::pop_front) {
                result.call = call;
            }
            result.reply_id = reply_id.as_deref().map(Into::into);
            result.latest = !round.interrupted;
        }
        round
    }

    /// Where to cut the body, so that each message, and the tools, are parts of their own.
    pub fn cuts(&self) -> Vec<usize> {
        cuts(&self.body.json, |key| self.get(key), &self.entries)
    }

    fn read_results(&self, entry: &'a str, results: &mut Vec<ToolResult>) {
        let entry = Fields::parse(entry);
        let mut add = |fields: &Fields<'a>, id: &str, output: Option<&RawValue>, failed| {
            let id = fields.text(id).unwrap_or_default().into();
            let output = output
                .map_or_else(|| serde_json::json!("").into(), |raw| self.body.json.slice(raw));
            let call = ToolCall { id, ..ToolCall::default() };
            results.push(ToolResult { call, output, failed, ..ToolResult::default() });
        };
        if entry.text("type").is_some_and(|kind| kind.ends_with("_output")) {
            let failed = entry.text("status").filter(|status| status == "failed").map(|_| true);
            let id = if entry.get("call_id").is_some() { "call_id" } else { "id" };
            add(&entry, id, entry.first(&["output", "tools"]), failed);
        } else if matches!(entry.text("role").as_deref(), Some("tool" | "function")) {
            add(&entry, "tool_call_id", entry.get("content"), None);
        } else if self.api == Api::Messages {
            for block in
                items(entry.get("content").map(RawValue::get)).into_iter().map(Fields::parse)
            {
                if block.text("type").is_some_and(|kind| kind == "tool_result") {
                    let failed = block.get("is_error").is_some_and(|flag| flag.get() == "true");
                    add(&block, "tool_use_id", block.get("content"), Some(failed));
                }
            }
        }
    }
}

/// Cuts `body` after each of `entries`, and around the fields that every call of a run repeats.
pub fn cuts<'a>(
    body: &Payload,
    get: impl Fn(&str) -> Option<&'a str>,
    entries: &[&str],
) -> Vec<usize> {
    let start = |part: &str| place(body.as_str(), part).start;
    let end = |part: &str| place(body.as_str(), part).end;
    let mut cuts: Vec<_> = entries.iter().map(|entry| end(entry)).collect();
    cuts.extend(entries.first().map(|entry| start(entry)));
    for key in ["tools", "functions", "system", "instructions", "response_format"] {
        let parts = items(get(key));
        cuts.extend(parts.first().map(|part| start(part)));
        cuts.extend(parts.into_iter().map(end));
    }
    cuts.sort_unstable();
    cuts
}

/// The items of an array, or else the value itself.
pub fn items(json: Option<&str>) -> Vec<&str> {
    match json {
        Some(array) if array.starts_with('[') => {
            let items: Vec<&RawValue> = serde_json::from_str(array).unwrap_or_default();
            items.into_iter().map(RawValue::get).collect()
        }
        other => Vec::from_iter(other),
    }
}

pub fn is_the_models(entry: &str) -> bool {
    let entry = Fields::parse(entry);
    match (entry.text("role"), entry.text("type")) {
        (Some(role), _) => role == "assistant",
        (None, Some(kind)) => kind.ends_with("_call") || kind == "reasoning",
        (None, None) => false,
    }
}

/// Each JSON string of `entry` that a person typed into, with what they typed.
pub fn typed_parts(entry: &str) -> Vec<(&str, String)> {
    let fields = Fields::parse(entry);
    let content = match fields.text("role") {
        Some(role) => fields.get("content").filter(|_| role == "user").map(RawValue::get),
        None => Some(entry),
    };
    let parts = items(content).into_iter().filter_map(|part| {
        let string = Fields::parse(part).get("text").map_or(part, RawValue::get);
        Some((string, typed(&derive::string(string)?)?))
    });
    parts.collect()
}

pub fn typed_in(entry: &str) -> Option<String> {
    let parts = typed_parts(entry).into_iter().map(|(_, text)| text);
    Some(parts.collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn many_results_find_their_calls_in_any_order() {
        let ids = (0..30_000).map(|id: u32| id.to_string());
        let calls: Vec<_> =
            ids.clone().map(|id| json!({"id": id, "function": {"name": id}})).collect();
        let results = ids.rev().map(|id| json!({"role": "tool", "tool_call_id": id}));
        let messages =
            [json!({"role": "assistant", "tool_calls": calls})].into_iter().chain(results);
        let body = json!({"messages": messages.collect::<Vec<_>>()});
        let body = RequestBody::new(body.into()).unwrap();
        let results = History::read(Some(Api::Chat), &body).results();
        assert_eq!(results.iter().filter(|it| it.call.name == it.call.id).count(), 30_000);
    }
}
