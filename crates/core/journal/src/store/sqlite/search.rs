//! Lists events in order of time, reading only the records that the index cannot rule out.

use std::iter::once;
use std::ops::RangeInclusive;

use rusqlite::{Connection, OptionalExtension};

use super::index::{self, Index};
use super::{Database, READ, load};
use crate::error::Result;
use crate::event::{Event, nanos};
use crate::list::{Filter, Page, Position};
use crate::store::found::Found;
use crate::store::terms::{self, BLOCK, Key};

impl Database {
    pub fn events(&mut self, filter: &Filter, page: Page) -> Result<Vec<(Position, Event)>> {
        self.indexed(READ, |db, index| events(db, index, filter, page))
    }
}

pub(super) fn events(
    db: &Connection,
    index: &Index,
    filter: &Filter,
    page: Page,
) -> Result<Vec<(Position, Event)>> {
    let mut search = Search { db, index, found: Found::new(filter, page) };
    if let Some(keys) = search.found.keys() {
        keys.into_iter().try_for_each(|hashes| search.by_key(hashes))?;
    } else {
        if let Some(run) = &filter.run {
            search.by_key(Key::Run.any(run))?;
        }
        search.by_labels()?;
    }
    Ok(search.found.finish())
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
    found: Found<'a>,
}

impl Search<'_> {
    fn by_key(&mut self, hashes: RangeInclusive<i64>) -> Result<()> {
        let records = self.index.find(&mut index::keys(self.db)?, hashes)?;
        records.into_iter().try_for_each(|seq| self.consider(seq))
    }

    /// Goes through the periods in which every condition is met by some event.
    fn by_labels(&mut self) -> Result<()> {
        let (conditions, periods) = (self.found.conditions(), self.found.periods());
        let back = self.found.filter.descending;
        let mut at = if back { *periods.end() } else { *periods.start() };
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
            for (best, block, members) in self.found.candidates(blocks) {
                if self.found.is_settled(best) {
                    return Ok(());
                }
                terms::members(block, members).try_for_each(|seq| self.consider(seq))?;
            }
            at += if back { -1 } else { 1 };
        }
        Ok(())
    }

    /// The last record that had been received by `known_at`, found by bisection.
    fn last_known(&self) -> Result<i64> {
        let (mut known, mut unknown) = (0, self.index.next_seq());
        let Some(time) = self.found.filter.known_at else { return Ok(unknown) };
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

    fn consider(&mut self, seq: i64) -> Result<()> {
        if let Some((record, received)) = load(self.db, seq)? {
            self.found.consider(seq, record, received);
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
    use crate::store::thread::Writer;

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
        store.append(&entries.collect::<Vec<_>>(), &Default::default()).unwrap();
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
