//! The durable events that a group has given up on. They stay until someone retries or discards them.

use async_nats::HeaderMap;
use pillion_wire::{Envelope, Error, Timestamp};
use serde_json::{Value, json};

use super::consumer::Position;
use super::group::FOR_GROUP;
use super::log::{Entry, Log, escape};
use crate::Bus;
use crate::middleware::{LAST_ERROR, ORIGINAL_TYPE};

const GROUP: &str = "acp.dlq.group";
const ATTEMPTS: &str = "acp.dlq.attempts";

/// About the most bytes of events in one page of letters.
const PAGE_BYTES: usize = 16 << 20;

/// How many characters of an error are kept.
const ERROR_LENGTH: usize = 2000;

/// An event that a group could not handle.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Letter {
    /// Rises with each letter.
    pub id: u64,
    /// When the group gave up.
    pub at: Timestamp,
    /// The group's name.
    pub group: String,
    /// How often it tried.
    pub attempts: u64,
    /// Why the last attempt failed.
    pub error: String,
    /// The event as it was published.
    pub event: Envelope,
}

impl Bus {
    /// Up to `most` dead letters with an id above `after`, oldest first. A page ends early at about
    /// 16 MiB, so only an empty one says that there are no more.
    pub async fn dead_letters(&self, mut after: u64, most: usize) -> Result<Vec<Letter>, Error> {
        let (dead, mut letters, mut bytes) = (self.dead_log()?, Vec::new(), 0);
        while letters.len() < most
            && bytes < PAGE_BYTES
            && let Some(entry) = dead.entry(after.saturating_add(1), Some("all.>")).await?
        {
            let letter = dead.letter(&entry).await?;
            (after, bytes) = (letter.id, bytes + letter.event.payload.len());
            letters.push(letter);
        }
        Ok(letters)
    }

    /// Gives a dead letter back to its group, and to nobody else, with all its attempts anew. It
    /// returns whether there was such a letter.
    pub async fn retry_dead_letter(&self, id: u64) -> Result<bool, Error> {
        let (log, dead) = (self.log()?, self.dead_log()?);
        let Some(entry) = dead.letter_entry(id).await? else { return Ok(false) };
        let Letter { group, event, at, .. } = dead.letter(&entry).await?;
        if log.consumer(&escape(&group)).await?.is_none() {
            let message = format!("dead letter {id} is of group {group}, which has been removed");
            return Err(Error::invalid(message));
        }
        let mut headers = HeaderMap::new();
        headers.insert(FOR_GROUP, group);
        // With this id, two who retry one letter together store it once.
        log.store("retry", &event, &format!("retry {id} {at}"), headers).await?;
        dead.delete(entry).await.map(|()| true)
    }

    /// Deletes a dead letter, and returns whether there was one.
    pub async fn discard_dead_letter(&self, id: u64) -> Result<bool, Error> {
        let dead = self.dead_log()?;
        let Some(entry) = dead.letter_entry(id).await? else { return Ok(false) };
        dead.delete(entry).await.map(|()| true)
    }

    /// Makes a dead letter of the event that was delivered `at`.
    pub(super) async fn bury(
        &self,
        at: &Position<'_>,
        attempts: u64,
        error: &Error,
    ) -> Result<(), Error> {
        let log = self.log()?;
        let (Some(entry), Some(group)) =
            (log.entry(at.sequence, None).await?, log.consumer(at.consumer).await?)
        else {
            return Err(Error::invalid("the receipt's event or group is gone"));
        };
        let mut event = log.event(entry.parts.as_ref(), entry.body).await?;
        let error: String = error.to_string().chars().take(ERROR_LENGTH).collect();
        event.metadata.insert(ORIGINAL_TYPE, event.event_type.as_str());
        event.metadata.insert(LAST_ERROR, error);
        event.metadata.insert(GROUP, log.status(&group).name);
        event.metadata.insert(ATTEMPTS, attempts);
        let id = format!("{} {} {}", at.consumer, at.sequence, entry.time);
        self.dead_log()?.store("all", &event, &id, HeaderMap::new()).await.map(drop)
    }
}

impl Log {
    async fn letter_entry(&self, id: u64) -> Result<Option<Entry>, Error> {
        let entry = self.entry(id.max(1), None).await?;
        Ok(entry.filter(|entry| entry.sequence == id && !self.is_part(entry)))
    }

    async fn letter(&self, entry: &Entry) -> Result<Letter, Error> {
        let mut event = self.event(entry.parts.as_ref(), entry.body.clone()).await?;
        let plain = event.metadata.without_runtime_keys();
        let keys = std::mem::replace(&mut event.metadata, plain);
        let [group, error] = [GROUP, LAST_ERROR].map(|key| keys.text(key).unwrap_or("").into());
        let attempts = keys.get(ATTEMPTS).and_then(Value::as_u64).unwrap_or(0);
        Ok(Letter { id: entry.sequence, at: entry.time, group, attempts, error, event })
    }

    async fn delete(&self, entry: Entry) -> Result<(), Error> {
        let parts = entry.parts.into_iter().flat_map(|parts| parts.sequences);
        for sequence in [entry.sequence].into_iter().chain(parts) {
            let asked = json!({"seq": sequence, "no_erase": true});
            if let Err(error) = self.call("STREAM.MSG.DELETE", None, asked).await
                && self.entry(sequence, None).await?.is_some()
            {
                return Err(error);
            }
        }
        Ok(())
    }

    fn is_part(&self, entry: &Entry) -> bool {
        entry.subject.strip_prefix(&self.root) == Some("part")
    }
}
