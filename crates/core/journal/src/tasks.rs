//! Tasks: work that may take several calls, whose events share a `context.task`.

use pillion_wire::Text;
use serde_json::Value;

use crate::error::Result;
use crate::record::{Entry, Record};
use crate::{Context, Event, Journal, Provenance, Source, redact};

/// In a request's extensions, it has the call recorded as one turn of a task.
#[derive(Clone, Debug)]
pub struct TaskTurn {
    /// The `context.task` of the call's events.
    pub task: Text,
    /// The `message_id` of its start.
    pub message: Text,
}

impl Journal {
    /// Records what has become of a task between its calls, and returns once that is durable.
    #[doc(hidden)]
    pub async fn note_task(&self, kind: &str, context: Context, data: &Value) -> Result<()> {
        let data = Some(redact::to_store(&data.to_string()));
        let event = Event::new(Source::recorder(), kind);
        let event = Event { context, data, provenance: Provenance::Observed, ..event };
        self.store.append(vec![Entry::new(Record::Event(event))]).await.map(drop)
    }
}
