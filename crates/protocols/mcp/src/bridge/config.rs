//! The settings of an `mcp_tool` bridge.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use pillion_bus::bridge::{ConfigError, Form, Spec};
use pillion_edge::client::parse_url;
use pillion_edge::settings::{Seconds, headers, wrong};
use pillion_wire::Name;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::client::{Endpoint, Program, Server};

pub struct Settings {
    pub server: Server,
    pub prefix: Name,
    /// Whether a lone text item is repeated as `text`.
    pub lift_text: bool,
    pub timeout: Duration,
    pub start_timeout: Duration,
}

impl Settings {
    pub fn read(spec: &Spec) -> Result<Self, ConfigError> {
        let (config, mappings): (Config, Mappings) = (spec.config()?, spec.mappings()?);
        let (transport, foreign): (_, &[_]) = match config.transport {
            Transport::Stdio => ("streamable_http", &["http_url", "headers", "token"]),
            Transport::StreamableHttp => ("stdio", &["command", "args", "env", "cwd"]),
        };
        if let Some(key) = foreign.iter().find(|key| spec.config.get(**key).is_some_and(is_set)) {
            return Err(wrong(key, format!("it needs `transport: {transport}`")));
        }
        Ok(Self {
            prefix: mappings.target_prefix.unwrap_or_else(|| spec.name.clone()),
            lift_text: mappings.text_field.is_none_or(|field| field == "text"),
            timeout: config.timeout.unwrap_or(Seconds::of(10)).0,
            start_timeout: config.start_timeout.unwrap_or(Seconds::of(30)).0,
            server: match config.transport {
                Transport::Stdio => Server::Stdio(config.program()?),
                Transport::StreamableHttp => Server::Http(config.endpoint()?),
            },
        })
    }
}

pub const FORM: Form = Form::of::<Config, Mappings>();

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Config {
    transport: Transport,
    timeout: Option<Seconds>,
    start_timeout: Option<Seconds>,
    command: Option<String>,
    args: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    cwd: Option<PathBuf>,
    http_url: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    token: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Transport {
    #[default]
    Stdio,
    StreamableHttp,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[allow(dead_code, reason = "every bridge type accepts the last three, and they mean nothing here")]
struct Mappings {
    target_prefix: Option<Name>,
    text_field: Option<String>,
    session_field: Value,
    metadata_prefix: Value,
    tool: Value,
}

impl Config {
    fn program(self) -> Result<Program, ConfigError> {
        let command = self.command.unwrap_or_default();
        if command.trim().is_empty() {
            return Err(wrong("command", "name the program that runs the server"));
        }
        let (args, env) = (self.args.unwrap_or_default(), self.env.unwrap_or_default());
        Ok(Program { command, args, env, cwd: self.cwd })
    }

    fn endpoint(self) -> Result<Endpoint, ConfigError> {
        let url = self.http_url.ok_or_else(|| wrong("http_url", "give the server's URL"))?;
        let url = parse_url(&url).map_err(|error| wrong("http_url", error.message))?;
        let headers = headers(&self.headers.unwrap_or_default(), self.token.as_deref())?;
        Ok(Endpoint { url, headers })
    }
}

/// A file that is made from a template has the other transport's keys too, left blank.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
        _ => true,
    }
}
