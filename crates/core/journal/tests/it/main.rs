//! The journal through its public API, on either store: see `site`.

mod export;
mod ingest;
mod listing;
mod nodes;
mod postgres;
mod recorder;
mod redaction;
mod removal;
mod runs;
mod site;
mod store;

use pillion_journal::{Event, EventQuery, Journal, RunDetail, Scope};
use serde_json::json;
use site::{Site, fresh};

/// An event of run `r` in project `shop`, `second` seconds into a day. `data` is JSON text.
fn event(id: &str, second: i64, kind: &str, data: &str) -> Event {
    let head = json!({
        "schema": "temporality.event/1", "event_id": id, "type": kind,
        "occurred_at": at(second), "source": {"id": "bot", "integration": "py"},
        "context": {"project": "shop", "run": "r"},
    });
    let data = Some(serde_json::from_str(data).unwrap());
    Event { data, ..serde_json::from_str(&head.to_string()).unwrap() }
}

fn at(second: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(1_767_225_600 + second).unwrap()
}

async fn report(journal: &Journal, events: impl IntoIterator<Item = Event>) {
    let ingested = journal.ingest(events.into_iter().collect(), &Scope::All).await.unwrap();
    assert_eq!(ingested.accepted, ingested.results.len(), "{ingested:?}");
}

/// Every page of a listing.
async fn all(journal: &Journal, mut query: EventQuery) -> Vec<Event> {
    let mut events = Vec::new();
    loop {
        let page = journal.events(query.clone(), &Scope::All).await.unwrap();
        events.extend(page.events);
        if page.next_cursor.is_empty() {
            return events;
        }
        query.cursor = Some(page.next_cursor);
    }
}

async fn run(journal: &Journal, id: &str) -> RunDetail {
    journal.run(None, id, &Scope::All).await.unwrap().expect("the run is recorded")
}

fn data(event: &Event) -> serde_json::Value {
    serde_json::from_str(event.data.as_ref().unwrap().get()).unwrap()
}

/// JSON that `serde_json::Value` refuses or alters.
const AWKWARD: &str = r#"{"text":"a\ud800b","\udc00":1,"n":1e999,"big":123456789012345678901234567890.10,"k":1,"k":2}"#;
