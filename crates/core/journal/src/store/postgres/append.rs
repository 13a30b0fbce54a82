//! Appends to the log.
//!
//! The sure way takes two round trips: one locks and reads, and one writes and commits. A busy node
//! that has the log to itself knows what it would read, so it sends a single statement, which writes
//! only if the store is as the node expects.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use jiff::Timestamp;
use tokio_postgres::Row;

use super::rows::{Expected, Rows, is_unique};
use super::{Connection, LOCK_LOG, Session, runs, search};
use crate::content::Node;
use crate::error::Result;
use crate::event::nanos;
use crate::list::{Filter, Page, Position};
use crate::record::{Entry, Record};
use crate::store::append::{Appending, RunRow, fold};
use crate::store::found::Found;
use crate::store::terms;
use crate::store::thread::Writer;
use crate::{Event, IngestStatus, Line, Run};

/// The last place that has been given out, the last time of receipt, the number of sweeps, and now.
pub(super) const HEAD: &str = concat!(
    "SELECT greatest(seq, reached), coalesce(received, 0), sweeps, ",
    now!(),
    " FROM marks LEFT JOIN (SELECT seq, received FROM log ORDER BY seq DESC LIMIT 1) last ON true"
);

/// How long after an append its reading of the server's clock is used.
const BUSY: Duration = Duration::from_secs(1);

/// About how many bytes of tallies are remembered.
const REMEMBERED: usize = 2 << 20;

/// The session that appends, and what it has seen of the store.
pub(crate) struct Appender {
    pub session: Session,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    head: Head,
    /// Set if the last append found nothing that it did not know already.
    clock: Option<Clock>,
    /// The place and tally of the runs that were saved lately, by their keys.
    runs: HashMap<i64, (i64, Vec<u8>)>,
    bytes: usize,
    /// Whether events are being sent again. If not, finding a repeat is left to the unique index.
    repeats: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Head {
    seq: i64,
    received: i64,
    sweeps: i64,
}

/// The server's time at some moment between two of ours.
struct Clock {
    time: i64,
    asked: Instant,
    answered: Instant,
}

impl Clock {
    /// Our own time, as far as it can be the server's.
    fn now(&self) -> i64 {
        let after = |moment: Instant| self.time + moment.elapsed().as_nanos() as i64;
        nanos(Timestamp::now()).max(after(self.answered)).min(after(self.asked))
    }
}

impl Appender {
    pub fn new(session: Session) -> Self {
        Self { session, seen: Seen::default() }
    }
}

impl Writer for Appender {
    fn append(&mut self, entries: &[Entry], sweeps: &AtomicI64) -> Result<Vec<IngestStatus>> {
        let Self { session, seen } = self;
        let moving = entries.iter().map(|entry| &entry.record).filter(|it| it.moves_a_run());
        let run_keys =
            sorted(moving.map(Record::labels).map(|it| terms::run_key(it.project, it.run)));
        let mut append = Append { entries, run_keys, seen, unsure: None };
        let server = session.server.clone();
        let stored = session.repeatable(|db| {
            loop {
                let stored = match append.seen.clock.take() {
                    Some(clock) if clock.asked.elapsed() < BUSY => append.expecting(db, &clock),
                    _ => {
                        let _turn = server.turns[0].lock();
                        append.locking(db).map(Some)
                    }
                };
                match stored {
                    Ok(Some(statuses)) => return Ok(statuses),
                    Ok(None) => {}
                    Err(error) if db.is_lost() || append.seen.repeats => return Err(error),
                    Err(_) => {
                        db.roll_back();
                        append.seen.repeats = true;
                    }
                }
            }
        });
        sweeps.store(seen.head.sweeps, Relaxed);
        stored
    }
}

struct Append<'a> {
    entries: &'a [Entry],
    run_keys: Vec<i64>,
    seen: &'a mut Seen,
    unsure: Option<Sent>,
}

