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
mod turn;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use pillion_bus::Registration;
use pillion_bus::bridge::{Bridge, ConfigError, Context, Form, Spec};
use pillion_journal::Journal;
use pillion_wire::{Code, Error};
use sha2::{Digest, Sha256};

use crate::client::Client;
use crate::config::Settings;
use crate::sync::Follower;
use crate::turn::Turn;

/// How long a node's start waits for the homeserver to say where "now" is.
const FIRST_SYNC_WAIT: Duration = Duration::from_secs(5);

/// Joins the bus to some rooms of one Matrix account.
///
/// Its place in the rooms is kept in the [`Journal`] that its context offers. Without one, each
/// start is a first start. Of the nodes that share a journal, one at a time follows the rooms.
pub struct MatrixEvent {
    settings: Arc<Settings>,
    /// It lasts until the bridge is dropped, not just for one life: a sync that fails must neither
    /// cancel an answer that is under way nor lose the events that ask for a send.
    attached: Option<Attached>,
    /// Why the first sync failed. That is for the supervisor, and no reason to stop the node.
    failure: Option<Error>,
    /// Whether the last life failed, so that another will follow.
    failed: bool,
}

struct Attached {
    client: Arc<Client>,
    journal: Journal,
    turn: Turn,
    /// While the turn is ours.
    follower: Option<Follower>,
    _sending: Registration,
}

impl MatrixEvent {
    /// The bridge's `type` in a config.
    pub const TYPE: &str = "matrix_event";

    /// The settings that it takes.
    pub const FORM: Form = config::FORM;

    /// Checks the settings. It starts nothing.
    pub fn new(spec: &Spec) -> Result<Self, ConfigError> {
        let settings = Arc::new(Settings::read(spec)?);
        Ok(Self { settings, attached: None, failure: None, failed: false })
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
        let _sending = send::subscribe(context.bus(), client.clone()).await?;
        let mut turn = Turn::ask(&journal, state::space(&self.settings)).await?;
        let mut follower = None;
        if turn.is_ours() {
            follower =
                Some(Follower::resume(context.bus(), client.clone(), journal.clone()).await?);
        }
        let attached = self.attached.insert(Attached { client, journal, turn, follower, _sending });
        // Whatever is said once the node is ready must count as new.
        if let Some(follower) = attached.follower.as_mut().filter(|it| it.skips_next()) {
            let first = tokio::time::timeout(FIRST_SYNC_WAIT, follower.step()).await;
            self.failure = first.ok().and_then(Result::err);
        }
        Ok(())
    }

    async fn run(&mut self, context: &Context) -> Result<(), Error> {
        self.failed = false;
        let attached = self.attached.as_mut().expect("`run` follows a `start` that succeeded");
        let error = match self.failure.take() {
            Some(error) => error,
            None => {
                let Err(error) = attached.follow(context).await;
                error
            }
        };
        // After these, the supervisor gives up, and another node may do better.
        self.failed = !matches!(error.code, Code::InvalidRequest | Code::AuthFailure);
        Err(error)
    }

    async fn stop(&mut self) {
        if !self.failed
            && let Some(Attached { turn, follower, .. }) = self.attached.take()
        {
            drop(follower);
            turn.give_up().await;
        }
    }
}

impl Attached {
    async fn follow(&mut self, context: &Context) -> Result<Infallible, Error> {
        let Self { client, journal, turn, follower, .. } = self;
        loop {
            let Some(following) = follower else {
                if !turn.is_ours() {
                    context.succeeded();
                    turn.changed().await;
                    continue;
                }
                *follower =
                    Some(Follower::resume(context.bus(), client.clone(), journal.clone()).await?);
                continue;
            };
            tokio::select! {
                biased;
                () = turn.changed() => *follower = None,
                stepped = following.step() => stepped.map(|()| context.succeeded())?,
            }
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
