//! Finds records in the log.
//!
//! An SQL index on a random id dirties one page for each event in each commit, and one for each
//! filter costs more than the record itself. So the newest records are indexed in memory, and their
//! entries are saved in bulk and in order. Another process, or this one after a crash, builds the
//! same entries from that bounded tail of the log.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::ops::RangeInclusive;
use std::sync::mpsc::Receiver;

use rusqlite::{CachedStatement, Connection, OptionalExtension, params};

use super::sieve::Sieve;
use crate::error::Result;
use crate::record::Record;
use crate::store::tables::LogRow;
use crate::store::terms::{self, BLOCK, Posting};

/// The tail is saved when it has this many records, or this many bytes of them. A save rewrites
/// much of the index, so both limits grow with the log, up to four times.
const TAIL_RECORDS: i64 = if cfg!(test) { 50 } else { 65_536 };
const TAIL_BYTES: usize = 64 << 20;

/// The entries for the records after `saved`, up to `last`.
#[derive(Default)]
pub(super) struct Index {
    saved: i64,
    last: i64,
    bytes: usize,
    keys: BTreeSet<(i64, i64)>,
    /// By term, period and block.
    postings: BTreeMap<[i64; 3], Posting>,
    /// The saved keys of removed records, which are deleted in bulk too. They lead nowhere.
    dead: Vec<(i64, i64)>,
    /// Knows every key, saved or not.
    sieve: Option<Sieve>,
    /// Gives one that knows the saved keys.
    next_sieve: Option<Receiver<Sieve>>,
}

pub(super) const POSTINGS: &str = "SELECT block, members, earliest, latest FROM postings
     WHERE term = ? AND period = ? AND block BETWEEN ? AND ?";

/// The statement that [`Index::find`] needs, which a batch prepares once.
pub(super) fn keys(db: &Connection) -> Result<CachedStatement<'_>> {
    Ok(db.prepare_cached(
        "SELECT seq FROM keys WHERE hash BETWEEN ?1 AND ?2
         UNION ALL SELECT seq FROM young_keys WHERE hash BETWEEN ?1 AND ?2",
    )?)
}

impl Index {
    /// Takes in what other processes have written. Call it first in each transaction.
    pub fn catch_up(&mut self, db: &Connection) -> Result<()> {
        let saved = super::cursor(db, "index")?;
        if saved != self.saved {
            *self = Self { saved, last: saved, dead: take(&mut self.dead), ..Self::default() };
        }
        let sql = "SELECT shape, body, seq, opens_run FROM log WHERE seq > ? ORDER BY seq";
        let mut select = db.prepare_cached(sql)?;
        let mut rows = select.query([self.last])?;
        while let Some(row) = rows.next()? {
            self.last = row.get(2)?;
            if let Some(record) = super::decode(row)? {
                let size = row.get_ref(1)?.as_bytes().map_or(0, <[u8]>::len);
                self.add(self.last, &record, row.get(3)?, size);
            }
        }
        Ok(())
    }

    pub fn next_seq(&self) -> i64 {
        self.last + 1
    }

    pub fn add(&mut self, seq: i64, record: &Record, opens_run: bool, size: usize) {
        self.last = seq;
        self.bytes += size;
        for hash in terms::keys(record, opens_run) {
            self.keys.insert((hash, seq));
            self.sieve.iter_mut().for_each(|sieve| sieve.add(hash));
        }
        terms::postings(seq, record, opens_run, |place, posting| {
            self.postings.entry(place).or_insert(posting).include(posting);
        });
    }

    /// Takes every place up to `seq` as given out.
    pub fn skip_to(&mut self, seq: i64) {
        self.last = self.last.max(seq);
    }

    /// The last record and the size of the tail.
    pub fn extent(&self) -> (i64, usize) {
        (self.last, self.bytes)
    }

    /// Forgets the records of a failed transaction. Reading the tail again instead would hold up
    /// callers for as long as the store keeps failing.
    pub fn rewind(&mut self, extent: (i64, usize)) {
        (self.last, self.bytes) = extent;
        let next = self.next_seq();
        self.keys.retain(|(_, seq)| *seq < next);
        self.postings.retain(|[.., block], posting| {
            if *block == next / BLOCK {
                posting.members &= !(-1 << (next % BLOCK));
            }
            *block <= next / BLOCK && posting.members != 0
        });
    }

