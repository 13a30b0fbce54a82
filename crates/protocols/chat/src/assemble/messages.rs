//! Anthropic's messages.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    Completion, Fold, ToolCall, Usage, append, content_text, field, list, remove, string, update,
};

pub fn read(body: &Value) -> Option<Completion> {
    body["content"].as_array()?;
    let mut completion = Completion {
        finish_reason: body["stop_reason"].as_str().map(String::from),
        usage: usage(&body["usage"]),
        ..Completion::default()
    };
    read_turn(body, &mut completion);
    Some(completion)
}

pub fn read_turn(message: &Value, completion: &mut Completion) {
    completion.text = content_text(&message["content"]);
    let uses = list(&message["content"]).filter(|block| block["type"] == "tool_use");
    completion.tool_calls.extend(uses.map(|block| ToolCall {
        id: string(&block["id"]),
        name: string(&block["name"]),
        arguments: string(&block["input"]),
    }));
}

/// Anthropic's `input_tokens` leaves out what was read from its cache or written to it.
fn usage(usage: &Value) -> Option<Usage> {
    let read = usage["cache_read_input_tokens"].as_u64();
    let cached = [read, usage["cache_creation_input_tokens"].as_u64()].into_iter().flatten();
    Some(Usage {
        input_tokens: cached.fold(usage["input_tokens"].as_u64()?, u64::saturating_add),
        output_tokens: usage["output_tokens"].as_u64()?,
        cached_tokens: read,
    })
}

#[derive(Default)]
pub struct Stream {
    body: Value,
    /// Each block, with the JSON text of its `input`.
    blocks: BTreeMap<u64, (Value, String)>,
    stopped: bool,
}

impl Fold for Stream {
    fn take(&mut self, mut event: Value, text: &mut String) {
        let index = event["index"].as_u64().unwrap_or(0);
        let mut delta = remove(&mut event, "delta");
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => self.body = remove(&mut event, "message"),
            "content_block_start" => {
                let block = remove(&mut event, "content_block");
                *text += block["text"].as_str().unwrap_or_default();
                self.blocks.insert(index, (block, String::new()));
            }
            "content_block_delta" => {
                let (block, input) = self.blocks.entry(index).or_default();
                *text += delta["text"].as_str().unwrap_or_default();
                *input += delta["partial_json"].as_str().unwrap_or_default();
                for key in ["text", "thinking"] {
                    if let more @ Value::String(_) = remove(&mut delta, key) {
                        append(field(block, key), more);
                    }
                }
                if let citation @ Value::Object(_) = remove(&mut delta, "citation") {
                    append(field(block, "citations"), vec![citation].into());
                }
                // These come whole.
                for key in ["signature", "content", "encrypted_content"] {
                    if let whole @ Value::String(_) = remove(&mut delta, key) {
                        *field(block, key) = whole;
                    }
                }
            }
            "content_block_stop" if event["incomplete"] == true => drop(self.blocks.remove(&index)),
            "message_delta" => {
                update(&mut self.body, delta);
                update(field(&mut self.body, "usage"), remove(&mut event, "usage"));
            }
            "message_stop" => self.stopped = true,
            _ => {}
        }
    }

    fn is_complete(&self) -> bool {
        self.stopped
    }

    fn into_body(self: Box<Self>) -> Value {
        let Self { mut body, blocks, .. } = *self;
        let blocks = blocks.into_values().map(|(mut block, input)| {
            if !input.is_empty() {
                *field(&mut block, "input") = serde_json::from_str(&input).unwrap_or(input.into());
            }
            block
        });
        append(field(&mut body, "content"), blocks.collect());
        body
    }
}
