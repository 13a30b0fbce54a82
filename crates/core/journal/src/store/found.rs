//! Gathers one page of events from the records that a store's index offers.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::terms::{BLOCK, Key, Label, Posting, period};
use crate::event::{Event, nanos, timestamp};
use crate::list::{Filter, Page, Position};
use crate::record::Record;

pub(super) struct Found<'a> {
    pub filter: &'a Filter,
    pub page: Page,
    /// The best events so far, by rank.
    best: BTreeMap<Position, Box<Event>>,
}

impl<'a> Found<'a> {
    pub fn new(filter: &'a Filter, page: Page) -> Self {
        Self { filter, page, best: BTreeMap::new() }
    }

    /// The keys to look under, if the filter names an event.
    pub fn keys(&self) -> Option<Vec<RangeInclusive<i64>>> {
        let id = self.filter.event_id.as_ref()?;
        let call = id.rsplit_once('/').map(|(id, _)| Key::Event.exact(id, crate::RECORDER_SOURCE));
        Some([Key::Event.any(id)].into_iter().chain(call).collect())
    }

    /// An event must have one term of each condition. The likely rarest comes first.
    pub fn conditions(&self) -> Vec<Vec<i64>> {
        let filter = self.filter;
        let one = |label: Label, value: &Option<String>| Some(vec![label.term(value.as_ref()?)]);
        let any = |label: Label, values: &Option<Vec<String>>| {
            Some(values.as_ref()?.iter().map(|value| label.term(value)).collect())
        };
        let all = [
            one(Label::Run, &filter.run),
            one(Label::Task, &filter.task),
            any(Label::Type, &filter.types),
            one(Label::Actor, &filter.actor),
            one(Label::Source, &filter.source),
            any(Label::Project, &filter.projects),
        ];
        let given: Vec<_> = all.into_iter().flatten().collect();
        if given.is_empty() { vec![vec![Label::Any.term("")]] } else { given }
    }

    /// The periods that the page can lie in.
    pub fn periods(&self) -> RangeInclusive<i64> {
        let (first, last) = self.times().into_inner();
        let (first, last) = (period(first), period(last));
        match self.page.after.map(|after| period(after[0])) {
            Some(cursor) if self.filter.descending => first..=last.min(cursor),
            Some(cursor) => first.max(cursor)..=last,
            None => first..=last,
        }
    }

    /// The blocks that may add to the page, best first, each with its best rank and its members.
    pub fn candidates(
        &self,
        blocks: impl IntoIterator<Item = (i64, Posting)>,
    ) -> Vec<(Position, i64, i64)> {
        let (times, mut candidates) = (self.times(), Vec::new());
        for (block, posting) in blocks {
            let first = [posting.earliest, block * BLOCK, 0];
            let last = [posting.latest, (block + 1) * BLOCK, 0];
            let [a, b] = [first, last].map(|bound| flip(self.filter, bound));
            let in_time = posting.latest >= *times.start() && posting.earliest <= *times.end();
            if in_time && self.is_after_cursor(a.max(b)) {
                candidates.push((a.min(b), block, posting.members));
            }
        }
        candidates.sort_unstable();
        candidates
    }

    /// Whether nothing from `rank` on can enter the page.
    pub fn is_settled(&self, rank: Position) -> bool {
        self.is_full() && self.best.last_key_value().is_some_and(|(worst, _)| *worst < rank)
    }

    pub fn is_full(&self) -> bool {
        self.best.len() >= self.page.fetch
    }

    pub fn consider(&mut self, seq: i64, record: Record, received: i64) {
        for (place, mut event) in (0..).zip(record.into_events()) {
            event.received_at = Some(timestamp(received));
            let rank = flip(self.filter, [nanos(event.occurred_at), seq, place]);
            if self.filter.matches(&event) && self.is_after_cursor(rank) {
                self.best.insert(rank, event.into());
                if self.best.len() > self.page.fetch {
                    self.best.pop_last();
                }
            }
        }
    }

    pub fn finish(self) -> Vec<(Position, Event)> {
        self.best.into_iter().map(|(rank, event)| (flip(self.filter, rank), *event)).collect()
    }

    fn times(&self) -> RangeInclusive<i64> {
        self.filter.since.unwrap_or(i64::MIN)..=self.filter.until.unwrap_or(i64::MAX)
    }

    fn is_after_cursor(&self, rank: Position) -> bool {
        self.page.after.is_none_or(|after| rank > flip(self.filter, after))
    }
}

/// Turns a position into a rank, which rises along the listing in either order, and back.
fn flip(filter: &Filter, position: Position) -> Position {
    if filter.descending { position.map(|part| !part) } else { position }
}
