//! Lists events in order of time, reading only the records that the index cannot rule out.

use std::collections::BTreeMap;
use std::iter::once;
use std::ops::RangeInclusive;

use rusqlite::{Connection, OptionalExtension};

use super::index::{self, BLOCK, Index, Key, Label, period};
use super::{Database, READ, load};
use crate::error::Result;
use crate::event::{Event, nanos, timestamp};
use crate::list::{Filter, Page, Position};

impl Database {
    pub fn events(&mut self, filter: &Filter, page: Page) -> Result<Vec<(Position, Event)>> {
        self.transaction(READ, |db, index| events(db, index, filter, page))
    }
}

pub(super) fn events(
    db: &Connection,
    index: &Index,
    filter: &Filter,
    page: Page,
) -> Result<Vec<(Position, Event)>> {
    let mut search = Search { db, index, filter, page, found: BTreeMap::new() };
    if let Some(id) = &filter.event_id {
        search.by_key(Key::Event.any(id))?;
        if let Some((call, _)) = id.rsplit_once('/') {
            search.by_key(Key::Event.exact(call, crate::RECORDER_SOURCE))?;
        }
    } else {
        if let Some(run) = &filter.run {
            search.by_key(Key::Run.any(run))?;
        }
        search.by_labels()?;
    }
    Ok(search.found.into_iter().map(|(rank, event)| (flip(filter, rank), event)).collect())
}

/// Turns a position into a rank, which rises along the listing in either order, and back.
fn flip(filter: &Filter, position: Position) -> Position {
    if filter.descending { position.map(|part| !part) } else { position }
}

/// Joins neighbouring blocks, so that many cost one lookup and what lies between few is not read.
fn spans<'a>(blocks: impl Iterator<Item = &'a i64>) -> Vec<RangeInclusive<i64>> {
    let mut spans: Vec<RangeInclusive<i64>> = Vec::new();
    for &block in blocks {
        match spans.last_mut() {
            Some(span) if block - span.end() <= 2 => *span = *span.start()..=block,
            _ => spans.push(block..=block),
        }
    }
    spans
}

struct Search<'a> {
    db: &'a Connection,
    index: &'a Index,
    filter: &'a Filter,
    page: Page,
    /// The best events so far, by rank.
    found: BTreeMap<Position, Event>,
}

impl Search<'_> {
    fn by_key(&mut self, hashes: RangeInclusive<i64>) -> Result<()> {
        let records = self.index.find(&mut index::keys(self.db)?, hashes)?;
        records.into_iter().try_for_each(|seq| self.consider(seq))
    }

    /// Goes through the periods in which every condition is met by some event.
    fn by_labels(&mut self) -> Result<()> {
        let Filter { since, until, descending: back, .. } = *self.filter;
        let conditions = self.conditions();
        let times = since.unwrap_or(i64::MIN)..=until.unwrap_or(i64::MAX);
        let periods = period(*times.start())..=period(*times.end());
        let cursor = self.page.after.map(|after| period(after[0]));
        let mut at = match back {
            true => cursor.unwrap_or(i64::MAX).min(*periods.end()),
            false => cursor.unwrap_or(i64::MIN).max(*periods.start()),
        };
        let last_block = self.last_known()? / BLOCK;
        'periods: while periods.contains(&at) {
            for terms in &conditions {
                let next = terms.iter().map(|term| self.index.seek(self.db, *term, at, back));
                let next = next.collect::<Result<Vec<_>>>()?.into_iter().flatten();
                let Some(next) = (if back { next.max() } else { next.min() }) else {
                    return Ok(());
                };
                if std::mem::replace(&mut at, next) != next {
                    continue 'periods;
                }
            }
            let mut blocks =
                self.index.postings(self.db, &conditions[0], at, once(0..=last_block))?;
            for terms in &conditions[1..] {
                let others = self.index.postings(self.db, terms, at, spans(blocks.keys()))?;
                blocks.retain(|block, posting| {
                    posting.members &= others.get(block).map_or(0, |other| other.members);
                    posting.members != 0
                });
            }
            let mut candidates = Vec::with_capacity(blocks.len());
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
            for (best, block, members) in candidates {
                let full = self.found.len() >= self.page.fetch;
                if full && self.found.last_key_value().is_some_and(|(worst, _)| *worst < best) {
                    return Ok(());
                }
                for bit in (0..BLOCK).filter(|bit| members >> bit & 1 == 1) {
                    self.consider(block * BLOCK + bit)?;
                }
            }
            at += if back { -1 } else { 1 };
        }
        Ok(())
    }

    /// An event must have one term of each condition. The likely rarest comes first.
    fn conditions(&self) -> Vec<Vec<i64>> {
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

    /// The last record that had been received by `known_at`, found by bisection.
    fn last_known(&self) -> Result<i64> {
        let (mut known, mut unknown) = (0, self.index.next_seq());
        let Some(time) = self.filter.known_at else { return Ok(unknown) };
        let sql = "SELECT received <= ? FROM log WHERE seq >= ? ORDER BY seq LIMIT 1";
        let mut received = self.db.prepare_cached(sql)?;
        while unknown - known > 1 {
            let middle = known.midpoint(unknown);
            match received.query_row([nanos(time), middle], |row| row.get(0)).optional()? {
                Some(true) => known = middle,
                _ => unknown = middle,
            }
        }
        Ok(known)
    }

    fn is_after_cursor(&self, rank: Position) -> bool {
        self.page.after.is_none_or(|after| rank > flip(self.filter, after))
    }

    fn consider(&mut self, seq: i64) -> Result<()> {
        let Some((record, received)) = load(self.db, seq)? else { return Ok(()) };
        for (place, mut event) in (0..).zip(record.into_events()) {
            event.received_at = Some(timestamp(received));
            let rank = flip(self.filter, [nanos(event.occurred_at), seq, place]);
            if self.filter.matches(&event) && self.is_after_cursor(rank) {
                self.found.insert(rank, event);
                if self.found.len() > self.page.fetch {
                    self.found.pop_last();
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rusqlite::StatementStatus::VmStep;
    use serde_json::json;

    use super::*;
    use crate::record::{Entry, Record};

    /// SQLite's steps through postings to read a run, between whose events another run wrote `gap`.
    fn steps_to_read_a_run(gap: usize) -> i32 {
        let entries = (0..=3 * gap).map(|n| {
            let event = json!({
                "schema": "temporality.event/1", "event_id": n.to_string(), "type": "note",
                "occurred_at": "2026-01-05T10:00:00Z", "source": {"id": "s", "integration": "i"},
                "context": {"project": "p", "run": if n % gap == 0 { "ours" } else { "other" }},
            });
            Entry::new(Record::Event(serde_json::from_str(&event.to_string()).unwrap()))
        });
        let mut store = Database::open(None).unwrap();
        store.append(&entries.collect::<Vec<_>>()).unwrap();
        store.save_index();
        let (projects, run) = (Some(vec!["p".into()]), Some("ours".into()));
        let found = store.events(&Filter { projects, run, ..Filter::default() }, Page::ALL);
        assert_eq!(found.unwrap().len(), 4);
        store.db.prepare_cached(index::POSTINGS).unwrap().get_status(VmStep)
    }

    #[test]
    fn reading_a_run_skips_what_others_wrote_meanwhile() {
        let (few, many) = (steps_to_read_a_run(256), steps_to_read_a_run(2560));
        assert!(few > 0 && many == few, "{few} steps became {many}");
    }
}