impl Append<'_> {
    /// Stores nothing if the store is not as it was last seen.
    fn expecting(&mut self, db: &Connection, clock: &Clock) -> Result<Option<Vec<IngestStatus>>> {
        let (head, new_keys, known) = (self.seen.head, self.keys(), self.remembered());
        let (statuses, rows) = self.fold(db, (head, clock.now()), &[], &known)?;
        let tallies = Vec::from_iter(known.iter().map(|run| run.1));
        let (new_keys, run_keys, tallies) = (&new_keys[..], &self.run_keys[..], &tallies[..]);
        let expected = Expected { seq: head.seq, sweeps: head.sweeps, new_keys, run_keys, tallies };
        let asked = Instant::now();
        let written = rows.write_if(db, &expected);
        self.unsure = Sent::of(&rows, &statuses).filter(|_| db.is_lost());
        let Some(time) = written? else { return Ok(None) };
        self.seen.clock = Some(Clock { time, asked, answered: Instant::now() });
        self.seen.wrote(head, rows);
        Ok(Some(statuses))
    }

    fn locking(&mut self, db: &Connection) -> Result<Vec<IngestStatus>> {
        let (keys, asked) = (self.keys(), Instant::now());
        let steps: [(&str, super::connection::Params<'_>); 5] = [
            ("BEGIN", &[]),
            (LOCK_LOG, &[]),
            (HEAD, &[]),
            (runs::BY_KEY, &[&self.run_keys]),
            ("SELECT key, shape, body FROM log WHERE key = ANY($1)", &[&keys]),
        ];
        let read = db.pipeline(&steps[..4 + usize::from(!keys.is_empty())])?;
        let (row, stored) = (&read[2][0], read.get(4).map_or(&[][..], Vec::as_slice));
        let clock = Clock { time: row.get(3), asked, answered: Instant::now() };
        // Now that we have the lock, that transaction has ended, or will find the log has moved on.
        if let Some(Sent { seq, received, body, statuses }) = &self.unsure {
            let sql = "SELECT FROM log WHERE seq = $1 AND received = $2 AND body = $3";
            if !db.query(sql, &[seq, received, body])?.is_empty() {
                return db.script("ROLLBACK").map(|()| statuses.clone());
            }
        }
        let head = Head { seq: row.get(0), received: row.get(1), sweeps: row.get(2) };
        let mut known =
            Vec::<(i64, &[u8])>::from_iter(read[3].iter().map(|it| (it.get(0), it.get(1))));
        known.sort_unstable();
        let foreseen = head == self.seen.head && stored.is_empty() && known == self.remembered();
        let (statuses, rows) = self.fold(db, (head, clock.time), stored, &known)?;
        let written = rows.write(db, true);
        self.unsure = Sent::of(&rows, &statuses).filter(|_| db.is_lost());
        written?;
        self.seen.repeats = !stored.is_empty();
        self.seen.clock = foreseen.then_some(clock);
        self.seen.wrote(head, rows);
        Ok(statuses)
    }

    /// The keys of the events whose repeats must be looked for.
    fn keys(&self) -> Vec<i64> {
        let records = self.entries.iter().map(|entry| &entry.record);
        let events = records.filter(|record| matches!(record, Record::Event(_)));
        sorted(events.filter(|event| self.seen.repeats || !is_unique(event)).map(terms::key))
    }

    fn remembered(&self) -> Vec<(i64, &[u8])> {
        let known = self.run_keys.iter().filter_map(|key| self.seen.runs.get(key));
        let mut known = Vec::from_iter(known.map(|(seq, tally)| (*seq, &tally[..])));
        known.sort_unstable();
        known
    }

    fn fold(
        &self,
        db: &Connection,
        (head, now): (Head, i64),
        stored: &[Row],
        known: &[(i64, &[u8])],
    ) -> Result<(Vec<IngestStatus>, Rows)> {
        let known = known.iter().filter_map(|(seq, tally)| RunRow::read(*seq, tally));
        let mut log = Log {
            db,
            next_seq: head.seq + 1,
            received: now.max(head.received),
            stored: stored.iter().fold(HashMap::default(), |mut by_key, row| {
                by_key.entry(row.get(0)).or_default().push(row);
                by_key
            }),
            runs: known.map(|row| (runs::name(&row), row)).collect(),
            ids: BTreeSet::new(),
            places: BTreeSet::new(),
            rows: Rows::default(),
        };
        let (statuses, moved) = fold(&mut log, self.entries, now, head.sweeps)?;
        log.rows.runs = runs::Columns::of(&moved);
        Ok((statuses, log.rows))
    }
}

