//! Appends to the log in two round trips: one locks and reads, and one writes and commits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use tokio_postgres::Row;

use super::connection::Params;
use super::{Connection, LOCK_LOG, Session, jobs, runs, search};
use crate::content::Node;
use crate::error::Result;
use crate::list::{Filter, Page, Position};
use crate::record::{Entry, Record};
use crate::store::append::{Appending, RunRow, fold};
use crate::store::found::Found;
use crate::store::terms::{self, Posting};
use crate::store::thread::Writer;
use crate::{Event, IngestStatus, Line, Run};

/// The last place that has been given out, the last time of receipt, the number of sweeps, and now.
pub(super) const HEAD: &str = concat!(
    "SELECT greatest(seq, reached), coalesce(received, 0), sweeps, ",
    now!(),
    " FROM marks LEFT JOIN (SELECT seq, received FROM log ORDER BY seq DESC LIMIT 1) last ON true"
);

/// One message to the server must stay well below 1 GiB.
const MESSAGE: usize = 64 << 20;

impl Writer for Session {
    fn append(&mut self, entries: &[Entry], sweeps: &AtomicI64) -> Result<Vec<IngestStatus>> {
        let records = || entries.iter().map(|entry| &entry.record);
        let events = records().filter(|record| matches!(record, Record::Event(_)));
        let keys = sorted(events.map(terms::key));
        let moving = records().filter(|record| record.moves_a_run()).map(Record::labels);
        let run_keys = sorted(moving.map(|labels| terms::run_key(labels.project, labels.run)));
        let mut unsure = None;
        self.repeatable(|db| {
            let read = db.pipeline(&[
                ("BEGIN", &[]),
                (LOCK_LOG, &[]),
                (HEAD, &[]),
                ("SELECT key, shape, body FROM log WHERE key = ANY($1)", &[&keys]),
                (runs::BY_KEY, &[&run_keys]),
            ])?;
            // Now that we have the lock, that transaction has ended one way or the other.
            if let Some(Sent { seq, received, body, statuses }) = &unsure {
                let sql = "SELECT FROM log WHERE seq = $1 AND received = $2 AND body = $3";
                if !db.query(sql, &[seq, received, body])?.is_empty() {
                    return db.script("ROLLBACK").map(|()| statuses.clone());
                }
            }
            let head = &read[2][0];
            let now: i64 = head.get(3);
            sweeps.store(head.get(2), Relaxed);
            let known = read[4].iter().filter_map(runs::decode);
            let mut log = Log {
                db,
                next_seq: head.get::<_, i64>(0) + 1,
                received: now.max(head.get(1)),
                stored: read[3].iter().fold(HashMap::default(), |mut by_key, row| {
                    by_key.entry(row.get(0)).or_default().push(row);
                    by_key
                }),
                runs: known.map(|row| (runs::name(&row), row)).collect(),
                ids: BTreeSet::new(),
                places: BTreeSet::new(),
                rows: Rows::default(),
            };
            let (statuses, moved) = fold(&mut log, entries, now, head.get(2))?;
            let rows = log.rows;
            unsure = rows.body.first().map(|body| {
                let (seq, received) = (rows.seq[0], rows.received[0]);
                Sent { seq, received, body: body.clone(), statuses: statuses.clone() }
            });
            rows.write(db, &moved, true).map(|()| statuses)
        })
    }
}

/// The first row of a commit that may get no answer, and what it would have made of the entries.
struct Sent {
    seq: i64,
    received: i64,
    body: Vec<u8>,
    statuses: Vec<IngestStatus>,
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

/// New rows, with those of the log by column.
#[derive(Default)]
pub(super) struct Rows {
    seq: Vec<i64>,
    received: Vec<i64>,
    key: Vec<i64>,
    opens_run: Vec<bool>,
    shape: Vec<i16>,
    body: Vec<Vec<u8>>,
    postings: BTreeMap<[i64; 3], Posting>,
    feed: Vec<i64>,
    pub content: Vec<Node>,
    /// By line, project and run, each with its turn.
    jobs: HashMap<(i16, String, String), usize>,
}

impl Rows {
    /// Adds a row of the log. `record` is what `body` holds, unless that is damaged.
    pub fn push(
        &mut self,
        (seq, received, opens_run): (i64, i64, bool),
        record: Option<&Record>,
        shape: u8,
        body: Vec<u8>,
    ) {
        self.seq.push(seq);
        self.received.push(received);
        self.key.push(record.map_or(-1, terms::key));
        self.opens_run.push(opens_run);
        self.shape.push(shape.into());
        self.body.push(body);
        let Some(record) = record else { return };
        self.feed.extend(record.is_about_knowledge().then_some(seq));
        terms::postings(seq, record, false, |place, posting| {
            self.postings.entry(place).or_insert(posting).include(posting);
        });
    }

