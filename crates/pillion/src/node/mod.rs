//! A node: one bus, its bridges, its record and its doors.

mod a2a;
pub(crate) mod advert;
mod builder;
mod console;
mod extraction;
mod knowledge;
pub(crate) mod store;
mod target;
mod telemetry;
pub(crate) mod upkeep;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use builder::NodeBuilder;
use futures_util::future::join_all;
use pillion_bus::Bus;
use pillion_bus::bridge::Runner;
use pillion_chat::derive::Linker;
use pillion_edge::server::Serving;
use pillion_experience::Experience;
use pillion_http::Metrics;
use pillion_journal::Journal;
use tokio_util::task::AbortOnDropHandle;

use crate::Config;

/// The file in a data folder that holds the journal.
pub(crate) const JOURNAL_FILE: &str = "journal.db";

/// How long the last replies may take to leave, once their calls have ended.
const REPLY_WAIT: Duration = Duration::from_secs(3);

/// A running node. End it with [`Node::shutdown`]: dropping it cuts its calls short.
pub struct Node {
    pub(crate) config: Config,
    pub(crate) bus: Bus,
    pub(crate) journal: Journal,
    pub(crate) experience: Experience,
    pub(crate) linker: Arc<Linker>,
    pub(crate) extraction: extraction::Extraction,
    pub(crate) bridges: Runner,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) a2a: pillion_a2a::Door,
    pub(crate) console: pillion_console::Console,
    pub(crate) target: pillion_eval::target::Door,
    /// What operators read of a node that has a port or is managed.
    pub(crate) instance: Option<pillion_control::Instance>,
    _narration: Option<AbortOnDropHandle<()>>,
    exporter: Option<pillion_telemetry::Exporter>,
    pub(crate) replay: Option<pillion_eval::replay::Replay>,
    drain_timeout: Duration,
    knowledge: Option<knowledge::Knowledge>,
    upkeep: tokio::task::JoinSet<()>,
    ports: Vec<Port>,
    advert: Option<AbortOnDropHandle<()>>,
}

struct Port {
    address: SocketAddr,
    tls: bool,
    serving: Serving,
}

/// Why a node could not start or stop.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NodeError {
    /// A setting is wrong. Nothing has been started.
    #[error("{0}")]
    Config(String),
    /// The port, the data folder, the broker or a bridge cannot be used.
    #[error("{0}")]
    Start(String),
    /// The record cannot be opened or written.
    #[error(transparent)]
    Journal(#[from] pillion_journal::Error),
}

impl Node {
    /// Starts from `config`, with the record in memory and no port.
    pub fn builder(config: Config) -> NodeBuilder {
        NodeBuilder::new(config)
    }

    /// The settings that the node was started with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The node's bus.
    pub fn bus(&self) -> &Bus {
        &self.bus
    }

    /// The node's record.
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// The node's lessons and hints.
    pub fn experience(&self) -> &Experience {
        &self.experience
    }

    /// The node's bridges, for their health.
    pub fn bridges(&self) -> &Runner {
        &self.bridges
    }

    /// The operator verbs, on this node's gate.
    pub(crate) fn verbs(&self) -> pillion_control::verbs::Verbs {
        let (bus, journal) = (self.bus.clone(), self.journal.clone());
        pillion_control::verbs::Verbs::new(bus, journal, &self.config.project, self.drain_timeout)
    }

    /// The URL of the node's port, if it listens.
    pub fn url(&self) -> Option<String> {
        self.ports.first().map(Port::url)
    }

    /// The URL at which a program on this machine reaches the node, with no certificate to trust.
    pub(crate) fn local_url(&self) -> Option<String> {
        self.ports.last().map(Port::url)
    }

    /// Refuses new runs, lets accepted ones finish, stops the bridges and flushes the record.
    pub async fn shutdown(mut self) -> Result<(), NodeError> {
        self.extraction.stop().await;
        // The port stays open meanwhile: accepted runs call back through it, and probes see 503.
        if !self.bus.close(self.drain_timeout).await {
            tracing::warn!("some runs did not finish within {:?}", self.drain_timeout);
        }
        if let Some(exporter) = self.exporter {
            exporter.close().await;
        }
        drop(self.advert);
        let closed = join_all(self.ports.into_iter().map(|port| port.serving.shutdown()));
        tokio::time::timeout(REPLY_WAIT, closed).await.ok();
        self.bridges.stop().await;
        self.extraction.drain().await;
        drop((self.knowledge, self.upkeep));
        let abandoned = self.journal.abandon(&self.config.project, &self.linker.open_runs()).await;
        Ok(self.journal.close().await.and(abandoned)?)
    }
}

impl Port {
    fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(match address {
                SocketAddr::V4(_) => std::net::Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => std::net::Ipv6Addr::LOCALHOST.into(),
            });
        }
        format!("{}://{address}", if self.tls { "https" } else { "http" })
    }
}
