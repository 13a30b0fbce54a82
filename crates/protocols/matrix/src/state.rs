//! What survives a restart: the sync cursor, the rooms that are behind it, and the ids of the
//! messages that await an answer. No text is kept here, since the homeserver has it.

use std::collections::BTreeMap;

use pillion_journal::Journal;
use pillion_wire::Error;

use crate::config::Settings;
use crate::message::Event;

const CURSOR: &str = "since";
const BEHIND: &str = "behind";
const WAITING: &str = "waiting/";

/// Each room whose gap could not be read yet, with the token from which it goes on.
pub type Behind = BTreeMap<String, String>;

#[derive(Clone)]
pub struct State {
    journal: Journal,
    space: String,
}

/// A message that awaits an answer.
pub struct Waiting {
    /// Its place in the order of arrival.
    pub place: u64,
    pub room: String,
    pub event_id: String,
    /// Absent after a restart, and behind a long queue.
    pub event: Option<Box<Event>>,
}

impl State {
    pub fn new(journal: Journal, settings: &Settings) -> Self {
        Self { journal, space: space(settings) }
    }

    /// The cursor, the rooms behind it, and the waiting messages in their order.
    pub async fn load(&self) -> Result<(Option<String>, Behind, Vec<Waiting>), Error> {
        let mut rows = self.journal.state(&self.space).await.map_err(failed)?;
        let waiting = rows.iter().filter_map(|(key, value)| {
            let place = key.strip_prefix(WAITING)?.parse().ok()?;
            let (room, event_id) = serde_json::from_str(value).ok()?;
            Some(Waiting { place, room, event_id, event: None })
        });
        let waiting = waiting.collect();
        let behind = rows.get(BEHIND).and_then(|rooms| serde_json::from_str(rooms).ok());
        Ok((rows.remove(CURSOR), behind.unwrap_or_default(), waiting))
    }

    /// Moves the cursor past `waiting`. All is stored or nothing is.
    pub async fn advance(
        &self,
        cursor: &str,
        behind: &Behind,
        waiting: &[Waiting],
    ) -> Result<(), Error> {
        let rows = waiting.iter().map(|waiting| {
            let value = serde_json::json!([waiting.room, waiting.event_id]);
            (waiting.key(), Some(value.to_string()))
        });
        let behind = (!behind.is_empty()).then(|| serde_json::json!(behind).to_string());
        let rows =
            rows.chain([(CURSOR.into(), Some(cursor.into())), (BEHIND.into(), behind)]).collect();
        self.journal.set_state(&self.space, rows).await.map_err(failed)
    }

    pub async fn settle(&self, waiting: &Waiting) -> Result<(), Error> {
        self.journal.set_state(&self.space, vec![(waiting.key(), None)]).await.map_err(failed)
    }
}

impl Waiting {
    fn key(&self) -> String {
        format!("{WAITING}{:020}", self.place)
    }
}

/// What the journal knows this bridge by.
pub fn space(settings: &Settings) -> String {
    format!("matrix {} {}", settings.name, settings.user)
}

pub fn failed(error: pillion_journal::Error) -> Error {
    Error::unavailable(error.to_string())
}