impl Seen {
    fn wrote(&mut self, before: Head, rows: Rows) {
        let last = rows.seq.last().zip(rows.received.last());
        self.head = last.map_or(before, |(&seq, &received)| Head { seq, received, ..before });
        if self.bytes > REMEMBERED {
            self.runs.clear();
            self.bytes = 0;
        }
        for (key, seq, tally) in rows.runs.into_tallies() {
            self.bytes += tally.len();
            self.bytes -= self.runs.insert(key, (seq, tally)).map_or(0, |old| old.1.len());
        }
    }
}

/// The first row of a commit that may get no answer, and what it would have made of the entries.
struct Sent {
    seq: i64,
    received: i64,
    body: Vec<u8>,
    statuses: Vec<IngestStatus>,
}

impl Sent {
    fn of(rows: &Rows, statuses: &[IngestStatus]) -> Option<Self> {
        let (body, statuses) = (rows.body.first()?.clone(), statuses.into());
        Some(Self { seq: rows.seq[0], received: rows.received[0], body, statuses })
    }
}

fn sorted(keys: impl Iterator<Item = i64>) -> Vec<i64> {
    let mut keys: Vec<_> = keys.collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

struct Log<'a> {
    db: &'a Connection,
    next_seq: i64,
    received: i64,
    /// The records that have an entry's key, by that key.
    stored: HashMap<i64, Vec<&'a Row>>,
    runs: HashMap<(String, String), RunRow>,
    /// Where in `rows` the records are, by their own key and by their run's.
    ids: BTreeSet<(i64, usize)>,
    places: BTreeSet<(i64, usize)>,
    rows: Rows,
}

impl Log<'_> {
    fn added(&self, by: &BTreeSet<(i64, usize)>, key: i64) -> impl Iterator<Item = (i64, Record)> {
        let Rows { seq, shape, body, .. } = &self.rows;
        by.range((key, 0)..=(key, usize::MAX))
            .filter_map(|&(_, at)| Some((seq[at], Record::read(shape[at] as u8, &body[at])?)))
    }
}

impl Appending for Log<'_> {
    fn namesakes(&mut self, record: &Record) -> Result<Vec<Record>> {
        let key = terms::key(record);
        let stored = self.stored.get(&key).into_iter().flatten();
        let stored = stored.filter_map(|row| Record::read(row.get::<_, i16>(1) as u8, row.get(2)));
        Ok(stored.chain(self.added(&self.ids, key).map(|(_, record)| record)).collect())
    }

    fn run(&mut self, project: &str, id: &str) -> Result<Option<RunRow>> {
        Ok(self.runs.remove(&(project.into(), id.into())))
    }

    /// The fold asks only for the events of one run.
    fn events(&self, filter: &Filter) -> Result<Vec<(Position, Event)>> {
        let mut found = Found::new(filter, Page::ALL);
        search::search(self.db, &mut found)?;
        for (project, run) in filter.projects.iter().flatten().zip(&filter.run) {
            for (seq, record) in self.added(&self.places, terms::run_key(project, run)) {
                found.consider(seq, record, self.received);
            }
        }
        Ok(found.finish())
    }

    fn next_seq(&self) -> i64 {
        self.next_seq
    }

    fn push(&mut self, Entry { record, shape, body, .. }: &Entry, opens_run: bool) -> Result<()> {
        let (labels, at) = (record.labels(), self.rows.seq.len());
        let body = body.clone().into();
        self.rows.push((self.next_seq, self.received, opens_run), Some(record), *shape, body);
        self.ids.insert((self.rows.key[at], at));
        self.places.insert((terms::run_key(labels.project, labels.run), at));
        self.next_seq += 1;
        Ok(())
    }

    fn add_content(&mut self, nodes: &[Node]) -> Result<()> {
        self.rows.content.extend_from_slice(nodes);
        Ok(())
    }

    fn add_job(&mut self, run: &Run) -> Result<()> {
        self.rows.ask(Line::Quick, run.project.clone(), run.id.clone());
        Ok(())
    }
}