    pub fn ask(&mut self, line: Line, project: String, run: String) {
        let next = self.jobs.len();
        self.jobs.entry((line as i16, project, run)).or_insert(next);
    }

    pub fn write(&self, db: &Connection, moved: &[RunRow], commit: bool) -> Result<()> {
        // In the select list, `unnest` streams its rows; after `FROM` it would store them first.
        const LOG: &str = "INSERT INTO log SELECT unnest($1::bigint[]), unnest($2::bigint[]),
            unnest($3::bigint[]), unnest($4::boolean[]), unnest($5::smallint[]), unnest($6::bytea[])";
        const POSTINGS: &str = "INSERT INTO postings
            SELECT unnest($1::bigint[]), unnest($2::bigint[]), unnest($3::bigint[]),
                unnest($4::bigint[]), unnest($5::bigint[]), unnest($6::bigint[])";
        const CONTENT: &str = "INSERT INTO content
            SELECT * FROM unnest($1::bytea[], $2::boolean[], $3::bytea[]) ON CONFLICT DO NOTHING";
        const FEED: &str = "INSERT INTO view_feed SELECT unnest($1::bigint[])";

        let mut nodes = &self.content[..];
        while !nodes.is_empty() {
            let now;
            (now, nodes) = nodes.split_at(fitting(nodes.iter().map(|node| node.body.len())));
            let hashes = Vec::from_iter(now.iter().map(|node| &node.hash[..]));
            let lists = Vec::from_iter(now.iter().map(|node| node.list));
            let bodies = Vec::from_iter(now.iter().map(|node| &node.body));
            db.execute(CONTENT, &[&hashes, &lists, &bodies])?;
        }
        let mut postings: [Vec<i64>; 6] = Default::default();
        for (&[term, period, block], &Posting { members, earliest, latest }) in &self.postings {
            let row = [term, period, block, members, earliest, latest];
            postings.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
        }
        let postings = postings.each_ref().map(|column| column as _);
        let runs = runs::Columns::of(moved);
        let runs = runs.params();
        let mut asked = Vec::from_iter(&self.jobs);
        asked.sort_unstable_by_key(|(_, turn)| **turn);
        let lines = Vec::from_iter(asked.iter().map(|(job, _)| job.0));
        let projects = Vec::from_iter(asked.iter().map(|(job, _)| job.1.as_bytes()));
        let names = Vec::from_iter(asked.iter().map(|(job, _)| job.2.as_bytes()));

        let mut from = 0;
        loop {
            let part = from..from + fitting(self.body[from..].iter().map(Vec::len));
            from = part.end;
            let log: Params<'_> = &[
                &&self.seq[part.clone()],
                &&self.received[part.clone()],
                &&self.key[part.clone()],
                &&self.opens_run[part.clone()],
                &&self.shape[part.clone()],
                &&self.body[part.clone()],
            ];
            if from < self.seq.len() {
                db.execute(LOG, log)?;
                continue;
            }
            let steps: [(bool, &str, Params<'_>); 6] = [
                (!part.is_empty(), LOG, log),
                (!part.is_empty(), POSTINGS, &postings),
                (!self.feed.is_empty(), FEED, &[&self.feed]),
                (!moved.is_empty(), runs::SAVE, &runs),
                (!asked.is_empty(), jobs::ADD, &[&lines, &projects, &names]),
                (commit, "COMMIT", &[]),
            ];
            let needed = steps.iter().filter(|step| step.0).map(|step| (step.1, step.2));
            return db.pipeline(&needed.collect::<Vec<_>>()).map(drop);
        }
    }
}

/// How many items of these sizes go into the next message.
fn fitting(sizes: impl Iterator<Item = usize>) -> usize {
    let mut total = 0;
    let fits = |size: &usize| {
        let before = total;
        total += size;
        before < MESSAGE
    };
    sizes.take_while(fits).count()
}
