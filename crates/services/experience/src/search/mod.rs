//! Finds the lessons that fit a text. There is no I/O here.

mod bm25;
mod rank;
pub mod vectors;
pub mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use self::bm25::Bm25;
pub use self::rank::Query;
use self::vectors::{Direction, Matrix, Uploaded};
use crate::catalog::{Catalog, Slot};
use crate::view::{Belief, Standing};

/// One project's lessons, and the ways to find them.
#[derive(Default)]
pub struct Index {
    pub catalog: Catalog,
    /// For each lesson, the direction of its text and its keys together.
    pub vectors: Matrix,
    /// The lessons whose vector is missing or out of date, and how many of their texts are new.
    pub unembedded: BTreeMap<Slot, usize>,
    /// Clients' own vectors, for each model that has been asked for.
    pub uploaded: HashMap<String, Uploaded>,
    /// Made at the first search, since listing and extraction have no use for it.
    words: OnceLock<Bm25>,
    labels: BTreeMap<(Label, String), BTreeSet<Slot>>,
    /// What each lesson's standing multiplies its fit by.
    weights: Vec<f32>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Entity,
    Topic,
    Run,
}

impl Index {
    /// Adds a lesson, or replaces the one with its id.
    pub fn put(&mut self, lesson: Standing) -> Slot {
        let new = Arc::clone(&lesson.belief);
        let old = self.catalog.get(&new.name.id).map(|old| Arc::clone(&old.belief));
        let old = old.as_deref();
        let slot = self.catalog.put(lesson);
        self.weights.resize(self.catalog.all().len(), 0.0);
        self.weights[slot] = rank::weight(&new);

        if old.is_none_or(|old| (&old.proposal, &old.keys) != (&new.proposal, &new.keys)) {
            if let Some(words) = self.words.get_mut() {
                words.replace(slot, old.into_iter().flat_map(searched), searched(&new));
            }
            for label in old.into_iter().flat_map(labels) {
                self.labels.entry(label).or_default().remove(&slot);
            }
            for label in labels(&new) {
                self.labels.entry(label).or_default().insert(slot);
            }
        }
        if self.weights[slot] == 0.0 {
            self.unembedded.remove(&slot);
            return slot;
        }
        let embedded = old.filter(|old| rank::weight(old) > 0.0);
        if embedded.is_none_or(|old| !texts(old).eq(texts(&new))) {
            let is_new = |text: &&str| embedded.is_none_or(|old| texts(old).all(|t| t != *text));
            let count = self.unembedded.entry(slot).or_default();
            *count = (*count + texts(&new).filter(is_new).count()).min(texts(&new).count());
        }
        slot
    }

    /// Takes the `directions` of a lesson's texts. Unless they are `all` there will be, it waits
    /// for the rest.
    pub fn embed(&mut self, slot: Slot, directions: &[&Direction], all: bool) {
        if !directions.is_empty() {
            self.vectors.set(slot, &Direction::middle(directions));
        }
        match texts(self.catalog.belief(slot)).count() - directions.len() {
            missing @ 1.. if !all => self.unembedded.insert(slot, missing),
            _ => self.unembedded.remove(&slot),
        };
    }

    fn words(&self) -> &Bm25 {
        self.words.get_or_init(|| {
            let mut words = Bm25::default();
            for (slot, lesson) in self.catalog.all().iter().enumerate() {
                words.replace(slot, [].into_iter(), searched(&lesson.belief));
            }
            words
        })
    }
}

/// The texts that a lesson's vector is made from.
pub fn texts(belief: &Belief) -> impl Iterator<Item = &str> {
    [&belief.proposal.proposition].into_iter().chain(&belief.keys).map(String::as_str)
}

/// The texts whose words find a lesson.
fn searched(belief: &Belief) -> impl Iterator<Item = &str> {
    let labels = belief.proposal.entities.iter().chain(&belief.proposal.topics);
    texts(belief).chain(labels.map(String::as_str))
}

fn labels(belief: &Belief) -> impl Iterator<Item = (Label, String)> {
    let proposal = &belief.proposal;
    let entities = proposal.entities.iter().map(|name| (Label::Entity, name.to_lowercase()));
    let topics = proposal.topics.iter().map(|name| (Label::Topic, name.to_lowercase()));
    let run = (!proposal.run.is_empty()).then(|| (Label::Run, proposal.run.clone()));
    entities.chain(topics).chain(run)
}
