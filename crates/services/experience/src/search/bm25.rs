//! BM25 over an inverted index, scaled so that scores mean the same for every query.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::words::{each_word, stem};
use crate::catalog::Slot;

const K1: f32 = 1.2;
const B: f32 = 0.75;

/// Past this many terms a query is a document, such as a tool's output, and no lesson can be
/// expected to hold a fixed share of it.
const SHORT_QUERY: f32 = 16.0;

#[derive(Default)]
pub struct Bm25 {
    /// For each stem, the lessons that have it, in order, and how often.
    postings: Vec<Vec<(u32, f32)>>,
    /// The place in `postings` of each stem.
    stems: HashMap<Box<str>, usize>,
    /// The same for each word, so that it is stemmed only once.
    words: HashMap<Box<str>, usize>,
    lengths: Vec<f32>,
    total_length: f64,
}

/// How much of a query one lesson holds.
#[derive(Clone, Copy, Default)]
pub struct Overlap {
    /// Its BM25 score, as a share of what a lesson of average length with every term would get.
    pub share: f32,
    /// How many of the terms it has.
    pub terms: f32,
}

impl Bm25 {
    /// Indexes a lesson under the words of `new` in place of those of `old`.
    pub fn replace<'a>(
        &mut self,
        slot: Slot,
        old: impl Iterator<Item = &'a str>,
        new: impl Iterator<Item = &'a str>,
    ) {
        self.lengths.resize(self.lengths.len().max(slot + 1), 0.0);
        old.for_each(|text| each_word(text, |word| self.count(slot, word, -1.0)));
        new.for_each(|text| each_word(text, |word| self.count(slot, word, 1.0)));
    }

    /// The overlap of each lesson with a query that has these stems.
    pub fn overlaps(&self, stems: &BTreeMap<String, String>) -> Vec<Overlap> {
        let lessons = self.lengths.len() as f32;
        let mut overlaps = vec![Overlap::default(); self.lengths.len()];
        let lists = stems.keys().map(|stem| self.list(stem));
        // A term that no lesson has weighs as much as the rarest that one has.
        let idf = |list: &[_]| ((lessons + 1.0) / (list.len().max(1) as f32 + 0.5)).ln();
        let damping = (SHORT_QUERY / stems.len() as f32).min(1.0).sqrt();
        let whole = lists.clone().map(idf).sum::<f32>() * damping;
        let per_word = K1 * B * lessons / self.total_length as f32;
        for list in lists {
            let weight = idf(list) * (K1 + 1.0) / whole;
            for &(slot, count) in list {
                let norm = K1 * (1.0 - B) + per_word * self.lengths[slot as usize];
                let overlap = &mut overlaps[slot as usize];
                overlap.share += weight * count / (count + norm);
                overlap.terms += 1.0;
            }
        }
        overlaps
    }

    /// How many lessons have `stem`, if the one at `slot` does.
    pub fn frequency(&self, slot: Slot, stem: &str) -> Option<usize> {
        let list = self.list(stem);
        list.binary_search_by_key(&(slot as u32), |entry| entry.0).ok().map(|_| list.len())
    }

    fn list(&self, stem: &str) -> &[(u32, f32)] {
        self.stems.get(stem).map_or(&[], |place| &self.postings[*place])
    }

    fn count(&mut self, slot: Slot, word: &str, change: f32) {
        self.lengths[slot] += change;
        self.total_length += f64::from(change);
        let place = self.words.get(word).copied().unwrap_or_else(|| {
            let place = *self.stems.entry(stem(word).into()).or_insert(self.postings.len());
            self.postings.resize(self.stems.len(), Vec::new());
            *self.words.entry(word.into()).or_insert(place)
        });
        let (list, slot) = (&mut self.postings[place], slot as u32);
        if list.last().is_none_or(|last| last.0 < slot) {
            return list.push((slot, change));
        }
        match list.binary_search_by_key(&slot, |entry| entry.0) {
            Ok(at) if list[at].1 + change == 0.0 => drop(list.remove(at)),
            Ok(at) => list[at].1 += change,
            Err(at) => list.insert(at, (slot, change)),
        }
    }
}
