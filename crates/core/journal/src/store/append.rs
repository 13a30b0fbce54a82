//! What it means to append, whichever the database.

use std::collections::hash_map;

use foldhash::HashMap;

use crate::content::{Node, Packer};
use crate::error::Result;
use crate::list::{Filter, Position};
use crate::record::{Entry, Record};
use crate::runs::Tally;
use crate::{Event, IngestStatus, Run, jobs};

/// A transaction that has the end of the log to itself. It finds what it has added.
pub(super) trait Appending {
    /// The stored events that may have the source and id of `record`.
    fn namesakes(&mut self, record: &Record) -> Result<Vec<Record>>;

    fn run(&mut self, project: &str, id: &str) -> Result<Option<RunRow>>;

    fn events(&self, filter: &Filter) -> Result<Vec<(Position, Event)>>;

    fn next_seq(&self) -> i64;

    fn push(&mut self, entry: &Entry, opens_run: bool) -> Result<()>;

    fn add_content(&mut self, nodes: &[Node]) -> Result<()>;

    fn add_job(&mut self, run: &Run) -> Result<()>;
}

pub(crate) struct RunRow {
    /// The record that opened the run.
    pub seq: i64,
    pub tally: Tally,
}

impl RunRow {
    /// Reads a stored tally. A damaged one must not hide the others.
    pub fn read(seq: i64, tally: &[u8]) -> Option<Self> {
        let tally = serde_json::from_slice(tally);
        let tally = tally.inspect_err(|error| tracing::error!(%error, "skipped a damaged run"));
        Some(Self { seq, tally: tally.ok()? })
    }
}

/// Adds the entries that are new to a store that has been swept `sweeps` times. Gives what became of
/// each, and the runs that they moved, which are still to be saved.
pub(super) fn fold(
    log: &mut impl Appending,
    entries: &[Entry],
    now: i64,
    sweeps: i64,
) -> Result<(Vec<IngestStatus>, Vec<RunRow>)> {
    let mut statuses = Vec::with_capacity(entries.len());
    let (mut places, mut runs) = (HashMap::<_, usize>::default(), Vec::new());
    let mut again = Packer::default();
    'entries: for entry @ Entry { record, content, .. } in entries {
        let labels = record.labels();
        if let Record::Event(event) = record {
            for stored in log.namesakes(record)? {
                if let Record::Event(stored) = stored
                    && (&stored.event_id, &stored.source.id) == (&event.event_id, &event.source.id)
                {
                    statuses.push(match event.repeats(&stored) {
                        true => IngestStatus::Repeated,
                        false => IngestStatus::Rejected,
                    });
                    continue 'entries;
                }
            }
        }
        log.add_content(&content.nodes)?;
        for (body, cuts) in content.bodies.iter().filter(|_| content.sweeps != sweeps) {
            again.pack(labels.project, body, cuts);
            log.add_content(&again.take().nodes)?;
        }
        let (mut run, mut instead) = (None, None);
        if record.moves_a_run() {
            let place = match places.entry((labels.project, labels.run)) {
                hash_map::Entry::Occupied(known) => *known.get(),
                hash_map::Entry::Vacant(place) => {
                    let seq = log.next_seq();
                    let new = || RunRow { seq, tally: Tally::new(labels.project, labels.run) };
                    runs.push(log.run(labels.project, labels.run)?.unwrap_or_else(new));
                    *place.insert(runs.len() - 1)
                }
            };
            let row = run.insert(&mut runs[place]);
            instead = row.tally.follow(entry, |filter| log.events(&filter))?;
        }
        for entry in instead.as_deref().unwrap_or(std::slice::from_ref(entry)) {
            let opens_run = run.as_ref().is_some_and(|run| run.seq == log.next_seq());
            if let Some(run) = &mut run {
                run.tally.apply(&entry.record, now);
                if jobs::is_due(&entry.record, &run.tally.run) {
                    log.add_job(&run.tally.run)?;
                }
            }
            log.push(entry, opens_run)?;
        }
        statuses.push(IngestStatus::Accepted);
    }
    Ok((statuses, runs))
}
