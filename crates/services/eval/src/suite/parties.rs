//! The agent, the judge and the state controller, as a suite names them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use http::HeaderMap;
use pillion_edge::SetupError;
use pillion_edge::client::{Url, parse_url};
use pillion_edge::document::Source;
use pillion_edge::settings::headers;
use pillion_wire::Name;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Map, Value};

/// Who is asked.
#[derive(Clone)]
pub enum AgentSpec {
    /// A service that speaks `target-invocation-v1`.
    Url(Endpoint),
    /// An agent on the bus.
    Target(Name),
    /// A program that is started for each trial.
    Command(Program),
}

/// Who resets and verifies the environment.
#[derive(Clone)]
pub enum ControllerSpec {
    /// A service.
    Url(Endpoint),
    /// A program that is started for each operation.
    Command(Program),
}

/// Who grades rubrics.
#[derive(Clone)]
pub enum JudgeSpec {
    /// A model on the bus.
    Target(Name),
    /// The settings of an `openai_chat` bridge, with their references still unresolved.
    Provider(Map<String, Value>),
}

/// An HTTP service.
#[derive(Clone)]
pub struct Endpoint {
    /// What its paths are appended to.
    pub url: Url,
    /// What each request carries, the token included.
    pub headers: HeaderMap,
}

/// A program and how to start it.
#[derive(Clone, Default)]
pub struct Program {
    /// The program itself.
    pub command: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// Its variables, beyond those of this process.
    pub env: BTreeMap<String, String>,
    /// Where it runs, relative to the suite's folder.
    pub cwd: PathBuf,
}

impl ControllerSpec {
    pub(crate) fn read(source: &Source, key: &str, value: Value) -> Result<Self, SetupError> {
        match read(source, key, value)? {
            AgentSpec::Url(endpoint) => Ok(Self::Url(endpoint)),
            AgentSpec::Command(program) => Ok(Self::Command(program)),
            AgentSpec::Target(_) => Err(source.error(key, "expected `url` or `command`")),
        }
    }
}

impl JudgeSpec {
    pub(super) fn read(source: &Source, value: Value) -> Result<Self, SetupError> {
        match value {
            Value::Object(settings) if settings.contains_key("base_url") => {
                Ok(Self::Provider(settings))
            }
            value => match read(source, "judge", value)? {
                AgentSpec::Target(name) => Ok(Self::Target(name)),
                _ => {
                    Err(source.error("judge", "expected a model's name, or `base_url` and `model`"))
                }
            },
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Service {
    url: String,
    token: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OnBus {
    target: Name,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Command {
    #[schemars(extend("type" = ["string", "array"]))]
    command: Value,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    cwd: PathBuf,
}

pub(super) fn agent_schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"anyOf": [controller_schema(generator), generator.subschema_for::<OnBus>()]})
}

pub(super) fn controller_schema(generator: &mut SchemaGenerator) -> Schema {
    let (service, command) =
        (generator.subschema_for::<Service>(), generator.subschema_for::<Command>());
    json_schema!({"anyOf": [{"type": ["string", "null"]}, service, command]})
}

pub(super) fn judge_schema(generator: &mut SchemaGenerator) -> Schema {
    let provider = (pillion_chat::bridge::PROVIDER_FORM.config)(generator);
    json_schema!({"anyOf": [{"type": ["string", "null"]}, generator.subschema_for::<OnBus>(), provider]})
}

pub(super) fn read(source: &Source, key: &str, mut value: Value) -> Result<AgentSpec, SetupError> {
    let at = |name: &str| format!("{key}.{name}");
    // A line is split before its references are resolved, so that a value stays one word.
    if let Some(command) = value.get_mut("command")
        && let Some(line) = command.as_str()
    {
        let unclosed = || source.error(&at("command"), "a quotation mark is not closed");
        *command = shlex::split(line).ok_or_else(unclosed)?.into();
    }
    source.resolve(key, &mut value)?;
    if let Some(text) = value.as_str() {
        value = Value::from_iter([(if text.contains("://") { "url" } else { "target" }, text)]);
    }
    match ["url", "target", "command"].map(|kind| value.get(kind).is_some()) {
        [true, false, false] => {
            let service: Service = source.read(key, value)?;
            let url =
                parse_url(&service.url).map_err(|why| source.error(&at("url"), why.message))?;
            let headers = headers(&service.headers, service.token.as_deref());
            let headers = headers
                .map_err(|why| source.error(&why.key.replacen("config", key, 1), why.message))?;
            Ok(AgentSpec::Url(Endpoint { url, headers }))
        }
        [false, true, false] => Ok(AgentSpec::Target(source.read::<OnBus>(key, value)?.target)),
        [false, false, true] => {
            let Command { command, args, env, cwd } = source.read(key, value)?;
            let mut words = source.read::<Vec<String>>(&at("command"), command)?.into_iter();
            let command =
                words.next().ok_or_else(|| source.error(&at("command"), "name the program"))?;
            Ok(AgentSpec::Command(Program { command, args: words.chain(args).collect(), env, cwd }))
        }
        _ => Err(source.error(key, "expected exactly one of `url`, `target` and `command`")),
    }
}
