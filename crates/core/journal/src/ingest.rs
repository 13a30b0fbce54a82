//! Takes in the events that clients report.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::event::{Event, Provenance};
use crate::record::{Entry, Record};
use crate::{Journal, Scope, redact, validate};

/// The body of a request to ingest.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Batch {
    /// From 1 to [`Batch::MAX_EVENTS`] events.
    pub events: Vec<Event>,
}

impl Batch {
    /// The most events in one batch.
    pub const MAX_EVENTS: usize = 100;
}

/// What became of a batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Ingested {
    /// How many events were new.
    pub accepted: usize,
    /// How many were already stored, with the same content.
    pub repeated: usize,
    /// One result for each event, in order.
    pub results: Vec<IngestResult>,
}

impl Ingested {
    /// Whether some event was not stored.
    pub fn any_rejected(&self) -> bool {
        self.accepted + self.repeated < self.results.len()
    }
}

/// What became of one event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IngestResult {
    /// The event's source.
    pub source_id: String,
    /// The event's id.
    pub event_id: String,
    /// Whether it is stored.
    pub status: IngestStatus,
    /// Why it was rejected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Whether an event is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IngestStatus {
    /// It was new, and is now durable.
    Accepted,
    /// It was already stored.
    Repeated,
    /// Its id is taken by other content, or the store failed.
    Rejected,
}

impl Journal {
    /// Redacts and stores `events`, and returns once they are on disk. If one is invalid or outside
    /// `scope`, none is stored. Dropping the future may leave them stored; sending again is safe.
    pub async fn ingest(&self, mut events: Vec<Event>, scope: &Scope) -> Result<Ingested> {
        if !(1..=Batch::MAX_EVENTS).contains(&events.len()) {
            return Err(Error::Invalid(format!("events must hold 1 to {}", Batch::MAX_EVENTS)));
        }
        for (i, event) in events.iter_mut().enumerate() {
            validate::check(event)
                .map_err(|rule| Error::Invalid(format!("events[{i}]: {rule}")))?;
            event.data.iter_mut().for_each(redact::in_place);
            event.received_at = None;
            event.provenance = Provenance::Reported;
        }
        let projects = events.iter().map(|event| &event.context.project);
        projects.filter(|name| !name.is_empty()).try_for_each(|name| scope.require(name))?;

        let mut results = Vec::with_capacity(events.len());
        let entries = events.into_iter().map(|event| {
            let (source_id, event_id) = (event.source.id.clone(), event.event_id.clone());
            let status = IngestStatus::Rejected;
            results.push(IngestResult { source_id, event_id, status, error: None });
            Entry::new(Record::Event(event))
        });
        let stored = self.store.append(entries.collect()).await;
        for (i, result) in results.iter_mut().enumerate() {
            match stored.as_ref().map(|statuses| statuses[i]) {
                Ok(IngestStatus::Rejected) => {
                    result.error = Some("this source has sent other content under this id".into());
                }
                Ok(status) => result.status = status,
                Err(error) => result.error = Some(error.to_string()),
            }
        }
        let count = |status| results.iter().filter(|result| result.status == status).count();
        let (accepted, repeated) = (count(IngestStatus::Accepted), count(IngestStatus::Repeated));
        Ok(Ingested { accepted, repeated, results })
    }
}
