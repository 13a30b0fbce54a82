//! A node's part in extracting the runs of its store.

use std::time::Duration;

use pillion_bus::Kind;
use pillion_experience::{Extractor, Working};

use super::Node;

/// How long a start or an exit may spend on runs that wait. The next node takes what is left.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Extraction {
    pub extractor: Extractor,
    /// Whether the node does any job. One that only reads does not.
    jobs: bool,
    working: Option<Working>,
}

impl Extraction {
    pub fn new(extractor: Extractor, jobs: bool) -> Self {
        Self { extractor, jobs, working: None }
    }

    /// A node that stays works in the background. One that lives for a command catches up first, so
    /// that its hints hold what earlier runs taught.
    pub async fn start(node: &mut Node, stays: bool) {
        if !stays {
            return node.extraction.drain().await;
        }
        if let Some(model) = &node.config.extraction.model
            && node.config.nats.is_none()
            && node.bus.target(model).is_none_or(|target| target.kind != Kind::Model)
        {
            tracing::warn!("extraction.model: this node serves no model named {model}");
        }
        node.extraction.working = Some(node.extraction.extractor.start());
    }

    /// This comes before the bus closes, which would make a model's reading fail.
    pub async fn stop(&mut self) {
        if let Some(working) = self.working.take()
            && let Err(error) = working.stop().await
        {
            tracing::warn!(%error, "cannot hand back the extractions in hand");
        }
    }

    pub async fn drain(&self) {
        if self.jobs
            && let Err(error) = self.extractor.drain(PATIENCE).await
        {
            tracing::warn!(%error, "cannot extract the runs that have finished");
        }
    }
}
