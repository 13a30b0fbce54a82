//! Which of the nodes on a store follows the rooms: the one that holds the bridge's lease.

use std::time::Duration;

use pillion_journal::Journal;
use pillion_wire::{Error, Uuid};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::state::failed;

/// How long the rooms wait for a node that has died.
const LEASE: Duration = Duration::from_secs(10);

/// How often a node asks for a turn that is another's.
const ASK_EVERY: Duration = Duration::from_millis(500);

/// Asks for the lease, and keeps it, until it is dropped.
pub struct Turn {
    ours: watch::Receiver<bool>,
    keeper: JoinHandle<()>,
    alive: oneshot::Sender<()>,
}

impl Turn {
    pub async fn ask(journal: &Journal, name: String) -> Result<Self, Error> {
        let (journal, holder) = (journal.clone(), Uuid::now_v7().to_string());
        let mut held = journal.hold_lease(&name, &holder, LEASE).await.map_err(failed)?;
        let ((tell, ours), (alive, mut dropped)) = (watch::channel(held), oneshot::channel());
        let keeper = tokio::spawn(async move {
            while timeout(if held { LEASE / 3 } else { ASK_EVERY }, &mut dropped).await.is_err() {
                // Without the store the cursor cannot move, so only answers under way go on.
                held = journal.hold_lease(&name, &holder, LEASE).await.unwrap_or(held);
                tell.send_if_modified(|told| std::mem::replace(told, held) != held);
            }
            // If this fails, the lease runs out by itself.
            journal.release_lease(&name, &holder).await.ok();
        });
        Ok(Self { ours, keeper, alive })
    }

    pub fn is_ours(&mut self) -> bool {
        *self.ours.borrow_and_update()
    }

    /// Waits until the turn has changed hands since [`Self::is_ours`] was last called.
    pub async fn changed(&mut self) {
        self.ours.changed().await.expect("the keeper lives as long as the turn");
    }

    /// Lets another node take over at once.
    pub async fn give_up(self) {
        drop(self.alive);
        self.keeper.await.ok();
    }
}
