//! A request in no dialect, and how each dialect writes it.

use std::borrow::Cow;

use pillion_wire::{Error, Payload, alias};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::assemble::{Completion, ToolCall, list};
use crate::call::Dialect;

/// What a model is asked.
#[derive(Clone, Debug, Default)]
pub struct Prompt {
    /// The standing instruction.
    pub system: Option<String>,
    /// The conversation so far.
    pub messages: Vec<Message>,
    /// What the model may call.
    pub tools: Vec<Tool>,
    /// The most tokens in the reply. Anthropic requires a limit, and gets 4096 without one.
    pub max_tokens: Option<u64>,
    /// Further fields of the provider's request, such as `temperature`. They win over ours.
    pub options: Map<String, Value>,
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// What a person said.
    User(String),
    /// What a model said. Only the model that said it is given its reasoning back.
    Assistant(Box<Completion>),
    /// What a tool answered.
    ToolResult {
        /// The [`ToolCall::id`] that it answers.
        id: String,
        /// The result, or the error.
        content: String,
        /// Whether the tool failed.
        is_error: bool,
    },
}

/// A tool on offer.
#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    /// Any name. The model sees its [`alias`], and its calls come back under this one.
    pub name: String,
    /// What it does.
    pub description: String,
    /// A JSON Schema of its arguments.
    pub parameters: Value,
}

impl From<Completion> for Message {
    fn from(completion: Completion) -> Self {
        Self::Assistant(Box::new(completion))
    }
}

impl Prompt {
    /// A prompt of one message.
    pub fn user(text: impl Into<String>) -> Self {
        Self { messages: vec![Message::User(text.into())], ..Self::default() }
    }

    pub(super) fn to_body(
        &self,
        dialect: Dialect,
        model: &str,
        stream: bool,
    ) -> Result<Payload, Error> {
        let mut fields = json!({"model": model});
        match dialect {
            Dialect::OpenAi => self.write_openai(&mut fields, model, stream),
            Dialect::Anthropic => self.write_anthropic(&mut fields, model),
        }
        if stream {
            fields["stream"] = true.into();
        }
        for (key, value) in &self.options {
            fields[key] = value.clone();
        }
        let tools = self.tools.iter().filter(|_| !self.options.contains_key("tools"));
        let tools = tools.map(|Tool { name, description, parameters }| {
            let name = alias(name);
            match dialect {
                Dialect::OpenAi => Offer::Function { name, description, parameters },
                Dialect::Anthropic => Offer::Bare { name, description, input_schema: parameters },
            }
        });
        Payload::encode(&Body { fields, tools: tools.collect() })
    }

    fn write_openai(&self, body: &mut Value, model: &str, stream: bool) {
        let system = self.system.iter().map(|text| json!({"role": "system", "content": text}));
        let messages = self.messages.iter().map(|message| openai_message(message, model));
        body["messages"] = system.chain(messages).collect();
        if let Some(limit) = self.max_tokens {
            body["max_completion_tokens"] = limit.into();
        }
        if stream {
            body["stream_options"] = json!({"include_usage": true});
        }
    }

    fn write_anthropic(&self, body: &mut Value, model: &str) {
        body["max_tokens"] = self.max_tokens.unwrap_or(4096).into();
        if let Some(system) = &self.system {
            body["system"] = system.as_str().into();
        }
        // The results of one turn's calls have to share a message, and none may be empty.
        let is_model = |message: &Message| matches!(message, Message::Assistant(_));
        let turns = self.messages.chunk_by(|a, b| is_model(a) == is_model(b)).filter_map(|turn| {
            let role = if is_model(&turn[0]) { "assistant" } else { "user" };
            let content: Value = turn.iter().flat_map(|it| anthropic_blocks(it, model)).collect();
            content.get(0)?;
            Some(Value::from_iter([("role", role.into()), ("content", content)]))
        });
        body["messages"] = turns.collect();
    }
}

/// The tools are most of a request, so they are written from where they are.
#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    fields: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Offer<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", content = "function", rename_all = "lowercase")]
enum Offer<'a> {
    Function {
        name: Cow<'a, str>,
        description: &'a str,
        parameters: &'a Value,
    },
    #[serde(untagged)]
    Bare {
        name: Cow<'a, str>,
        description: &'a str,
        input_schema: &'a Value,
    },
}

/// The reply as the provider wrote it, if it came from `model`. Servers refuse a conversation from
/// which their own reasoning has been left out, and one that holds another server's.
fn own<'a>(reply: &'a Completion, model: &str) -> &'a Value {
    if reply.target == model { &reply.body } else { &Value::Null }
}

fn openai_message(message: &Message, model: &str) -> Value {
    let reply = match message {
        Message::User(text) => return json!({"role": "user", "content": text}),
        Message::ToolResult { id, content, .. } => {
            return json!({"role": "tool", "tool_call_id": id, "content": content});
        }
        Message::Assistant(reply) => reply,
    };
    if reply.tool_calls.is_empty() {
        return json!({"role": "assistant", "content": reply.text});
    }
    let with = |mut ours: Value, theirs: &Value, keys: &[&str]| {
        for key in keys.iter().filter(|key| !theirs[key].is_null()) {
            ours[key] = theirs[key].clone();
        }
        ours
    };
    let original = &own(reply, model)["choices"][0]["message"];
    let calls = reply.tool_calls.iter().enumerate().map(|(at, ToolCall { id, name, arguments })| {
        let call = json!({
            "id": id, "type": "function", "function": {"name": alias(name), "arguments": arguments},
        });
        with(call, &original["tool_calls"][at], &["extra_content"])
    });
    let text = Some(&reply.text).filter(|text| !text.is_empty());
    let mut message = json!({"role": "assistant", "content": text});
    message["tool_calls"] = calls.collect();
    with(message, original, &["reasoning_content", "reasoning_details"])
}

fn anthropic_blocks(message: &Message, model: &str) -> Vec<Value> {
    let text =
        |text: &str| (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}));
    let reply = match message {
        Message::User(said) => return Vec::from_iter(text(said)),
        Message::ToolResult { id, content, is_error } => {
            return vec![json!({
                "type": "tool_result", "tool_use_id": id, "content": content, "is_error": is_error,
            })];
        }
        Message::Assistant(reply) => reply,
    };
    let mut calls = reply.tool_calls.iter().map(|ToolCall { id, name, arguments }| {
        // Only an object is taken, also where the model itself wrote something else.
        let input: Map<String, Value> = serde_json::from_str(arguments).unwrap_or_default();
        json!({"type": "tool_use", "id": id, "name": alias(name), "input": input})
    });
    let original = &own(reply, model)["content"];
    if !original.is_array() {
        return text(&reply.text).into_iter().chain(calls).collect();
    }
    let blocks = list(original).filter_map(|block| match block["type"].as_str() {
        Some("tool_use") => calls.next(),
        Some("text") => text(block["text"].as_str()?),
        _ => Some(block.clone()),
    });
    blocks.collect()
}
