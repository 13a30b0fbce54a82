//! What is stored of a model call that a deriver has read.

use serde::{Deserialize, Serialize};

use super::tools;
use crate::content::Body;
use crate::derive::{Thread, ToolCall};
use crate::json::Object;

/// What both halves of the call know.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Turn {
    /// Its place among the run's model calls, from 1.
    pub number: u64,
    pub model: String,
    pub has_tools: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<Thread>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Request {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    pub messages: usize,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unread: bool,
    pub body: Body,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub status: Option<u16>,
    pub content: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    pub finish_reason: Option<String>,
    /// Input, output and cached.
    pub tokens: [Option<u64>; 3],
    pub body: Option<Body>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw: Option<String>,
}

impl Turn {
    /// Whether the call speaks for the task of a run, which may have calls with tools.
    pub fn leads(&self, run_has_tools: bool) -> bool {
        self.thread != Some(Thread::Aside) && (self.has_tools || !run_has_tools)
    }

    pub fn describe(&self, data: Object, target: &str) -> Object {
        data.with("model", &self.model)
            .with("target", target)
            .with("turn", self.number)
            .maybe("has_tools", self.has_tools.then_some(true))
            .maybe("aside", (self.thread == Some(Thread::Aside)).then_some(true))
    }
}

impl Request {
    pub fn describe(&self, data: Object) -> Object {
        let data = data.maybe("api", self.api.as_ref()).maybe("prompt", self.prompt.as_ref());
        describe_body(data.with("message_count", self.messages), "input", Some(&self.body))
    }
}

impl Reply {
    /// Input, output, total and cached.
    pub fn tokens(&self) -> [Option<u64>; 4] {
        let [input, output, cached] = self.tokens;
        [input, output, input.zip(output).map(|(a, b)| a.saturating_add(b)), cached]
    }

    pub fn describe(&self, data: Object) -> Object {
        let call = |call: &ToolCall| {
            let data = Object::default().with("id", &call.id).with("name", &call.name);
            data.with("arguments", tools::arguments(call)).finish()
        };
        let data = data
            .maybe("status", self.status)
            .with("content", &self.content)
            .with("tool_calls", self.tool_calls.iter().map(call).collect::<Vec<_>>())
            .with("tool_call_count", self.tool_calls.len())
            .maybe("finish_reason", self.finish_reason.as_ref());
        let names = ["input_tokens", "output_tokens", "total_tokens", "cached_tokens"];
        let tokens = names.into_iter().zip(self.tokens());
        let data = tokens.fold(data, |data, (name, count)| data.maybe(name, count));
        describe_body(data, "output", self.body.as_ref()).maybe("raw", self.raw.as_ref())
    }
}

fn describe_body(data: Object, key: &str, body: Option<&Body>) -> Object {
    match body {
        Some(Body::Inline(json)) => data.with(key, json),
        Some(Body::Tree(hash)) => data.with(&format!("{key}_ref"), hash),
        None => data,
    }
}
