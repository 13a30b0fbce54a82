//! The record holds a streamed reply in one piece. This makes events of it again.

use pillion_chat::call::Api;
use serde_json::{Value, json};

use super::recording::items;

/// The body of an event stream that adds up to `reply`.
pub fn unfold(api: Api, reply: Value) -> String {
    let named = |event: Value| {
        format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default())
    };
    match api {
        Api::Chat => {
            let chunks = chunks(&reply).into_iter().map(|chunk| format!("data: {chunk}\n\n"));
            chunks.chain(["data: [DONE]\n\n".into()]).collect()
        }
        Api::Messages => message(&reply).into_iter().map(named).collect(),
        Api::Responses => {
            let numbered = |(at, event)| with(&event, json!({"sequence_number": at}));
            response(&reply).into_iter().enumerate().map(numbered).map(named).collect()
        }
    }
}

fn chunks(reply: &Value) -> Vec<Value> {
    let chunk = |choices: Value, usage: &Value| {
        with(reply, json!({"object": "chat.completion.chunk", "choices": choices, "usage": usage}))
    };
    let mut chunks = Vec::new();
    for choice in items(&reply["choices"]) {
        let mut delta = choice["message"].clone();
        if let Some(Value::Array(calls)) = delta.get_mut("tool_calls") {
            for (index, call) in calls.iter_mut().enumerate() {
                *call = with(call, json!({"index": index}));
            }
        }
        for (delta, reason) in [(delta, &Value::Null), (json!({}), &choice["finish_reason"])] {
            let part = json!({"index": choice["index"], "delta": delta, "finish_reason": reason});
            chunks.push(chunk(json!([part]), &Value::Null));
        }
    }
    chunks.extend(reply["usage"].is_object().then(|| chunk(json!([]), &reply["usage"])));
    chunks
}

fn message(reply: &Value) -> Vec<Value> {
    let start = with(reply, json!({"content": [], "stop_reason": null, "stop_sequence": null}));
    let mut events = vec![json!({"type": "message_start", "message": start})];
    for (index, block) in items(&reply["content"]).enumerate() {
        let (mut empty, mut deltas) = (block.clone(), Vec::new());
        for key in ["text", "thinking", "signature"] {
            if let Some(text @ Value::String(_)) = empty.get_mut(key) {
                let text = std::mem::replace(text, "".into());
                deltas.push(json!({"type": format!("{key}_delta"), key: text}));
            }
        }
        if let Some(input) = empty.get_mut("input") {
            let input = std::mem::replace(input, json!({}));
            let text = input.as_str().map_or_else(|| input.to_string(), String::from);
            deltas.push(json!({"type": "input_json_delta", "partial_json": text}));
        }
        events.push(json!({"type": "content_block_start", "index": index, "content_block": empty}));
        let delta = |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
        events.extend(deltas.into_iter().map(delta));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let end = json!({"stop_reason": reply["stop_reason"], "stop_sequence": reply["stop_sequence"]});
    events.push(json!({"type": "message_delta", "delta": end, "usage": reply["usage"]}));
    events.push(json!({"type": "message_stop"}));
    events
}

fn response(reply: &Value) -> Vec<Value> {
    let start = with(reply, json!({"status": "in_progress", "output": [], "usage": null}));
    let mut events = vec![json!({"type": "response.created", "response": start})];
    for (index, item) in items(&reply["output"]).enumerate() {
        let mut add = |kind: &str, fields: Value| {
            let kind = format!("response.{kind}");
            let head = json!({"type": kind, "output_index": index, "item_id": item["id"]});
            events.push(with(&head, fields));
        };
        match item["type"].as_str().unwrap_or_default() {
            "message" => {
                add("output_item.added", json!({"item": with(item, json!({"content": []}))}));
                for (at, part) in items(&item["content"]).enumerate() {
                    let mut add =
                        |kind, fields| add(kind, with(&fields, json!({"content_index": at})));
                    if let Some(text) = part.get("text") {
                        add("content_part.added", json!({"part": with(part, json!({"text": ""}))}));
                        add("output_text.delta", json!({"delta": text, "logprobs": []}));
                        add("output_text.done", json!({"text": text, "logprobs": []}));
                    } else {
                        add("content_part.added", json!({"part": part}));
                    }
                    add("content_part.done", json!({"part": part}));
                }
            }
            "function_call" => {
                add("output_item.added", json!({"item": with(item, json!({"arguments": ""}))}));
                add("function_call_arguments.delta", json!({"delta": item["arguments"]}));
                let done = json!({"arguments": item["arguments"], "name": item["name"]});
                add("function_call_arguments.done", done);
            }
            _ => add("output_item.added", json!({"item": item})),
        }
        add("output_item.done", json!({"item": item}));
    }
    let end = reply["status"].as_str().filter(|end| ["failed", "incomplete"].contains(end));
    let end = format!("response.{}", end.unwrap_or("completed"));
    events.push(json!({"type": end, "response": reply}));
    events
}

/// The fields of `base`, and over them those of `changes`.
fn with(base: &Value, changes: Value) -> Value {
    let fields = [base, &changes].into_iter().filter_map(Value::as_object).flatten();
    fields.map(|(key, value)| (key.clone(), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use pillion_chat::assemble::Assembler;
    use pillion_chat::reply::Head;

    use super::*;

    #[test]
    fn each_api_folds_back_into_its_reply() {
        let function = json!({"name": "add", "arguments": "{\"a\":1}"});
        let call = json!({"id": "c", "type": "function", "function": function});
        let message = json!({"role": "assistant", "content": "Hi", "tool_calls": [call]});
        let chat = json!({
            "object": "chat.completion",
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 2},
        });
        let usage = json!({"input_tokens": 1, "output_tokens": 2});
        let messages = json!({"stop_reason": "tool_use", "stop_sequence": null, "usage": usage, "content": [
            {"type": "thinking", "thinking": "Hm", "signature": "s"},
            {"type": "text", "text": "Hi"},
            {"type": "tool_use", "id": "c", "name": "add", "input": {"a": 1}},
        ]});
        let responses = json!({"status": "completed", "usage": usage, "output": [
            {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Hi"}]},
            with(&function, json!({"type": "function_call", "call_id": "c"})),
        ]});
        for (api, reply) in
            [(Api::Chat, chat), (Api::Messages, messages), (Api::Responses, responses)]
        {
            let mut assembler =
                Assembler::new(api, &Head::new(StatusCode::OK, "text/event-stream"));
            assert_eq!(assembler.push(unfold(api, reply.clone()).into()), "Hi");
            let completion = assembler.finish();
            assert!(completion.failure.is_none(), "{api:?}");
            assert_eq!(completion.body, reply);
        }
    }
}
