//! Keeps the journal from growing for ever.

use std::time::Duration;

use pillion_journal::{Journal, Prune, Removed, Scope};
use pillion_wire::Uuid;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::store::Store;
use crate::{Age, Config};

/// The most bytes that a journal in memory keeps, and how often that is checked.
const IN_MEMORY: (u64, Duration) = (128 << 20, Duration::from_secs(1));

const HOUR: Duration = Duration::from_secs(3600);

/// Dropping the tasks stops them.
pub(super) fn start(journal: &Journal, store: &Store, config: &Config, jobs: bool) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    if let Some(age) = config.retention.filter(|_| jobs) {
        let project = (!config.retention_of_all_projects).then(|| config.project.clone());
        tasks.spawn(retain(journal.clone(), age, project));
    }
    if let Store::Memory = store {
        tasks.spawn(bound(journal.clone()));
    }
    tasks
}

/// The lease is never given back, so that all the nodes with one setting make one pass in a period.
async fn retain(journal: Journal, age: Age, project: Option<String>) {
    let lease = format!("retention {:?} {project:?}", age.0);
    // What names no project is no other node's either.
    let scope = project.map_or(Scope::All, |own| Scope::Projects(vec![own, String::new()]));
    let (period, holder) = ((age.0 / 10).clamp(Duration::from_secs(1), HOUR), Uuid::now_v7());
    loop {
        let pass = async {
            if !journal.hold_lease(&lease, &holder.to_string(), period).await? {
                return Ok(Removed::default());
            }
            journal.prune(Prune { before: age.began(), ..Prune::default() }, &scope).await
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
