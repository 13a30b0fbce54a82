//! What a record is found by, in either store.
//!
//! There are two kinds of entry. A *key* leads from an id to one record. A *posting* says which of
//! 64 neighbouring records have an event with some label in some period of time. Both hold hashes,
//! so what they find is only a candidate. The hashes are part of the storage format.

use std::ops::RangeInclusive;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::record::Record;

/// Records in a block.
pub(super) const BLOCK: i64 = 64;

/// The period, about four seconds long, that holds a time.
pub(super) fn period(time: i64) -> i64 {
    time >> 32
}

#[derive(Clone, Copy)]
pub(super) enum Key {
    /// An event's id, within its source.
    Event = 1,
    /// A run's id, within its project. It leads to the record that opened the run.
    Run = 2,
}

impl Key {
    /// The hashes of `id` under any owner. They are 47 bits long, which SQLite keeps in six bytes.
    pub fn any(self, id: &str) -> RangeInclusive<i64> {
        let first = (xxh3_64_with_seed(id.as_bytes(), self as u64) >> 17) as i64 & !0xfff;
        first..=first | 0xfff
    }

    pub fn exact(self, id: &str, owner: &str) -> RangeInclusive<i64> {
        let hash = self.any(id).start() | xxh3_64_with_seed(owner.as_bytes(), 0) as i64 & 0xfff;
        hash..=hash
    }
}

#[derive(Clone, Copy)]
pub(super) enum Label {
    /// Every record has one, even if it is blank.
    Project = 3,
    Source = 4,
    /// The record that opens a run has the run's key instead.
    Run = 5,
    Task = 6,
    Actor = 7,
    Type = 8,
    /// Every record has this one, with a blank value.
    Any = 9,
}

impl Label {
    pub fn term(self, value: &str) -> i64 {
        xxh3_64_with_seed(value.as_bytes(), self as u64) as i64
    }
}

#[derive(Clone, Copy)]
pub(super) struct Posting {
    /// One bit for each record of the block.
    pub members: i64,
    pub earliest: i64,
    pub latest: i64,
}

impl Posting {
    pub fn include(&mut self, other: Self) {
        self.members |= other.members;
        self.earliest = self.earliest.min(other.earliest);
        self.latest = self.latest.max(other.latest);
    }
}

/// The key of a record's id.
pub(super) fn key(record: &Record) -> i64 {
    let labels = record.labels();
    *Key::Event.exact(labels.id, labels.source).start()
}

pub(super) fn run_key(project: &str, run: &str) -> i64 {
    *Key::Run.exact(run, project).start()
}

pub(super) fn keys(record: &Record, opens_run: bool) -> impl Iterator<Item = i64> {
    let labels = record.labels();
    std::iter::once(key(record)).chain(opens_run.then(|| run_key(labels.project, labels.run)))
}

/// Visits the postings of the record at `seq`, each with its term, period and block. A record that
/// is `keyed` by its run needs no posting for that.
pub(super) fn postings(
    seq: i64,
    record: &Record,
    keyed: bool,
    mut visit: impl FnMut([i64; 3], Posting),
) {
    let labels = record.labels();
    let optional = |label: Label, value: &str| (!value.is_empty()).then(|| label.term(value));
    let shared = [
        Some(Label::Any.term("")),
        Some(Label::Project.term(labels.project)),
        optional(Label::Source, labels.source),
        optional(Label::Run, labels.run).filter(|_| !keyed),
        optional(Label::Task, labels.task),
        optional(Label::Actor, labels.actor),
    ];
    let mut previous = None;
    record.outline(|kind, at| {
        let posting = Posting { members: 1 << (seq % BLOCK), earliest: at, latest: at };
        let new_time = previous.replace(at) != Some(at);
        let shared = shared.iter().flatten().copied().filter(|_| new_time);
        for term in shared.chain([Label::Type.term(kind)]) {
            visit([term, period(at), seq / BLOCK], posting);
        }
    });
}

/// The records that `members` stands for in `block`.
pub(super) fn members(block: i64, members: i64) -> impl Iterator<Item = i64> {
    (0..BLOCK).filter(move |bit| members >> bit & 1 == 1).map(move |bit| block * BLOCK + bit)
}
