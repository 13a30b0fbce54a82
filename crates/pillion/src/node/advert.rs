//! A live node leaves its address in its data folder, for commands to find.
//!
//! The address counts only while its node holds `node.lock`. One that a killed node left behind may
//! by now be another program's port, which must not be sent the admin token.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pillion_bus::NatsSettings;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use super::ports::Ports;
use super::store::Store;
use crate::Config;

const ADDRESS: &str = "node.json";
const LOCK: &str = "node.lock";

/// How often a node asks whether the folder's first node has gone.
const RETRY: Duration = Duration::from_millis(200);

#[derive(Default, Serialize, Deserialize)]
pub struct Advert {
    pub url: String,
    pub local_url: String,
    pub pid: u32,
    /// Where its record is, with no password.
    #[serde(default)]
    pub store: String,
    /// Its brokers, with no credentials.
    #[serde(default)]
    pub nats: Vec<String>,
    /// Its config file.
    #[serde(default)]
    pub config: Option<String>,
}

impl Advert {
    pub(super) fn of(ports: &Ports, config: &Config, store: &Store) -> Self {
        Self {
            url: ports.url.clone(),
            local_url: ports.local_url.clone(),
            pid: std::process::id(),
            store: store.to_string(),
            nats: config.nats.as_ref().map(brokers).unwrap_or_default(),
            config: config.file.as_deref().and_then(full_path),
        }
    }

    /// Whether the node runs on each of these that is given.
    pub fn runs_on(
        &self,
        config: Option<&Path>,
        nats: Option<&str>,
        store: Option<&Store>,
    ) -> bool {
        config.is_none_or(|file| self.config.is_some() && full_path(file) == self.config)
            && nats.is_none_or(|urls| brokers(&urls.into()) == self.nats)
            && store.is_none_or(|store| store.to_string() == self.store)
    }

    /// The address of the live node of `data`, if there is one.
    pub fn find(data: &Path) -> Option<Self> {
        let held = File::open(data.join(LOCK)).ok()?.try_lock_shared();
        let Err(TryLockError::WouldBlock) = held else { return None };
        serde_json::from_slice(&fs::read(data.join(ADDRESS)).ok()?).ok()
    }

    /// Leaves this address in `data` until the handle is dropped. While another node's is there, it
    /// waits for that node to go.
    pub fn post(self, data: PathBuf) -> AbortOnDropHandle<()> {
        let mut posted = self.try_post(&data);
        AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok(None) = posted {
                tokio::time::sleep(RETRY).await;
                posted = self.try_post(&data);
            }
            match posted {
                Ok(_held) => std::future::pending().await,
                Err(error) => tracing::warn!("cannot leave the address in {data:?}: {error}"),
            }
        }))
    }

    fn try_post(&self, data: &Path) -> io::Result<Option<Posted>> {
        let lock = File::create(data.join(LOCK))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let posted = Posted { address: data.join(ADDRESS), _lock: lock };
        let mut draft = tempfile::NamedTempFile::new_in(data)?;
        serde_json::to_writer(&mut draft, self)?;
        draft.persist(&posted.address)?;
        Ok(Some(posted))
    }
}

fn full_path(file: &Path) -> Option<String> {
    Some(file.canonicalize().ok()?.display().to_string())
}

fn brokers(nats: &NatsSettings) -> Vec<String> {
    let address = |url: &String| {
        let address = url.rsplit_once('@').or_else(|| url.split_once("://"));
        address.map_or(&**url, |(_, address)| address).to_owned()
    };
    nats.servers.iter().map(address).collect()
}

struct Posted {
    address: PathBuf,
    _lock: File,
}

impl Drop for Posted {
    fn drop(&mut self) {
        fs::remove_file(&self.address).ok();
    }
}
