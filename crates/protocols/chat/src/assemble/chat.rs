//! OpenAI's chat completions.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Completion, Fold, ToolCall, Usage, append, content_text, entries, field, items, list, remove,
    string, update,
};

pub fn read(body: &Value) -> Option<Completion> {
    let choice = body["choices"].as_array()?.first().unwrap_or(&Value::Null);
    let mut completion = Completion {
        finish_reason: choice["finish_reason"].as_str().map(String::from),
        usage: usage(&body["usage"]),
        ..Completion::default()
    };
    read_turn(&choice["message"], &mut completion);
    Some(completion)
}

pub fn read_turn(message: &Value, completion: &mut Completion) {
    completion.text = content_text(&message["content"]) + &string(&message["refusal"]);
    let calls = list(&message["tool_calls"]).map(|call| {
        let (tool, arguments) = match call.get("custom").filter(|custom| custom.is_object()) {
            Some(custom) => (custom, "input"),
            None => (&call["function"], "arguments"),
        };
        (&call["id"], tool, arguments)
    });
    let older = message.get("function_call").filter(|call| call.is_object());
    let calls = calls.chain(older.map(|call| (&Value::Null, call, "arguments")));
    completion.tool_calls.extend(calls.map(|(id, tool, arguments)| ToolCall {
        id: string(id),
        name: string(&tool["name"]),
        arguments: string(&tool[arguments]),
    }));
}

fn usage(usage: &Value) -> Option<Usage> {
    Some(Usage {
        input_tokens: usage["prompt_tokens"].as_u64()?,
        output_tokens: usage["completion_tokens"].as_u64()?,
        cached_tokens: usage["prompt_tokens_details"]["cached_tokens"].as_u64(),
    })
}

#[derive(Default)]
pub struct Stream {
    body: Value,
    choices: BTreeMap<u64, Choice>,
    done: bool,
}

#[derive(Default)]
struct Choice {
    message: Value,
    finish_reason: Option<Value>,
    calls: Vec<Value>,
    /// Where in `calls` the call with each `index` is.
    places: BTreeMap<u64, usize>,
}

impl Fold for Stream {
    fn take(&mut self, mut chunk: Value, text: &mut String) {
        for mut part in items(remove(&mut chunk, "choices")) {
            let index = part["index"].as_u64().unwrap_or(0);
            let delta = remove(&mut part, "delta");
            if index == 0 {
                *text += &content_text(&delta["content"]);
                *text += delta["refusal"].as_str().unwrap_or_default();
            }
            let choice = self.choices.entry(index).or_default();
            choice.take(delta);
            if part["finish_reason"].as_str().is_some_and(|reason| !reason.is_empty()) {
                choice.finish_reason = Some(remove(&mut part, "finish_reason"));
            }
        }
        update(&mut self.body, chunk);
    }

    fn done(&mut self) {
        self.done = true;
    }

    fn is_complete(&self) -> bool {
        let finished = |choice: &Choice| choice.finish_reason.is_some();
        self.done || (!self.choices.is_empty() && self.choices.values().all(finished))
    }

    fn is_over(&self) -> bool {
        self.done
    }

    fn into_body(self: Box<Self>) -> Value {
        let Self { mut body, choices, .. } = *self;
        let choices = choices.into_iter().map(|(index, choice)| {
            let mut message = json!({"role": "assistant", "content": null});
            update(&mut message, choice.message);
            if !choice.calls.is_empty() {
                message["tool_calls"] = choice.calls.into();
            }
            json!({"index": index, "message": message, "finish_reason": choice.finish_reason})
        });
        *field(&mut body, "object") = "chat.completion".into();
        *field(&mut body, "choices") = choices.collect();
        body
    }
}

impl Choice {
    fn take(&mut self, delta: Value) {
        for (key, value) in entries(delta) {
            match key.as_str() {
                "role" => {}
                "tool_calls" => items(value).into_iter().for_each(|call| self.take_call(call)),
                "function_call" if value.is_object() => {
                    take_tool(field(&mut self.message, &key), value);
                }
                // Text and lists of parts can take turns in one reply.
                "content" => append(field(&mut self.message, &key), content_text(&value).into()),
                _ => append(field(&mut self.message, &key), value),
            }
        }
    }

    /// Some providers give every call the same `index`, so a new id also starts a call. A part with
    /// neither belongs to the last call.
    fn take_call(&mut self, mut part: Value) {
        let index = remove(&mut part, "index").as_u64();
        let id = part["id"].as_str().filter(|id| !id.is_empty());
        let same = |place: &usize| {
            let known = self.calls[*place]["id"].as_str();
            id.zip(known).is_none_or(|(id, known)| id == known)
        };
        let known =
            index.map_or(self.calls.len().checked_sub(1), |at| self.places.get(&at).copied());
        let place = known.filter(same).unwrap_or_else(|| {
            self.calls.push(json!({"type": "function"}));
            self.calls.len() - 1
        });
        self.places.extend(index.map(|index| (index, place)));
        let call = &mut self.calls[place];
        for kind in ["function", "custom"] {
            if let tool @ Value::Object(_) = remove(&mut part, kind) {
                take_tool(field(call, kind), tool);
            }
        }
        update(call, part);
    }
}

fn take_tool(tool: &mut Value, part: Value) {
    for (key, value) in entries(part) {
        let slot = field(tool, &key);
        // A name may come in pieces, or whole in every chunk.
        if key != "name" || *slot != value {
            append(slot, value);
        }
    }
}
