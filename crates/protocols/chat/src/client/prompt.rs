//! A request in no dialect, and how each dialect writes it.

use pillion_wire::alias;
use serde_json::{Map, Value, json};

use crate::assemble::{Completion, ToolCall};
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
    /// What the model said. It converts from a [`Completion`].
    Assistant {
        /// Its text.
        text: String,
        /// The tools that it asked for.
        tool_calls: Vec<ToolCall>,
    },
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

impl From<&Completion> for Message {
    fn from(completion: &Completion) -> Self {
        Self::Assistant { text: completion.text.clone(), tool_calls: completion.tool_calls.clone() }
    }
}

impl Prompt {
    /// A prompt of one message.
    pub fn user(text: impl Into<String>) -> Self {
        Self { messages: vec![Message::User(text.into())], ..Self::default() }
    }

    pub(super) fn to_body(&self, dialect: Dialect, model: &str, stream: bool) -> Value {
        let mut body = json!({"model": model});
        match dialect {
            Dialect::OpenAi => self.write_openai(&mut body, stream),
            Dialect::Anthropic => self.write_anthropic(&mut body),
        }
        if stream {
            body["stream"] = true.into();
        }
        for (key, value) in &self.options {
            body[key] = value.clone();
        }
        body
    }

    fn write_openai(&self, body: &mut Value, stream: bool) {
        let system = self.system.iter().map(|text| json!({"role": "system", "content": text}));
        body["messages"] = system.chain(self.messages.iter().map(openai_message)).collect();
        if !self.tools.is_empty() {
            let tools = self.tools.iter().map(|tool| tool.to_json("parameters"));
            body["tools"] =
                tools.map(|tool| json!({"type": "function", "function": tool})).collect();
        }
        if let Some(limit) = self.max_tokens {
            body["max_completion_tokens"] = limit.into();
        }
        if stream {
            body["stream_options"] = json!({"include_usage": true});
        }
    }

    fn write_anthropic(&self, body: &mut Value) {
        body["max_tokens"] = self.max_tokens.unwrap_or(4096).into();
        if let Some(system) = &self.system {
            body["system"] = system.as_str().into();
        }
        // The results of one turn's calls have to share a message, and none may be empty.
        let is_model = |message: &Message| matches!(message, Message::Assistant { .. });
        let turns = self.messages.chunk_by(|a, b| is_model(a) == is_model(b)).filter_map(|turn| {
            let role = if is_model(&turn[0]) { "assistant" } else { "user" };
            let content: Vec<_> = turn.iter().flat_map(anthropic_blocks).collect();
            (!content.is_empty()).then(|| json!({"role": role, "content": content}))
        });
        body["messages"] = turns.collect();
        if !self.tools.is_empty() {
            body["tools"] = self.tools.iter().map(|tool| tool.to_json("input_schema")).collect();
        }
    }
}

impl Tool {
    fn to_json(&self, schema_key: &str) -> Value {
        let name = alias(&self.name);
        json!({"name": name, "description": self.description, schema_key: self.parameters})
    }
}

fn openai_message(message: &Message) -> Value {
    match message {
        Message::User(text) => json!({"role": "user", "content": text}),
        Message::Assistant { text, tool_calls } if tool_calls.is_empty() => {
            json!({"role": "assistant", "content": text})
        }
        Message::Assistant { text, tool_calls } => {
            let calls = tool_calls.iter().map(|ToolCall { id, name, arguments }| {
                let function = json!({"name": alias(name), "arguments": arguments});
                json!({"id": id, "type": "function", "function": function})
            });
            let text = Some(text).filter(|text| !text.is_empty());
            json!({"role": "assistant", "content": text, "tool_calls": calls.collect::<Value>()})
        }
        Message::ToolResult { id, content, .. } => {
            json!({"role": "tool", "tool_call_id": id, "content": content})
        }
    }
}

fn anthropic_blocks(message: &Message) -> Vec<Value> {
    let (text, calls) = match message {
        Message::User(text) => (text, &[][..]),
        Message::Assistant { text, tool_calls } => (text, &tool_calls[..]),
        Message::ToolResult { id, content, is_error } => {
            return vec![json!({
                "type": "tool_result", "tool_use_id": id, "content": content, "is_error": is_error,
            })];
        }
    };
    let text = (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}));
    let calls = calls.iter().map(|ToolCall { id, name, arguments }| {
        // Only an object is taken, also where the model itself wrote something else.
        let input: Map<String, Value> = serde_json::from_str(arguments).unwrap_or_default();
        json!({"type": "tool_use", "id": id, "name": alias(name), "input": input})
    });
    text.into_iter().chain(calls).collect()
}
