//! The `matrix_event` bridge: the messages of Matrix rooms become events on the bus, events become
//! messages, and an agent may answer the rooms directly.
//!
//! ```
//! use pillion_bus::bridge::Registry;
//! use pillion_matrix::MatrixEvent;
//!
//! Registry::default().register(MatrixEvent::TYPE, MatrixEvent::new);
//! ```

mod answer;
mod client;
mod config;
mod message;
mod send;
mod state;
mod sync;

use std::sync::Arc;
use std::time::Duration;

use pillion_bus::Registration;
use pillion_bus::bridge::{Bridge, ConfigError, Context, Spec};
use pillion_journal::Journal;
use pillion_wire::Error;
use sha2::{Digest, Sha256};

use crate::client::Client;
use crate::config::Settings;
use crate::sync::Follower;

/// How long a node's start waits for the homeserver to say where "now" is.
const FIRST_SYNC_WAIT: Duration = Duration::from_secs(5);

/// Joins the bus to some rooms of one Matrix account.
///
/// Its place in the rooms is kept in the [`Journal`] that its context offers. Without one, each
/// start is a first start.
pub struct MatrixEvent {
    settings: Arc<Settings>,
    /// It lasts until the bridge is dropped, not just for one life: a sync that fails must neither
    /// cancel an answer that is under way nor lose the events that ask for a send.
    attached: Option<(Follower, Registration)>,
    /// Why the first sync failed. That is for the supervisor, and no reason to stop the node.
    failure: Option<Error>,
}

impl MatrixEvent {
    /// The bridge's `type` in a config.
    pub const TYPE: &str = "matrix_event";

    /// Checks the settings. It starts nothing.
    pub fn new(spec: &Spec) -> Result<Self, ConfigError> {
        Ok(Self { settings: Arc::new(Settings::read(spec)?), attached: None, failure: None })
    }
}

impl Bridge for MatrixEvent {
    async fn start(&mut self, context: &Context) -> Result<(), Error> {
        if self.attached.is_some() {
            return Ok(());
        }
        let journal = match context.extensions().get::<Journal>() {
            Some(journal) => journal.clone(),
            None => Journal::in_memory().await.map_err(state::failed)?,
        };
        let client = Arc::new(Client::new(self.settings.clone())?);
        let sending = send::subscribe(context.bus(), client.clone()).await?;
        let follower = Follower::resume(context.bus(), client, journal).await?;
        let (follower, _) = self.attached.insert((follower, sending));
        // Whatever is said once the node is ready must count as new.
        if follower.skips_next() {
            let first = tokio::time::timeout(FIRST_SYNC_WAIT, follower.step()).await;
            self.failure = first.ok().and_then(Result::err);
        }
        Ok(())
    }

    async fn run(&mut self, context: &Context) -> Result<(), Error> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (follower, _) = self.attached.as_mut().expect("`run` follows a `start` that succeeded");
        loop {
            follower.step().await?;
            context.succeeded();
        }
    }
}

/// 32 hex digits that depend on each of `parts`.
fn digest(parts: &[&str]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finalize().iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}
