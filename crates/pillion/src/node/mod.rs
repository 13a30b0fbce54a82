//! A node. A call comes in by [`ports`] and [`doors`], crosses the [`bus`], which records it in the
//! [`store`], and goes out by [`bridges`].

pub(crate) mod advert;
pub(crate) mod bridges;
mod builder;
mod bus;
pub(crate) mod doors;
mod extraction;
mod ports;
pub(crate) mod store;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

pub use builder::NodeBuilder;
use pillion_bus::bridge::Runner;
use pillion_bus::{Bus, Registration};
use pillion_chat::derive::Linker;
use pillion_eval::target::Collector;
use pillion_experience::Experience;
use pillion_http::Metrics;
use pillion_journal::Journal;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::Config;

/// The file in a data folder that holds the journal.
pub(crate) const JOURNAL_FILE: &str = "journal.db";

/// A running node. End it with [`Node::shutdown`]: dropping it cuts its calls short.
pub struct Node {
    pub(crate) config: Config,
    pub(crate) bus: Bus,
    pub(crate) journal: Journal,
    pub(crate) experience: Experience,
    pub(crate) linker: Arc<Linker>,
    pub(crate) bridges: Runner,
    pub(crate) a2a: pillion_a2a::Door,
    pub(crate) replay: Option<pillion_eval::replay::Replay>,
    /// What operators read of a node that has a port or is managed.
    instance: Option<pillion_control::Instance>,
    extraction: extraction::Extraction,
    metrics: Arc<Metrics>,
    exporter: Option<pillion_telemetry::Exporter>,
    drain_timeout: Duration,
    hints_tool: Option<Registration>,
    /// The work in the background, which stops when this is dropped.
    tasks: JoinSet<()>,
    ports: Option<ports::Ports>,
    advert: Option<AbortOnDropHandle<()>>,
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

impl NodeError {
    fn start(why: impl ToString) -> Self {
        Self::Start(why.to_string())
    }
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

    /// The node's lessons and hints, for the Python package.
    #[doc(hidden)]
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
        Some(self.ports.as_ref()?.url.clone())
    }

    /// The URL at which a program on this machine reaches the node, with no certificate to trust.
    pub(crate) fn local_url(&self) -> Option<String> {
        Some(self.ports.as_ref()?.local_url.clone())
    }

    /// A link that signs one browser in to the console, as an operator of every project. It works
    /// once, within an hour. Show it to the person who started the node, and keep it out of logs.
    pub fn console_link(&self) -> Option<String> {
        self.ports.as_ref().map(|ports| ports.doors.console.owner_link(&ports.local_url))
    }

    /// Lets the agent `source` report what it does in `run`, where Pillion cannot see that.
    pub fn collector(&self, run: &str, source: &str) -> Collector {
        Collector::new(&self.journal, &self.config.project, run, source)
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
        if let Some(ports) = self.ports {
            ports.close().await;
        }
        self.bridges.stop().await;
        self.extraction.drain().await;
        drop((self.hints_tool, self.tasks));
        let abandoned = self.journal.abandon(&self.config.project, &self.linker.open_runs()).await;
        Ok(self.journal.close().await.and(abandoned)?)
    }
}
