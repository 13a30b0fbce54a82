use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use pillion_wire::{Error, Name};
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::supervisor::Supervision;
use super::{Bridge, Context, Form};

/// One entry of a config's `bridges`, with its secret references already resolved. It has no
/// `Debug`, since it holds those secrets.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[schemars(rename = "Bridge", description = "A bridge.")]
pub struct Spec {
    /// Unique on the node, and usually the name or the prefix of its targets.
    pub name: Name,
    /// The type that a factory is registered under.
    #[serde(rename = "type")]
    pub kind: String,
    /// The type's own settings.
    #[serde(default, deserialize_with = "or_empty")]
    #[schemars(with = "Option<Map<String, Value>>")]
    pub config: Map<String, Value>,
    /// How names and fields map between the bus and the other side.
    #[serde(default, deserialize_with = "or_empty")]
    #[schemars(with = "Option<Map<String, Value>>")]
    pub mappings: Map<String, Value>,
}

/// A key with nothing after it reads as null in YAML.
fn or_empty<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Map<String, Value>, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

impl Spec {
    /// A bridge with no settings.
    pub fn new(name: Name, kind: impl Into<String>) -> Self {
        Self { name, kind: kind.into(), config: Map::new(), mappings: Map::new() }
    }

    /// Reads `config`. Give `T` `#[serde(deny_unknown_fields)]`, so that a misspelt key is an error.
    pub fn config<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        read("config", Value::Object(self.config.clone()))
    }

    /// Reads `mappings`.
    pub fn mappings<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        read("mappings", Value::Object(self.mappings.clone()))
    }
}

fn read<T: DeserializeOwned>(key: &str, value: Value) -> Result<T, ConfigError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let key = match error.path().iter().next() {
            Some(_) => format!("{key}.{}", error.path()),
            None => key.to_owned(),
        };
        ConfigError::new(key, error.into_inner())
    })
}

/// A wrong setting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {message}")]
#[non_exhaustive]
pub struct ConfigError {
    /// Its path within the bridge's entry, such as `config.args[1]`.
    pub key: String,
    /// What is wrong with it.
    pub message: String,
}

impl ConfigError {
    /// An error at `key`, a path such as `config.command`.
    pub fn new(key: impl Into<String>, message: impl ToString) -> Self {
        Self { key: key.into(), message: message.to_string() }
    }
}

type Factory = Arc<dyn Fn(&Spec) -> Result<Box<dyn Erased>, ConfigError> + Send + Sync>;

/// The bridge types that a config may use.
#[derive(Clone, Default)]
pub struct Registry {
    factories: BTreeMap<String, Factory>,
    forms: BTreeMap<String, Form>,
}

/// A bridge whose config is right, ready for a [`Runner`](super::Runner).
pub struct Built {
    pub(super) name: Name,
    pub(super) kind: String,
    /// The name, or the start of the names, of its targets.
    pub(super) prefix: Name,
    pub(super) supervision: Supervision,
    pub(super) bridge: Box<dyn Erased>,
}

impl Registry {
    /// Adds or replaces a type. The factory checks the settings, and starts nothing.
    pub fn register<B: Bridge>(
        &mut self,
        kind: impl Into<String>,
        factory: impl Fn(&Spec) -> Result<B, ConfigError> + Send + Sync + 'static,
    ) -> &mut Self {
        self.factories.insert(kind.into(), Arc::new(move |spec| Ok(Box::new(factory(spec)?))));
        self
    }

    /// Says which settings a type takes, for [`Self::schema`].
    #[doc(hidden)]
    pub fn describe(&mut self, kind: impl Into<String>, form: Form) -> &mut Self {
        self.forms.insert(kind.into(), form);
        self
    }

    /// The JSON Schema of a [`Spec`] of one of these types.
    #[doc(hidden)]
    pub fn schema(&self, generator: &mut SchemaGenerator) -> Value {
        let mut schema = Spec::json_schema(generator).to_value();
        schema["properties"]["type"]["enum"] = self.factories.keys().cloned().collect();
        schema["allOf"] =
            self.forms.iter().map(|(kind, form)| form.rule(kind, generator)).collect();
        schema
    }

    /// Checks `spec` and makes its bridge. `config.supervision` is read here, for every type.
    pub fn build(&self, mut spec: Spec) -> Result<Built, ConfigError> {
        let Some(factory) = self.factories.get(&spec.kind) else {
            let known = self.factories.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            let message = format!("unknown bridge type `{}`; the types are {known}", spec.kind);
            return Err(ConfigError::new("type", message));
        };
        let mut supervision: Supervision = match spec.config.shift_remove("supervision") {
            Some(settings) => read("config.supervision", settings)?,
            None => Supervision::default(),
        };
        let bridge = factory(&spec)?;
        // The factory has refused these two keys if they are wrong, or foreign to its type.
        let reconnect = spec.config.shift_remove("reconnect_delay").and_then(|s| s.try_into().ok());
        supervision.base_delay_seconds = supervision.base_delay_seconds.or(reconnect);
        let prefix = spec.mappings.get("target_prefix").and_then(|to| Name::deserialize(to).ok());
        let prefix = prefix.unwrap_or_else(|| spec.name.clone());
        Ok(Built { name: spec.name, kind: spec.kind, prefix, supervision, bridge })
    }
}

/// [`Bridge`] as an object.
pub(super) trait Erased: Send {
    fn start<'a>(&'a mut self, context: &'a Context) -> BoxFuture<'a, Result<(), Error>>;
    fn run<'a>(&'a mut self, context: &'a Context) -> BoxFuture<'a, Result<(), Error>>;
    fn stop(&mut self) -> BoxFuture<'_, ()>;
}

impl<B: Bridge> Erased for B {
    fn start<'a>(&'a mut self, context: &'a Context) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(Bridge::start(self, context))
    }

    fn run<'a>(&'a mut self, context: &'a Context) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(Bridge::run(self, context))
    }

    fn stop(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(Bridge::stop(self))
    }
}