    pub fn is_full(&self) -> bool {
        let scale = (1 + self.saved / (4 * TAIL_RECORDS)).min(4);
        self.last - self.saved + self.dead.len() as i64 >= TAIL_RECORDS * scale
            || self.bytes >= TAIL_BYTES * scale as usize
    }

    /// Whether even a process that has appended nothing should save it, as after a crash.
    pub fn is_costly(&self) -> bool {
        self.last - self.saved > TAIL_RECORDS / 16 || !self.dead.is_empty()
    }

    /// Takes out the entries of `records`, which are in order and about to be removed.
    pub fn remove(&mut self, db: &Connection, records: &[(LogRow, Record)]) -> Result<()> {
        // Their entries then lie in the tables, and the cursor keeps their places from being reused.
        if self.is_full() || records.last().is_some_and(|(row, _)| row.seq > self.saved) {
            self.save(db)?;
        }
        let mut postings = BTreeMap::<[i64; 3], i64>::new();
        for (LogRow { seq, opens_run, .. }, record) in records {
            self.dead.extend(terms::keys(record, *opens_run).map(|hash| (hash, *seq)));
            terms::postings(*seq, record, *opens_run, |place, posting| {
                *postings.entry(place).or_default() |= posting.members;
            });
        }
        let at = "WHERE term = ?1 AND period = ?2 AND block = ?3";
        let mut empty =
            db.prepare_cached(&format!("DELETE FROM postings {at} AND members & ~?4 = 0"))?;
        let mut clear =
            db.prepare_cached(&format!("UPDATE postings SET members = members & ~?4 {at}"))?;
        for ([term, period, block], members) in postings {
            if empty.execute([term, period, block, members])? == 0 {
                clear.execute([term, period, block, members])?;
            }
        }
        Ok(())
    }

    pub fn save(&mut self, db: &Connection) -> Result<()> {
        let merged = super::cursor(db, "merged")?;
        self.dead.sort_unstable();
        for (table, places) in [("keys", 0..=merged), ("young_keys", merged + 1..=i64::MAX)] {
            // Its record is still there if the removal was undone.
            let mut delete = db.prepare_cached(&format!(
                "DELETE FROM {table} WHERE hash = ?1 AND seq = ?2
                 AND NOT EXISTS (SELECT 1 FROM log WHERE seq = ?2)"
            ))?;
            for key in self.dead.iter().filter(|key| places.contains(&key.1)) {
                delete.execute(*key)?;
            }
        }
        let mut table = "young_keys";
        if self.last - merged > (self.last / 4).min(16 * TAIL_RECORDS) {
            db.execute_batch("INSERT INTO keys SELECT * FROM young_keys; DELETE FROM young_keys")?;
            db.execute("UPDATE cursors SET seq = ? WHERE name = 'merged'", [self.last])?;
            table = "keys";
        }
        let mut insert = db.prepare_cached(&format!("INSERT INTO {table} VALUES (?, ?)"))?;
        for key in &self.keys {
            insert.execute(*key)?;
        }
        let mut insert = db.prepare_cached(
            "INSERT INTO postings VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE
             SET members = members | ?4, earliest = min(earliest, ?5), latest = max(latest, ?6)",
        )?;
        for ([term, period, block], Posting { members, earliest, latest }) in &self.postings {
            insert.execute([term, period, block, members, earliest, latest])?;
        }
        db.execute("UPDATE cursors SET seq = ? WHERE name = 'index'", [self.last])?;
        let sieve = self.sieve.take().filter(|sieve| sieve.suits(self.last as usize));
        *self = Self { saved: self.last, last: self.last, sieve, ..Self::default() };
        Ok(())
    }

    /// Gets a sieve, once this process has `appended` enough for one to pay.
    pub fn sift(&mut self, db: &Connection, appended: usize) {
        let enough = ((TAIL_RECORDS + self.saved) / 512) as usize;
        if self.sieve.is_none()
            && self.saved >= TAIL_RECORDS
            && appended.min(self.keys.len()) > enough
            && let next =
                self.next_sieve.get_or_insert_with(|| Sieve::build(db, self.last as usize))
            && let Ok(mut sieve) = next.try_recv()
        {
            self.keys.iter().for_each(|key| sieve.add(key.0));
            self.sieve = Some(sieve);
        }
    }

