//! `openclaw_chat_sse`: an agent of an OpenClaw gateway, through its chat completions endpoint.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName};
use pillion_bus::bridge::{ConfigError, Form, Spec};
use pillion_edge::settings::Seconds;
use pillion_wire::Error;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::backend::{Backend, ChatBridge, Endpoint, Flow, Reader, Turn};
use super::settings::{BaseUrl, Mappings, json_headers};
use crate::assemble::{Completion, Fold, ToolCall, new_fold};
use crate::call::Api;
use crate::upstream::{TIMEOUT, join};

pub fn new(spec: &Spec) -> Result<ChatBridge<OpenClaw>, ConfigError> {
    let (config, mappings): (Config, Mappings) = (spec.config()?, spec.mappings()?);
    if config.token.trim().is_empty() {
        return Err(ConfigError::new("config.token", "give the gateway's token"));
    }
    let session_header = mappings.session_field.as_deref().unwrap_or("x-openclaw-session-key");
    let session_header = HeaderName::try_from(session_header)
        .map_err(|error| ConfigError::new("mappings.session_field", error))?;
    Ok(ChatBridge(Arc::new(Endpoint {
        backend: OpenClaw { model: config.model, session_header },
        url: join(&config.base_url.0, Api::Chat.path(), None),
        headers: json_headers(&BTreeMap::new(), Some(&config.token))?,
        reserved: ["model", "messages", "stream", "user"],
        mappings,
        patience: config.request_timeout.map_or(Duration::from_secs(60), |seconds| seconds.0),
        timeout: config.timeout.map_or(TIMEOUT, |seconds| seconds.0),
    })))
}

pub const FORM: Form = Form::of::<Config, Mappings>();

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    base_url: BaseUrl,
    token: String,
    model: String,
    request_timeout: Option<Seconds>,
    timeout: Option<Seconds>,
}

pub struct OpenClaw {
    model: String,
    session_header: HeaderName,
}

impl Backend for OpenClaw {
    type Reader = Chunks;

    const NAME: &str = "OpenClaw";
    const PREFIX: &str = "openclaw.";
    const FAILURE_FIELDS: &[&str] = &["code", "message", "type"];
    const INVALID: &str = "context_length";

    fn request(&self, turn: &Turn, headers: &mut HeaderMap) -> Result<Map<String, Value>, Error> {
        let mut body = Map::new();
        body.insert("model".into(), json!(self.model));
        body.insert("messages".into(), json!([{"role": "user", "content": turn.text}]));
        body.insert("stream".into(), true.into());
        if let Some(session) = turn.session {
            let unfit = |_| Error::invalid("the session id holds a control character");
            headers.insert(&self.session_header, session.try_into().map_err(unfit)?);
            body.insert("user".into(), session.into());
        }
        Ok(body)
    }
}

pub struct Chunks(Box<dyn Fold>);

impl Default for Chunks {
    fn default() -> Self {
        Self(new_fold(Api::Chat))
    }
}

impl Reader for Chunks {
    fn take(&mut self, event: &Value, text: &mut String, _: &mut Vec<ToolCall>) -> Flow {
        self.0.take(event.clone(), text);
        Flow::More
    }

    fn is_cut(&self) -> bool {
        !self.0.is_complete()
    }

    fn finish(self) -> Vec<ToolCall> {
        Completion::from_body(Api::Chat, self.0.into_body()).tool_calls
    }
}
