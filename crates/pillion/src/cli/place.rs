//! The flags that say which config and which data folder a command means.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::node::advert::Advert;
use crate::node::store::Store;
use crate::{Config, NodeError};

const DEFAULT_CONFIG: &str = "pillion.yaml";

#[derive(Args)]
pub struct Place {
    /// The config file, YAML or JSON [default: pillion.yaml, if it is there]
    #[arg(long, global = true, value_name = "FILE", env = "PILLION_CONFIG")]
    config: Option<PathBuf>,
    /// The folder of the record and the admin token
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "PILLION_DATA",
        default_value = ".pillion"
    )]
    pub data: PathBuf,
    /// Put the bus on this NATS server, or on several with commas between them [default: in memory]
    #[arg(long, global = true, value_name = "URL", env = "PILLION_NATS", hide_env_values = true)]
    nats: Option<String>,
    /// Keep the record in this PostgreSQL database [default: in the data folder]
    #[arg(long, global = true, value_name = "URL", env = "PILLION_STORE", hide_env_values = true)]
    pub store: Option<String>,
}

impl Place {
    /// What a command that we suggest needs at its end, to mean the same record.
    pub fn data_flag(&self) -> String {
        let data = match self.data.to_string_lossy() {
            usual if usual == ".pillion" => String::new(),
            data => format!(" --data {}", shlex::try_quote(&data).unwrap_or_default()),
        };
        // The URL itself may hold a password.
        let typed = self.store != std::env::var("PILLION_STORE").ok();
        if typed { data + " --store URL" } else { data }
    }

    pub fn config(&self) -> Result<Config, NodeError> {
        let default = Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.exists());
        let config = match self.config.as_deref().or(default) {
            Some(path) => Config::load(path)?,
            None => Config::default(),
        };
        Ok(self.amend(config))
    }

    /// `config`, with what the flags override.
    pub fn amend(&self, mut config: Config) -> Config {
        if let Some(urls) = &self.nats {
            config.nats.get_or_insert_default().servers = crate::NatsSettings::from(urls).servers;
        }
        config.store = self.store.clone().or(config.store).filter(|url| !url.is_empty());
        config
    }

    /// Whether the data folder has a live node on the config, broker and store that were asked for.
    pub fn has_node(&self) -> Result<bool, NodeError> {
        let Some(live) = Advert::find(&self.data) else { return Ok(false) };
        let store = self.store.as_deref().filter(|url| !url.is_empty());
        let store = store.map(|url| Store::of(Some(url), None)).transpose()?;
        Ok(live.runs_on(self.config.as_deref(), self.nats.as_deref(), store.as_ref()))
    }

    /// Where the record is.
    pub fn store(&self) -> Result<Store, NodeError> {
        Store::of(self.config()?.store.as_deref(), Some(&self.data))
    }
}