    /// The records that have a key among `hashes`.
    pub fn find(
        &self,
        keys: &mut CachedStatement<'_>,
        hashes: RangeInclusive<i64>,
    ) -> Result<Vec<i64>> {
        let (first, last) = hashes.into_inner();
        if first == last && self.sieve.as_ref().is_some_and(|sieve| !sieve.may_hold(first)) {
            return Ok(Vec::new());
        }
        let saved = keys.query_map([first, last], |row| row.get(0))?;
        let tail = self.keys.range((first, 0)..).take_while(|key| key.0 <= last);
        Ok(saved.chain(tail.map(|key| Ok(key.1))).collect::<rusqlite::Result<_>>()?)
    }

    /// The first period from `from` on, in the given direction, in which `term` has a posting.
    pub fn seek(&self, db: &Connection, term: i64, from: i64, back: bool) -> Result<Option<i64>> {
        let (sql, tail) = if back {
            let sql = "SELECT max(period) FROM postings WHERE term = ? AND period <= ?";
            (sql, self.postings.range(..=[term, from, i64::MAX]).next_back())
        } else {
            let sql = "SELECT min(period) FROM postings WHERE term = ? AND period >= ?";
            (sql, self.postings.range([term, from, 0]..).next())
        };
        let saved: Option<i64> =
            db.prepare_cached(sql)?.query_row([term, from], |row| row.get(0)).optional()?.flatten();
        let tail = tail.map(|(place, _)| place).filter(|place| place[0] == term);
        let both = saved.into_iter().chain(tail.map(|place| place[1]));
        Ok(if back { both.max() } else { both.min() })
    }

    /// For each block within `spans`, the records that have any of `terms` in `period`.
    pub fn postings(
        &self,
        db: &Connection,
        terms: &[i64],
        period: i64,
        spans: impl IntoIterator<Item = RangeInclusive<i64>>,
    ) -> Result<BTreeMap<i64, Posting>> {
        let mut select = db.prepare_cached(POSTINGS)?;
        let mut found = BTreeMap::<i64, Posting>::new();
        let mut add = |block, posting| found.entry(block).or_insert(posting).include(posting);
        let spans = spans.into_iter().map(RangeInclusive::into_inner);
        for (term, (first, last)) in spans.flat_map(|span| terms.iter().map(move |&t| (t, span))) {
            let mut rows = select.query(params![term, period, first, last])?;
            while let Some(row) = rows.next()? {
                let (block, members, earliest, latest) = row.try_into()?;
                add(block, Posting { members, earliest, latest });
            }
            for (place, posting) in
                self.postings.range([term, period, first]..=[term, period, last])
            {
                add(place[2], *posting);
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Database;
    use crate::record::{Entry, Record};
    use crate::store::thread::Writer;
    use crate::{Event, IngestStatus, Journal, Scope, Source, Store};

    #[test]
    fn sieve_knows_the_keys_from_before_during_and_after_its_making() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Database::open(Some(&folder.path().join("journal.db"))).unwrap();
        let (mut sent, mut sifted) = (Vec::new(), 0);
        while sifted < 15 {
            let event = |_| Entry::new(Record::Event(Event::new(Source::default(), "note")));
            sent.extend((0..5).map(event));
            let statuses = store.append(&sent, &Default::default()).unwrap();
            assert_eq!(statuses.iter().filter(|it| **it == IngestStatus::Accepted).count(), 5);
            store.tidy();
            sifted += usize::from(store.index.sieve.is_some());
        }
    }

    #[tokio::test]
    async fn erasing_leaves_no_key_whether_merged_young_or_unsaved() {
        let journal = Journal::in_memory().await.unwrap();
        let source = Source { id: "bot".into(), integration: "py".into(), ..Source::default() };
        for count in [100, 100, 100, 100, 10] {
            let events = (0..count).map(|_| Event::new(source.clone(), "note"));
            journal.ingest(events.collect(), &Scope::All).await.unwrap();
        }
        let Store::Sqlite(thread) = &journal.store else { unreachable!() };
        let sql = "SELECT (SELECT count(*) FROM keys), (SELECT count(*) FROM young_keys)";
        let counts = || thread.run(|it| Ok(it.db.query_row(sql, [], |row| row.try_into())?));
        assert_eq!(counts().await, Ok((300, 100)));
        assert_eq!(journal.erase("", None, &Scope::All).await.unwrap().events, 410);
        journal.scrub().await.unwrap();
        assert_eq!(counts().await, Ok((0, 0)));
    }
}
