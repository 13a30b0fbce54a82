//! How the view lies in the store's one ordered table. All of this is part of the storage format.

use pillion_journal::{Error, Scope, View, ViewRow};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::Name;

pub type Stored<T> = Result<T, Error>;

/// The first byte of a key. Each is described by the rest of its key, and then its value.
#[derive(Clone, Copy)]
pub enum Table {
    /// Nothing: the cursor and the revision.
    Head = 1,
    /// Revision: the lessons that it changed.
    Changes = 2,
    /// Project, lesson: its belief.
    Beliefs = 3,
    /// Project, lesson: its tally.
    Tallies = 4,
    /// Project, lesson, place: a mark whose order matters.
    Steps = 5,
    /// Project, lesson, place: a mark that only counts.
    Uses = 6,
    /// Lesson, project: the project.
    Owners = 7,
    /// Project, lesson: its name and reach, if that has ever been more than the project.
    Shared = 8,
    /// Project, activation: where in the log its query is.
    Queries = 9,
    /// Project, hint: what was offered.
    Offers = 10,
    /// Project, hint, place in the log: that place, for feedback that came before its offer.
    Waiting = 11,
    /// Project, model, text: the text's vector.
    Vectors = 12,
    /// Project, lesson, model: a vector that a client uploaded.
    Uploads = 13,
    /// Project, signature, place in the log: the id of a lesson that a rule proposed.
    Signatures = 32,
    /// Project, case key: the case.
    Cases = 33,
    /// Project, lesson: its name, until it has been checked for conflicts.
    Unchecked = 34,
    /// Project, run, source: nothing, once that source has asked for the run's extraction.
    Requests = 35,
    /// Model: its name, if a client has uploaded a vector of it.
    UploadModels = 14,
}

impl Table {
    /// What the log alone can make again.
    pub const DERIVED: [Self; 13] = [
        Self::Changes,
        Self::Beliefs,
        Self::Tallies,
        Self::Steps,
        Self::Uses,
        Self::Owners,
        Self::Shared,
        Self::Queries,
        Self::Offers,
        Self::Waiting,
        Self::Signatures,
        Self::Cases,
        Self::Unchecked,
    ];
}

/// A key, or the start of several. Its parts have fixed lengths, whatever clients send as ids.
#[derive(Clone)]
pub struct Key(Vec<u8>);

impl Key {
    pub fn of(table: Table) -> Self {
        let mut key = Vec::with_capacity(64);
        key.push(table as u8);
        Self(key)
    }

    pub fn lesson(table: Table, name: &Name) -> Self {
        Self::of(table).text(&name.project).text(&name.id)
    }

    /// The ranges of `table` that belong to the projects in `scope`.
    pub fn within(table: Table, scope: &Scope) -> Vec<Self> {
        match scope {
            Scope::All => vec![Self::of(table)],
            Scope::Projects(own) => {
                own.iter().map(|project| Self::of(table).text(project)).collect()
            }
        }
    }

    pub fn text(mut self, text: &str) -> Self {
        self.0.extend(&Sha256::digest(text)[..16]);
        self
    }

    pub fn number(mut self, number: u64) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn read<T: DeserializeOwned>(&self, view: &dyn View) -> Stored<Option<T>> {
        view.get(&self.0)?.map(|value| decode(&value)).transpose()
    }

    pub fn write(&self, view: &dyn View, value: &impl Serialize) -> Stored<()> {
        view.put(&self.0, &serde_json::to_vec(value).expect("a row holds only JSON values"))
    }

    /// The values of all keys that start with this one.
    pub fn all<T: DeserializeOwned>(&self, view: &dyn View) -> Stored<Vec<T>> {
        self.page(view, None, usize::MAX)?.iter().map(|(_, value)| decode(value)).collect()
    }

    /// The last `count` of them, last first.
    pub fn latest<T: DeserializeOwned>(&self, view: &dyn View, count: usize) -> Stored<Vec<T>> {
        let rows = view.scan(&self.0, &self.end(), count, true)?;
        rows.iter().map(|(_, value)| decode(value)).collect()
    }

    /// Up to `limit` of those rows that follow the key `after`.
    pub fn page(
        &self,
        view: &dyn View,
        after: Option<&[u8]>,
        limit: usize,
    ) -> Stored<Vec<ViewRow>> {
        let start = after.map_or_else(|| self.0.clone(), |after| [after, &[0]].concat());
        view.scan(&start, &self.end(), limit, false)
    }

    /// Removes all of them.
    pub fn clear(&self, view: &dyn View) -> Stored<()> {
        view.delete(&self.0, &self.end())
    }

    /// No key has more than 48 bytes after its table.
    fn end(&self) -> Vec<u8> {
        [&self.0[..], &[0xff; 49]].concat()
    }
}

pub fn decode<T: DeserializeOwned>(value: &[u8]) -> Stored<T> {
    serde_json::from_slice(value).map_err(|error| {
        let advice = "run `pillion knowledge rebuild`";
        Error::Store(format!("the knowledge view is damaged ({error}): {advice}"))
    })
}
