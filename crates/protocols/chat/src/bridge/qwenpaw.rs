//! `qwenpaw_chat_sse`: an agent of a QwenPaw server, through its console endpoint.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use pillion_bus::bridge::{ConfigError, Form, Spec};
use pillion_edge::settings::Seconds;
use pillion_wire::Error;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::backend::{Backend, ChatBridge, Endpoint, Flow, Reader, Turn};
use super::settings::{BaseUrl, json_headers};
use crate::assemble::{ToolCall, content_text, list, string};
use crate::upstream::{TIMEOUT, join};

pub fn new(spec: &Spec) -> Result<ChatBridge<QwenPaw>, ConfigError> {
    let config: Config = spec.config()?;
    let agent = config.agent_id.unwrap_or_else(|| "default".into());
    let headers = json_headers(&[("x-agent-id".into(), agent)].into(), config.token.as_deref())?;
    Ok(ChatBridge(Arc::new(Endpoint {
        backend: QwenPaw {
            user_id: config.user_id.unwrap_or_else(|| "openagentio-user".into()),
            channel: config.channel.unwrap_or_else(|| "console".into()),
        },
        url: join(&config.base_url.0, "api/console/chat", None),
        headers,
        reserved: ["input", "user_id", "channel", "session_id"],
        mappings: spec.mappings()?,
        patience: config.request_timeout.map_or(Duration::from_secs(120), |seconds| seconds.0),
        timeout: config.timeout.map_or(TIMEOUT, |seconds| seconds.0),
    })))
}

pub const FORM: Form = Form::of::<Config, pillion_edge::settings::Mappings>();

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    base_url: BaseUrl,
    token: Option<String>,
    agent_id: Option<String>,
    user_id: Option<String>,
    channel: Option<String>,
    request_timeout: Option<Seconds>,
    timeout: Option<Seconds>,
}

pub struct QwenPaw {
    user_id: String,
    channel: String,
}

impl Backend for QwenPaw {
    type Reader = Progress;

    const NAME: &str = "QwenPaw";
    const PREFIX: &str = "qwenpaw.";
    const FAILURE_FIELDS: &[&str] = &["code", "message"];
    const INVALID: &str = "schema";

    fn request(&self, turn: &Turn, _: &mut HeaderMap) -> Result<Map<String, Value>, Error> {
        let mut body = Map::new();
        let content = json!([{"type": "text", "text": turn.text}]);
        body.insert("input".into(), json!([{"role": "user", "content": content}]));
        for (key, usual) in [("user_id", &self.user_id), ("channel", &self.channel)] {
            let chosen = turn.metadata.get(key).filter(|value| !value.is_null());
            body.insert(key.into(), chosen.map_or_else(|| usual.clone(), string).into());
        }
        body.extend(turn.session.map(|session| ("session_id".into(), session.into())));
        Ok(body)
    }
}

#[derive(Default)]
pub struct Progress {
    /// The server has announced a response, and so will announce its end.
    open: bool,
}

impl Reader for Progress {
    fn failure(event: &Value) -> Option<&Value> {
        let error = event.get("error").filter(|error| !error.is_null());
        error.or((event["status"] == "failed").then_some(event))
    }

    fn take(&mut self, event: &Value, text: &mut String, calls: &mut Vec<ToolCall>) -> Flow {
        if event["type"] == "text" && event["delta"] == true {
            *text += event["text"].as_str().unwrap_or_default();
        } else {
            // `output` repeats the answer so far.
            let said = list(&event["output"]).filter(|item| item["role"] == "assistant");
            let said: String = said.map(|item| content_text(&item["content"])).collect();
            *text += said.strip_prefix(text.as_str()).unwrap_or(&said);
        }
        self.open |= event["object"] == "response";
        if event["status"] != "completed" {
            return Flow::More;
        }
        if event["type"].as_str().is_some_and(|kind| kind.ends_with("_call")) {
            let parts = list(&event["content"]).filter_map(|part| part.get("data"));
            calls.extend(parts.map(|call| ToolCall {
                id: string(&call["call_id"]),
                name: string(&call["name"]),
                arguments: string(&call["arguments"]),
            }));
        }
        // Each message of a response, and each part of a message, is completed too.
        let is_part = event["object"] == "message" || event["object"] == "content";
        if is_part { Flow::More } else { Flow::End }
    }

    fn is_cut(&self) -> bool {
        self.open
    }
}
