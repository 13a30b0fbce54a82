//! `pillion.yaml`.

mod age;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub use age::Age;
use pillion_bus::bridge::{Built, Registry, Spec};
use pillion_edge::SetupError;
use pillion_edge::document::{Source, read_text};
use pillion_edge::server::Tls;
use pillion_wire::{Name, Pattern, Tenant};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::NodeError;

/// What a node is made of. It has no `Debug`, since it may hold secrets.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping of settings")]
#[non_exhaustive]
pub struct Config {
    /// Where this node's runs are filed.
    pub project: String,
    /// The agent that this node speaks for. It is the `from` of the node's messages.
    pub agent: Option<Name>,
    /// Whether calls are recorded.
    pub record: bool,
    /// The tenant that this node serves and calls within.
    pub tenant: Option<Tenant>,
    /// The NATS servers. Without them the bus is in memory.
    pub nats: Option<pillion_bus::NatsSettings>,
    /// The URL of a PostgreSQL database for the journal. Without one it is in the data folder.
    pub store: Option<String>,
    /// How long the store keeps a finished run of the node's project. Without it, for ever.
    #[serde(deserialize_with = "Age::retention")]
    pub(crate) retention: Option<Age>,
    /// Whether `retention` also covers the store's other projects.
    pub(crate) retention_of_all_projects: bool,
    /// The models that are served on NATS too.
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Option<Vec<Pattern>>")]
    pub expose: Vec<Pattern>,
    /// The certificate that the port is served with.
    pub tls: Option<TlsFiles>,
    /// The bridges, in the order of their start, with their secret references still unresolved.
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Option<Vec<Spec>>")]
    #[schemars(description = "The bridges, in the order of their start.")]
    pub bridges: Vec<Spec>,
    /// How lessons are matched and shared.
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Option<pillion_experience::Settings>")]
    pub(crate) knowledge: pillion_experience::Settings,
    /// How `agent` is served to evaluators.
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Option<pillion_eval::target::Settings>")]
    pub(crate) target: pillion_eval::target::Settings,
    /// How `agent` is served over A2A.
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Option<pillion_a2a::Settings>")]
    pub(crate) a2a: pillion_a2a::Settings,
    /// How runs become lessons.
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Option<pillion_experience::ExtractionSettings>")]
    pub(crate) extraction: pillion_experience::ExtractionSettings,
    version: Option<Version>,
    #[serde(skip)]
    source: Source,
    #[serde(skip)]
    pub(crate) file: Option<PathBuf>,
}

/// A certificate and its key, as PEM files.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TlsFiles {
    /// The certificate chain, the server's own first.
    pub cert: PathBuf,
    /// The private key.
    pub key: PathBuf,
    /// The authority whose certificates clients must show. Each such client is an operator.
    pub client_ca: Option<PathBuf>,
    /// Narrows the operators to these certificate names. Other clients may only send work.
    pub operators: Option<Vec<String>>,
}

impl TlsFiles {
    /// Files for a server that asks its clients for no certificate.
    pub fn new(cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { cert: cert.into(), key: key.into(), client_ca: None, operators: None }
    }

    /// Reads and checks the files.
    pub(crate) fn load(&self) -> Result<Tls, SetupError> {
        match (&self.client_ca, &self.operators) {
            (Some(ca), operators) => Tls::mutual(&self.cert, &self.key, ca, operators.clone()),
            (None, None) => Tls::from_files(&self.cert, &self.key),
            (None, Some(_)) => {
                Err(Source::default().error("tls.operators", "it needs `client_ca`"))
            }
        }
    }
}

/// The format that ours extends.
#[derive(Clone, Deserialize, JsonSchema)]
enum Version {
    #[serde(rename = "openagentio.bridge/v1")]
    BridgeV1,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            project: "default".into(),
            agent: None,
            record: true,
            tenant: None,
            nats: None,
            store: None,
            retention: None,
            retention_of_all_projects: false,
            expose: Vec::new(),
            tls: None,
            bridges: Vec::new(),
            knowledge: pillion_experience::Settings::default(),
            target: pillion_eval::target::Settings::default(),
            a2a: pillion_a2a::Settings::default(),
            extraction: pillion_experience::ExtractionSettings::default(),
            version: None,
            source: Source::default(),
            file: None,
        }
    }
}

impl Config {
    /// Reads a YAML or JSON file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, NodeError> {
        let path = path.as_ref();
        let config = Self::parse(&path.display().to_string(), &read_text(path)?)?;
        Ok(Self { file: Some(path.into()), ..config })
    }

    /// Reads YAML or JSON text. Errors call it `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self, NodeError> {
        let (source, mut value) = Source::parse(name, text)?;
        if value.is_null() {
            return Ok(Self::default());
        }
        let Some(settings) = value.as_object_mut() else {
            return Err(source
                .error("", "expected a mapping of settings, such as `bridges:`")
                .into());
        };
        // A command that starts no bridge should not need the bridges' secrets.
        for (key, setting) in settings.iter_mut().filter(|(key, _)| *key != "bridges") {
            source.resolve(key, setting)?;
        }
        let config: Self = source.read("", value)?;
        if config.project.trim().is_empty() || config.project.contains([',', ':', ';', '*']) {
            return Err(source
                .error("project", "expected a name without `,` `:` `;` or `*`")
                .into());
        }
        Ok(Self { source, ..config })
    }

    /// The JSON Schema of a config file that uses the built-in types of bridges.
    pub(crate) fn schema() -> serde_json::Value {
        pillion_edge::document::schema::<Self>("pillion.yaml", |generator| {
            let bridge = crate::node::bridges::built_in().schema(generator);
            generator.definitions_mut().insert(Spec::schema_name().into(), bridge);
        })
    }

    /// The names of the bridges that run the built-in agent.
    pub(crate) fn built_in_agents(&self) -> impl Iterator<Item = &Name> {
        let agents = self.bridges.iter().filter(|it| it.kind == pillion_agent::AgentBridge::TYPE);
        agents.map(|bridge| &bridge.name)
    }

    /// Resolves the bridges' secrets and checks their settings, starting nothing.
    pub(crate) fn build_bridges(&self, registry: &Registry) -> Result<Vec<Built>, SetupError> {
        let mut names = HashSet::new();
        let build = |(index, spec): (usize, &Spec)| {
            let at = |key: &str| format!("bridges[{index}].{key}");
            if !names.insert(spec.name.clone()) {
                let why = format!("another bridge is already named `{}`", spec.name);
                return Err(self.source.error(&at("name"), why));
            }
            let mut spec = spec.clone();
            for (key, setting) in &mut spec.config {
                self.source.resolve(&at(&format!("config.{key}")), setting)?;
            }
            registry.build(spec).map_err(|wrong| self.source.error(&at(&wrong.key), wrong.message))
        };
        self.bridges.iter().enumerate().map(build).collect()
    }
}

#[doc(hidden)]
impl From<SetupError> for NodeError {
    fn from(error: SetupError) -> Self {
        Self::Config(error.to_string())
    }
}

/// A key with nothing after it reads as null in YAML.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}
