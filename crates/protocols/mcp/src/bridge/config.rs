//! The settings of an `mcp_tool` bridge.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use pillion_bus::bridge::{ConfigError, Spec};
use pillion_edge::client::parse_url;
use pillion_journal::secrets;
use pillion_wire::Name;
use serde::Deserialize;
use serde::de::IgnoredAny;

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
        if let Some(key) = foreign.iter().find(|key| spec.config.contains_key(**key)) {
            return Err(wrong(key, format!("it needs `transport: {transport}`")));
        }
        Ok(Self {
            prefix: mappings.target_prefix.unwrap_or_else(|| spec.name.clone()),
            lift_text: mappings.text_field.is_none_or(|field| field == "text"),
            timeout: seconds("timeout", config.timeout.unwrap_or(10.0))?,
            start_timeout: seconds("start_timeout", config.start_timeout.unwrap_or(30.0))?,
            server: match config.transport {
                Transport::Stdio => Server::Stdio(config.program()?),
                Transport::StreamableHttp => Server::Http(config.endpoint()?),
            },
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    transport: Transport,
    timeout: Option<f64>,
    start_timeout: Option<f64>,
    command: String,
    args: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    cwd: Option<PathBuf>,
    http_url: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Transport {
    #[default]
    Stdio,
    StreamableHttp,
}

/// Every bridge type accepts the last three, and they mean nothing to this one.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Mappings {
    target_prefix: Option<Name>,
    text_field: Option<String>,
    #[serde(rename = "session_field")]
    _session_field: IgnoredAny,
    #[serde(rename = "metadata_prefix")]
    _metadata_prefix: IgnoredAny,
    #[serde(rename = "tool")]
    _tool: IgnoredAny,
}

impl Config {
    fn program(self) -> Result<Program, ConfigError> {
        if self.command.trim().is_empty() {
            return Err(wrong("command", "name the program that runs the server"));
        }
        let (args, env) = (self.args.unwrap_or_default(), self.env.unwrap_or_default());
        Ok(Program { command: self.command, args, env, cwd: self.cwd })
    }

    fn endpoint(self) -> Result<Endpoint, ConfigError> {
        let url = self.http_url.ok_or_else(|| wrong("http_url", "give the server's URL"))?;
        let url = parse_url(&url).map_err(|error| wrong("http_url", error.message))?;
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers.unwrap_or_default() {
            let key = format!("headers.{name}");
            let name = HeaderName::try_from(name).map_err(|error| wrong(&key, error))?;
            headers.insert(name, header_value(&key, &value)?);
        }
        if let Some(token) = self.token.as_deref().map(str::trim).filter(|t| !t.is_empty()) {
            secrets::register(token);
            headers.insert(AUTHORIZATION, header_value("token", &format!("Bearer {token}"))?);
        }
        Ok(Endpoint { url, headers })
    }
}

fn header_value(key: &str, value: &str) -> Result<HeaderValue, ConfigError> {
    let mut value = HeaderValue::from_str(value.trim())
        .map_err(|_| wrong(key, "a header cannot hold a line break or a control character"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn seconds(key: &str, seconds: f64) -> Result<Duration, ConfigError> {
    let duration = Duration::try_from_secs_f64(seconds).ok().filter(|d| !d.is_zero());
    duration.ok_or_else(|| wrong(key, "expected seconds above 0"))
}

fn wrong(key: &str, message: impl ToString) -> ConfigError {
    ConfigError::new(format!("config.{key}"), message)
}
