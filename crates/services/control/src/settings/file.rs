//! The contract's config file.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use pillion_edge::SetupError;
use pillion_edge::document::{Source, read_text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Level;

pub type Headers = BTreeMap<String, String>;

/// The settings of a managed agent. Variables and flags override them, or add to their lists.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping of settings")]
#[schemars(title = "Pillion's managed agent", extend("x-contract-version" = crate::CONTRACT))]
pub struct File {
    /// A label of your own. Changing it needs a restart.
    pub config_version: Option<String>,
    /// The model's URL, or several with commas. Changing it needs a restart.
    pub intelligence: Option<String>,
    /// Headers of each model request. A credential must be a reference, such as {{secret:NAME}}.
    pub intelligence_headers: Option<Headers>,
    /// The provider's name for the model.
    pub model: Option<String>,
    /// Whether a reply under way finishes, or starts again, when a reload changes `model`.
    pub model_swap: Option<ModelSwap>,
    /// Tokens in one run.
    pub max_tokens: Option<NonZeroU64>,
    /// The other budgets.
    pub limits: Option<Limits>,
    /// The servers whose tools the model may call.
    pub mcp_servers: Option<Vec<McpServer>>,
    /// The resources whose changes start runs in reactive mode.
    pub subscribe: Option<Vec<String>>,
    /// The agents that the model may hand work to.
    pub a2a_peers: Option<Vec<A2aPeer>>,
    /// The least severe events that are logged.
    pub log_level: Option<Level>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ModelSwap {
    FinishOnOld,
    RestartTurn,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Model replies in one run.
    pub max_steps: Option<NonZeroU32>,
    /// A run this deep among agents is offered no peers.
    pub max_depth: Option<u64>,
    /// The time for one run. 0 is no limit.
    pub deadline_secs: Option<u64>,
    /// Tokens in all runs together. 0 is no limit. Changing it needs a restart.
    pub lifetime_tokens: Option<u64>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    #[schemars(pattern(r"^[a-zA-Z0-9_.-]+$"))]
    pub name: String,
    pub endpoint: String,
    #[serde(default)]
    pub headers: Headers,
    /// What the tools do, by patterns of their names.
    #[serde(default)]
    pub tags: BTreeMap<String, Vec<Tag>>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct A2aPeer {
    #[schemars(pattern(r"^[a-zA-Z0-9_.-]+$"))]
    pub name: String,
    pub endpoint: String,
    #[serde(default)]
    pub headers: Headers,
    /// A PEM file with the certificate that is shown to the peer.
    pub client_cert: Option<PathBuf>,
    /// A PEM file with its key.
    pub client_key: Option<PathBuf>,
}

/// What a tool does. An agent that has all three can be talked into giving secrets away.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Tag {
    /// It reads what outsiders can write.
    UntrustedInput,
    /// It reads or changes what is private.
    Sensitive,
    /// It sends data out.
    Egress,
}

impl File {
    pub fn load(path: &Path) -> Result<Self, SetupError> {
        let (source, value) = Source::parse(&path.display().to_string(), &read_text(path)?)?;
        // A file that is being written looks empty, and must not wipe the settings.
        if !value.is_object() {
            return Err(source.error("", "expected a mapping of settings; `{}` sets none"));
        }
        source.read("", value)
    }
}

/// The JSON Schema of the config file.
pub fn config_schema() -> Value {
    schemars::schema_for!(File).into()
}
