//! The ingest rows. `programs/plain_ingest.py` is their counterpart.

use std::time::Instant;

use anyhow::{Result, ensure};
use pillion::Timestamp;
use pillion_journal::{Batch, Context, Event, Journal, Postgres, Scope, Source};
use serde_json::value::RawValue;

const EVENTS_IN_A_RUN: usize = 20;

/// Adds events with random ids in full batches, waiting for each to be durable, and prints the
/// events per second.
pub async fn measure(store: &str, data: String, events: usize) -> Result<()> {
    let journal = match store.contains("://") {
        true => Journal::connect(&Postgres::parse(store)?).await?,
        false => Journal::open(store).await?,
    };
    let source = Source { id: "bench".into(), integration: "rust".into(), ..Source::default() };
    let data = Some(RawValue::from_string(data)?);
    let template = Event { data, ..Event::new(source, "tool.completed") };
    let random_id = || format!("{:032x}", fastrand::u128(..));

    let batches = events.div_ceil(Batch::MAX_EVENTS);
    let start = Instant::now();
    for _ in 0..batches {
        let mut batch = Vec::with_capacity(Batch::MAX_EVENTS);
        while batch.len() < Batch::MAX_EVENTS {
            let run = Context { project: "bench".into(), run: random_id(), ..Context::default() };
            batch.extend((0..EVENTS_IN_A_RUN).map(|_| Event {
                event_id: random_id(),
                occurred_at: Timestamp::now(),
                context: run.clone(),
                ..template.clone()
            }));
        }
        let ingested = journal.ingest(batch, &Scope::All).await?;
        ensure!(ingested.accepted == Batch::MAX_EVENTS, "not stored: {:?}", ingested.results);
    }
    // Closing is timed too, so that work put off until then is not hidden.
    journal.close().await?;
    println!("{}", (batches * Batch::MAX_EVENTS) as f64 / start.elapsed().as_secs_f64());
    Ok(())
}
