//! Storage for the view of the log as knowledge, whose meaning lives above the journal.

use crate::error::Result;
use crate::json::{self, Fields};
use crate::store::ask;
use crate::{Event, Journal};

/// One transaction on an ordered table of keys and values, and on the events that feed it.
///
/// A view keeps its cursor in the table, so rows and cursor move together.
pub trait View {
    /// The value under `key`.
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Up to `limit` rows with keys from `start` up to but not including `end`. They come in order
    /// of key, or in reverse if `back`.
    fn scan(&self, start: &[u8], end: &[u8], limit: usize, back: bool) -> Result<Vec<ViewRow>>;

    /// Sets the value under `key`.
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Removes the rows with keys from `start` up to but not including `end`.
    fn delete(&self, start: &[u8], end: &[u8]) -> Result<()>;

    /// The place in the log of the last `knowledge.*` or `hint.*` event, or 0.
    fn last_event(&self) -> Result<i64>;

    /// Up to `limit` such events after the place `after`, each with its place, in order of
    /// arrival. A damaged one is `None`.
    fn events(&self, after: i64, limit: usize) -> Result<Vec<(i64, Option<Event>)>>;
}

/// A key and its value.
pub type ViewRow = (Vec<u8>, Vec<u8>);

/// What a transaction on the [`View`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViewAccess {
    /// It only reads.
    Read,
    /// It writes what can be worked out again, so a power cut may undo it, though only as a whole.
    Derive,
    /// It writes, and is on disk when it returns.
    Write,
}

impl Journal {
    /// Runs `work` as one transaction, which is undone if it fails. Writers take turns, across
    /// processes too. Others wait meanwhile, so `work` should take milliseconds.
    #[doc(hidden)]
    pub async fn view<T: Send + 'static>(
        &self,
        access: ViewAccess,
        work: impl FnOnce(&dyn View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        ask!(self.store, |db| db.view(access, work))
    }
}

/// An event's `data`, read as validation reads it, so that no accepted event is unreadable.
pub struct EventData<'a>(Fields<'a>);

impl<'a> EventData<'a> {
    /// The data of `event`.
    pub fn of(event: &'a Event) -> Self {
        Self(event.fields())
    }

    /// The string under `key`, unless it is blank.
    pub fn text(&self, key: &str) -> Option<String> {
        self.0.text(key).map(Into::into)
    }

    /// The strings in the list under `key`. A lone string counts as a list of one.
    pub fn texts(&self, key: &str) -> Vec<String> {
        let Some(value) = self.0.get(key) else { return Vec::new() };
        let items = serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]);
        items.into_iter().filter_map(|item| json::string(item.get())).map(Into::into).collect()
    }
}
