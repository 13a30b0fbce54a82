//! The events that this crate writes.

use pillion_journal::{Batch, Error, Event, Scope, Source};
use serde_json::Value;

use crate::{Experience, Result};

/// An event of `project` that happens now. Members of `data` that are null are left out.
pub fn own_event(source: &str, project: &str, kind: &str, mut data: Value) -> Event {
    data.as_object_mut().into_iter().for_each(|data| data.retain(|_, value| !value.is_null()));
    let source = Source { id: source.into(), integration: "pillion".into(), ..Source::default() };
    let mut event = Event::new(source, kind);
    (event.context.project, event.data) =
        (project.into(), serde_json::value::to_raw_value(&data).ok());
    event
}

impl Experience {
    /// Stores `events`. One that the journal refuses is an error.
    pub(crate) async fn report(&self, events: &[Event]) -> Result<()> {
        for batch in events.chunks(Batch::MAX_EVENTS) {
            let done = self.journal().ingest(batch.to_vec(), &Scope::All).await?;
            if let Some(why) = done.results.into_iter().find_map(|result| result.error) {
                return Err(Error::Store(why).into());
            }
        }
        Ok(())
    }
}
