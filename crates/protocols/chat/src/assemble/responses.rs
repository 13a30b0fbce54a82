//! OpenAI's responses.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::{Completion, Fold, ToolCall, Usage, append, content_text, field, list, remove, string};

pub fn read(body: &Value) -> Option<Completion> {
    let reason = body["incomplete_details"]["reason"].as_str().or(body["status"].as_str());
    let mut completion = Completion {
        finish_reason: reason.filter(|reason| *reason != "in_progress").map(String::from),
        usage: usage(&body["usage"]),
        ..Completion::default()
    };
    for item in body["output"].as_array()? {
        read_turn(item, &mut completion);
    }
    let answered = hosted_results(body);
    completion.tool_calls.retain(|call| !answered.contains_key(&*call.id));
    Some(completion)
}

/// The results that a reply gives to its own calls, by `call_id`: the provider has run those tools.
pub fn hosted_results(body: &Value) -> HashMap<&str, &Value> {
    let is_result = |item: &&Value| item["type"].as_str().is_some_and(|it| it.ends_with("_output"));
    let results = list(&body["output"]).filter(is_result);
    results.filter_map(|item| Some((item["call_id"].as_str()?, item))).collect()
}

pub fn read_turn(item: &Value, completion: &mut Completion) {
    let kind = item["type"].as_str().unwrap_or("message");
    if kind == "message" {
        completion.text += &content_text(&item["content"]);
    }
    // A call without a `call_id` is never the caller's to answer. A built-in tool has no name.
    if let (Some(tool), Some(id)) = (kind.strip_suffix("_call"), item["call_id"].as_str()) {
        let keys = ["arguments", "input", "action", "actions", "operation"];
        completion.tool_calls.push(ToolCall {
            id: id.into(),
            name: item["name"].as_str().unwrap_or(tool).into(),
            arguments: keys.iter().find_map(|key| item.get(key)).map(string).unwrap_or_default(),
        });
    }
}

fn usage(usage: &Value) -> Option<Usage> {
    Some(Usage {
        input_tokens: usage["input_tokens"].as_u64()?,
        output_tokens: usage["output_tokens"].as_u64()?,
        cached_tokens: usage["input_tokens_details"]["cached_tokens"].as_u64(),
    })
}

#[derive(Default)]
pub struct Stream {
    body: Value,
    finished: Vec<Value>,
    /// Items that have begun, by `output_index`, with the text that each has so far.
    open: BTreeMap<Option<u64>, (Value, String)>,
    ended: bool,
}

impl Fold for Stream {
    fn take(&mut self, mut event: Value, text: &mut String) {
        let index = event["output_index"].as_u64();
        let (item, delta) = (remove(&mut event, "item"), remove(&mut event, "delta"));
        if let response @ Value::Object(_) = remove(&mut event, "response") {
            self.body = response;
        }
        let kind = event["type"].as_str().unwrap_or_default();
        match kind.trim_start_matches("response.") {
            "output_item.added" => drop(self.open.insert(index, (item, String::new()))),
            "output_item.done" => {
                self.open.remove(&index);
                self.finished.push(item);
            }
            "output_text.delta" | "refusal.delta" => {
                let more = delta.as_str().unwrap_or_default();
                self.open.entry(index).or_default().1 += more;
                *text += more;
            }
            "function_call_arguments.delta" => self.append(index, "arguments", delta),
            "custom_tool_call_input.delta" => self.append(index, "input", delta),
            "completed" | "incomplete" => self.ended = true,
            "failed" => {
                self.ended = true;
                if self.body["error"].is_null() {
                    *field(&mut self.body, "error") = json!({"message": "the response failed"});
                }
            }
            _ => {}
        }
    }

    fn is_complete(&self) -> bool {
        self.ended
    }

    fn into_body(self: Box<Self>) -> Value {
        let Self { mut body, finished, open, .. } = *self;
        // The last event repeats the whole output, but not from every server.
        if body["output"].as_array().is_none_or(Vec::is_empty) {
            let partial = open.into_values().map(|(mut item, text)| {
                if !text.is_empty() {
                    *field(&mut item, "content") = json!([{"type": "output_text", "text": text}]);
                }
                item
            });
            *field(&mut body, "output") = finished.into_iter().chain(partial).collect();
        }
        body
    }
}

impl Stream {
    fn append(&mut self, index: Option<u64>, key: &str, more: Value) {
        append(field(&mut self.open.entry(index).or_default().0, key), more);
    }
}
