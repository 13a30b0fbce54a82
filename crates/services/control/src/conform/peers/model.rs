//! An OpenAI-style model that does what a cue in the task's text tells it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::stream;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Host, event_stream, header};

pub const ANSWER: &str = "The scripted answer is teal.";

/// The usage of every reply.
pub const TOKENS_IN: u64 = 113;
pub const TOKENS_OUT: u64 = 29;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Play {
    Answer,
    /// Calls the tool once, and then answers.
    Tool,
    /// Calls the tool for ever, slowly, and never twice in the same way.
    Endless,
    Refuse,
    /// Answers 400.
    Fail,
    /// Answers 401, and quotes the key as some providers do.
    Deny,
}

impl Play {
    /// A task that an agent with a model of its own can do as well.
    pub fn text(self) -> String {
        format!("Name one colour. (conformance cue {self:?})")
    }

    fn of(messages: &str) -> Self {
        let plays = [Self::Tool, Self::Endless, Self::Refuse, Self::Fail, Self::Deny];
        plays.into_iter().find(|play| messages.contains(&play.text())).unwrap_or(Self::Answer)
    }
}

#[derive(Clone)]
pub struct Call {
    pub model: String,
    /// As JSON text.
    pub messages: String,
    pub authorization: String,
    pub signed: bool,
    /// Whether it carries a tool's result, and so is not the first call of its run.
    pub follows_up: bool,
}

struct Shared {
    calls: Mutex<Vec<Call>>,
    foreign: AtomicBool,
    held: watch::Sender<bool>,
}

pub struct Model {
    pub host: Host,
    shared: Arc<Shared>,
}

impl Model {
    pub async fn start() -> io::Result<Self> {
        let (calls, foreign, held) = Default::default();
        let shared = Arc::new(Shared { calls, foreign, held });
        let routes = Router::new().fallback(answer).with_state(Arc::clone(&shared));
        Ok(Self { host: Host::start(routes).await?, shared })
    }

    pub fn url(&self) -> String {
        format!("{}/v1/chat/completions", self.host.origin)
    }

    /// Every call that has arrived, answered or not.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.calls.lock().clone()
    }

    pub fn count(&self) -> usize {
        self.shared.calls.lock().len()
    }

    /// Whether the run that made the very first call has come back with its tool's result.
    pub fn first_run_went_on(&self) -> bool {
        self.shared.calls.lock().iter().any(|call| call.messages.contains(&call_id(1)))
    }

    pub fn heard_another_protocol(&self) -> bool {
        self.shared.foreign.load(SeqCst) && self.count() == 0
    }

    /// Keeps every reply back until [`Self::release`].
    pub fn hold(&self) {
        self.shared.held.send_replace(true);
    }

    pub fn release(&self) {
        self.shared.held.send_replace(false);
    }
}

fn call_id(number: usize) -> String {
    format!("call_{number:06}")
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    uri: http::Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    let is_chat =
        uri.path() == "/v1/chat/completions" && !headers.contains_key("anthropic-version");
    let Some(messages) = request["messages"].as_array().filter(|_| is_chat) else {
        shared.foreign.fetch_or(!body.is_empty(), SeqCst);
        return error(StatusCode::NOT_FOUND, "this model serves chat completions only");
    };
    let call = Call {
        model: request["model"].as_str().unwrap_or_default().into(),
        messages: request["messages"].to_string(),
        authorization: header(&headers, "authorization"),
        signed: headers.contains_key("signature"),
        follows_up: messages.iter().any(|message| message["role"] == "tool"),
    };
    let number = {
        let mut calls = shared.calls.lock();
        calls.push(call.clone());
        calls.len()
    };
    let _ = shared.held.subscribe().wait_for(|held| !held).await;
    let (message, finish) = match Play::of(&call.messages) {
        Play::Fail => return error(StatusCode::BAD_REQUEST, "the scripted model fails"),
        Play::Deny => {
            let key = call.authorization.trim_start_matches("Bearer ");
            return error(StatusCode::UNAUTHORIZED, &format!("{key} is not known here"));
        }
        Play::Refuse => (json!({"content": null, "refusal": "I will not."}), "content_filter"),
        Play::Tool if !call.follows_up => (tool_call(&request, number), "tool_calls"),
        Play::Endless => {
            tokio::time::sleep(Duration::from_millis(100)).await;
            (tool_call(&request, number), "tool_calls")
        }
        Play::Answer | Play::Tool => (json!({"content": ANSWER}), "stop"),
    };
    completion(&request, number, message, finish)
}

/// Calls the scripted tool by whatever name the agent offers it under.
fn tool_call(request: &Value, number: usize) -> Value {
    let offered = request["tools"].as_array().into_iter().flatten();
    let mut names = offered.filter_map(|tool| tool["function"]["name"].as_str());
    let name = names.find(|name| name.contains("lookup")).unwrap_or("lookup");
    let arguments = json!({"query": format!("colour {number}")}).to_string();
    let function = json!({"name": name, "arguments": arguments});
    let call = json!({"index": 0, "id": call_id(number), "type": "function", "function": function});
    json!({"content": null, "tool_calls": [call]})
}

fn completion(request: &Value, number: usize, mut message: Value, finish: &str) -> Response {
    message["role"] = "assistant".into();
    let usage = json!({
        "prompt_tokens": TOKENS_IN,
        "completion_tokens": TOKENS_OUT,
        "total_tokens": TOKENS_IN + TOKENS_OUT,
    });
    let reply = |object: &str, choices: Value, usage: Value| {
        let (id, model) = (format!("chatcmpl-{number}"), &request["model"]);
        json!({
            "id": id, "object": object, "created": 1, "model": model,
            "choices": choices, "usage": usage,
        })
    };
    if request["stream"] != true {
        let choice = json!([{"index": 0, "message": message, "finish_reason": finish}]);
        return Json(reply("chat.completion", choice, usage)).into_response();
    }
    let chunks = [
        (json!([{"index": 0, "delta": message, "finish_reason": null}]), Value::Null),
        (json!([{"index": 0, "delta": {}, "finish_reason": finish}]), Value::Null),
        (json!([]), usage),
    ];
    let chunks = chunks.map(|(choices, usage)| reply("chat.completion.chunk", choices, usage));
    let blocks = chunks.into_iter().map(|chunk| format!("data: {chunk}\n\n"));
    event_stream(stream::iter(blocks.chain(["data: [DONE]\n\n".into()])))
}

fn error(status: StatusCode, message: &str) -> Response {
    let error = json!({"error": {"message": message, "type": "invalid_request_error"}});
    (status, Json(error)).into_response()
}
