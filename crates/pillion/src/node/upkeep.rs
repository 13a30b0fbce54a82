//! Keeps the journal from growing for ever.

use std::time::Duration;

use pillion_journal::{Journal, Prune, Removed, Scope};
use pillion_wire::Uuid;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::store::Store;
use crate::Age;

/// The most bytes that a journal in memory keeps, and how often that is checked.
const IN_MEMORY: (u64, Duration) = (128 << 20, Duration::from_secs(1));

const HOUR: Duration = Duration::from_secs(3600);

/// Dropping the tasks stops them.
pub(super) fn start(journal: &Journal, store: &Store, retention: Option<Age>) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    if let Some(age) = retention {
        tasks.spawn(retain(journal.clone(), age));
    }
    if let Store::Memory = store {
        tasks.spawn(bound(journal.clone()));
    }
    tasks
}

/// The lease is never given back, so that all the nodes of a store make one pass in each period.
async fn retain(journal: Journal, age: Age) {
    let (period, holder) = ((age.0 / 10).clamp(Duration::from_secs(1), HOUR), Uuid::now_v7());
    loop {
        let pass = async {
            if !journal.hold_lease("retention", &holder.to_string(), period).await? {
                return Ok(Removed::default());
            }
            journal.prune(Prune { before: age.began(), ..Prune::default() }, &Scope::All).await
        };
        report(pass.await, "retention");
        sleep(period).await;
    }
}

async fn bound(journal: Journal) {
    loop {
        sleep(IN_MEMORY.1).await;
        report(journal.prune_to_size(IN_MEMORY.0).await, "the journal in memory is full");
    }
}

fn report(pass: Result<Removed, pillion_journal::Error>, cause: &str) {
    match pass {
        Ok(Removed { events: 0, .. }) => {}
        Ok(Removed { runs, events }) => tracing::info!(runs, events, "{cause}: pruned"),
        Err(error) => tracing::warn!(%error, "{cause}: cannot prune"),
    }
}
