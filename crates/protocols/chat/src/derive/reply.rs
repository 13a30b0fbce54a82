//! Reads a reply for the record.

use std::collections::{BTreeMap, HashMap};

use pillion_journal::derive::{Fields, Reading, Reply, ToolCall, ToolResult};
use pillion_journal::redact;
use pillion_wire::{Envelope, Payload};
use serde_json::Value;
use serde_json::value::RawValue;

use super::history::{cuts, items};
use super::open::hash;
use crate::assemble::{Completion, hosted_results, list, string};
use crate::call::Api;
use crate::reply::Transcript;

pub struct Reader {
    pub api: Option<Api>,
    pub transcript: Transcript,
}

impl Reading for Reader {
    fn frame(&mut self, frame: &Envelope) {
        self.transcript.push(frame);
    }

    fn finish(self: Box<Self>) -> Reply {
        let Self { api, transcript } = *self;
        let Some(head) = &transcript.head else { return Reply::default() };
        let read = match api.or(transcript.api) {
            Some(api) => Some(transcript.completion(api)),
            // A handler of the user's own, called plainly, owes nobody a provider's JSON.
            None => Api::ALL
                .into_iter()
                .map(|api| transcript.completion(api))
                .find(|c| c.failure.is_none()),
        };
        let Completion { text, tool_calls, finish_reason, usage, failure, body, .. } =
            read.unwrap_or_default();
        let sent = transcript.body();
        let whole = Payload::parse(sent.clone()).ok();
        let provider_tools = provider_tools(&body);
        let unread = whole.is_none() && (failure.is_some() || body.is_null());
        let body = whole.or_else(|| (!body.is_null()).then(|| body.into())).unwrap_or_default();
        let fields = Fields::parse(body.as_str());
        let get = |key: &str| fields.get(key).map(RawValue::get);
        Reply {
            status: Some(head.status.as_u16()),
            cuts: cuts(&body, get, &items(get("output"))),
            body,
            raw: unread.then(|| raw(&String::from_utf8_lossy(&sent))),
            text,
            tool_calls,
            provider_tools,
            finish_reason,
            input_tokens: usage.map(|usage| usage.input_tokens),
            output_tokens: usage.map(|usage| usage.output_tokens),
            cached_tokens: usage.and_then(|usage| usage.cached_tokens),
            failure,
        }
    }
}

/// The tools that the provider ran: Responses' built-in calls, and Anthropic's server tools.
fn provider_tools(body: &Value) -> Vec<ToolResult> {
    let call = |item: &Value, name: &str, arguments: &Value| ToolCall {
        id: string(&item["id"]),
        name: item["name"].as_str().unwrap_or(name).into(),
        arguments: string(arguments),
    };
    let mut hosted = hosted_results(body);
    let built_in = list(&body["output"]).filter_map(|item| {
        let name = item["type"].as_str()?.strip_suffix("_call")?;
        let result = item["call_id"].as_str().map_or(Some(item), |id| hosted.remove(id))?;
        let arguments = first(item, &["arguments", "action", "code", "queries"]);
        let failed = result["status"] == "failed" || !result["error"].is_null();
        let ended = failed || result["status"].is_null() || result["status"] == "completed";
        let output = first(result, &["error", "output", "outputs", "results", "result", "tools"]);
        Some(ToolResult {
            call: call(item, name, arguments),
            output: if ended { output.clone().into() } else { Payload::default() },
            failed: Some(failed),
            ..ToolResult::default()
        })
    });
    let is_use =
        |block: &&Value| block["type"].as_str().is_some_and(|kind| kind.ends_with("_tool_use"));
    let mut results = HashMap::new();
    for block in list(&body["content"]).filter(|block| block["tool_use_id"].is_string()) {
        results.entry(&block["tool_use_id"]).or_insert(block);
    }
    let served = list(&body["content"]).filter(is_use).map(|block| {
        // A result is copied, so it answers one call only.
        let result = results.remove(&block["id"]);
        let failed = result.map(|result| {
            result["is_error"] == true || string(&result["content"]["type"]).ends_with("_error")
        });
        ToolResult {
            call: call(block, "", &block["input"]),
            output: result.map(|result| result["content"].clone().into()).unwrap_or_default(),
            failed,
            ..ToolResult::default()
        }
    });
    built_in.chain(served).collect()
}

fn first<'a>(item: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter().map(|key| &item[key]).find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

/// What to keep of a body that could not be read. Events can split a secret so that no pattern
/// finds it, so where joining their strings shows one, only the joined strings are kept.
fn raw(body: &str) -> String {
    let mut joined = BTreeMap::new();
    for data in body.lines().filter_map(|line| line.strip_prefix("data:")) {
        let data = data.strip_prefix(' ').unwrap_or(data);
        join("data", &serde_json::from_str(data).unwrap_or_else(|_| data.into()), &mut joined);
    }
    if joined.values().all(|text| redact::text(text) == *text) {
        return body.into();
    }
    serde_json::json!(joined).to_string()
}

fn join(path: &str, value: &Value, joined: &mut BTreeMap<String, String>) {
    // Everything below repeats the path, so a long one gives way to its hash.
    let path = if path.len() > 256 { &format!("{:x}", hash(path)) } else { path };
    match value {
        Value::String(text) => joined.entry(path.into()).or_default().push_str(text),
        Value::Array(items) => items.iter().for_each(|item| join(path, item, joined)),
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| join(&format!("{path}.{key}"), value, joined));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_result_is_not_copied_for_every_call_with_its_id() {
        let mut blocks = vec![json!({"type": "server_tool_use", "id": "a"}); 10_000];
        blocks.push(json!({"tool_use_id": "a", "content": "found"}));
        let tools = provider_tools(&json!({"content": blocks}));
        assert_eq!((tools.len(), tools[0].output.as_str()), (10_000, r#""found""#));
        assert!(tools[1..].iter().all(|tool| tool.output.is_empty()));
    }

    #[test]
    fn a_long_key_is_not_kept_once_for_each_member_below_it() {
        let members: Value = (0..100).map(|key| (key.to_string(), "password=Zq9")).collect();
        let body = format!("data: {}", json!({"k".repeat(10_000): members}));
        assert!(raw(&body).len() < body.len());
    }
}
