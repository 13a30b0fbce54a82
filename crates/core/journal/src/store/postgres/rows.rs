//! New rows, as the schema's function `append` takes them.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use sha2::{Digest, Sha256};
use tokio_postgres::types::ToSql;

use super::{Connection, runs};
use crate::content::Node;
use crate::error::Result;
use crate::record::Record;
use crate::store::RunRow;
use crate::store::terms::{self, Posting};
use crate::{Line, RECORDER_SOURCE};

const APPEND: &str = "SELECT append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14,
    $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32, $33, $34)";

/// One message to the server must stay well below 1 GiB.
const MESSAGE: usize = 64 << 20;

/// Those of the log are kept by column.
#[derive(Default)]
pub(super) struct Rows {
    pub seq: Vec<i64>,
    pub received: Vec<i64>,
    pub key: Vec<i64>,
    digest: Vec<i64>,
    opens_run: Vec<bool>,
    pub shape: Vec<i16>,
    pub body: Vec<Vec<u8>>,
    postings: BTreeMap<[i64; 3], Posting>,
    feed: Vec<i64>,
    pub content: Vec<Node>,
    pub runs: runs::Columns,
    /// By line, project and run, each with its turn.
    jobs: HashMap<(i16, String, String), usize>,
}

/// What a writer that holds no lock takes the store to hold.
pub(super) struct Expected<'a> {
    pub seq: i64,
    pub sweeps: i64,
    /// No record has one of these.
    pub new_keys: &'a [i64],
    pub run_keys: &'a [i64],
    /// All the tallies under `run_keys`, oldest run first.
    pub tallies: &'a [&'a [u8]],
}

/// Whether the log's unique index refuses a repeat of `record`. The recorder's ids may recur.
pub(super) fn is_unique(record: &Record) -> bool {
    record.labels().source != RECORDER_SOURCE
}

/// With the key, 111 bits tell events apart, and nobody can choose ids that share these.
fn digest(record: &Record) -> i64 {
    let labels = record.labels();
    let hash = Sha256::new_with_prefix((labels.source.len() as u64).to_be_bytes());
    let hash = hash.chain_update(labels.source).chain_update(labels.id).finalize();
    i64::from_be_bytes(*hash.first_chunk().expect("SHA-256 has 32 bytes"))
}

impl Rows {
    pub fn of_runs(runs: &[RunRow]) -> Self {
        Self { runs: runs::Columns::of(runs), ..Self::default() }
    }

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
        self.digest.push(record.filter(|record| is_unique(record)).map_or(seq, digest));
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

    /// Writes them. Unless they are one job, that must be in a transaction that has the log's lock.
    pub fn write(&self, db: &Connection, commit: bool) -> Result<()> {
        let (mut log, mut content) = (0, 0);
        loop {
            let (records, nodes) = self.message(log, content);
            (log, content) = (records.end, nodes.end);
            let last = (log, content) == (self.body.len(), self.content.len());
            self.send(db, None, (records, nodes), last, last && commit)?;
            if last {
                return Ok(());
            }
        }
    }

    /// Commits them in one statement and gives the server's time, if the store is as `expected` and
    /// they fit in one message.
    pub fn write_if(&self, db: &Connection, expected: &Expected<'_>) -> Result<Option<i64>> {
        let all = (0..self.body.len(), 0..self.content.len());
        if self.message(0, 0) != all {
            return Ok(None);
        }
        self.send(db, Some(expected), all, true, false)
    }

    /// The records and the content, from these on, that go into one message.
    fn message(&self, log: usize, content: usize) -> (Range<usize>, Range<usize>) {
        let records = fitting(self.body[log..].iter().map(Vec::len));
        let nodes = fitting(self.content[content..].iter().map(|node| node.body.len()));
        (log..log + records, content..content + nodes)
    }

    /// The other tables' rows go with the `last` message.
    fn send(
        &self,
        db: &Connection,
        expected: Option<&Expected<'_>>,
        (part, nodes): (Range<usize>, Range<usize>),
        last: bool,
        commit: bool,
    ) -> Result<Option<i64>> {
        let none = Self::default();
        let rest = if last { self } else { &none };
        let head = [expected.map(|it| it.seq), expected.map(|it| it.sweeps)];
        let keys = [expected.map(|it| it.new_keys), expected.map(|it| it.run_keys)];
        let tallies = expected.map(|it| it.tallies);
        let numbers =
            [&self.seq, &self.received, &self.key, &self.digest].map(|all| &all[part.clone()]);
        let (opens_run, shape) = (&self.opens_run[part.clone()], &self.shape[part.clone()]);
        let body = &self.body[part];
        let mut postings: [Vec<i64>; 6] = Default::default();
        for (&[term, period, block], &Posting { members, earliest, latest }) in &rest.postings {
            let row = [term, period, block, members, earliest, latest];
            postings.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
        }
        let nodes = &self.content[nodes];
        let hashes = Vec::from_iter(nodes.iter().map(|node| &node.hash[..]));
        let lists = Vec::from_iter(nodes.iter().map(|node| node.list));
        let bodies = Vec::from_iter(nodes.iter().map(|node| &node.body));
        let mut asked = Vec::from_iter(&rest.jobs);
        asked.sort_unstable_by_key(|(_, turn)| **turn);
        let lines = Vec::from_iter(asked.iter().map(|(job, _)| job.0));
        let projects = Vec::from_iter(asked.iter().map(|(job, _)| job.1.as_bytes()));
        let names = Vec::from_iter(asked.iter().map(|(job, _)| job.2.as_bytes()));

        type Param<'a> = &'a (dyn ToSql + Sync);
        let mut params: Vec<Param<'_>> = vec![&head[0], &head[1], &keys[0], &keys[1], &tallies];
        params.extend(numbers.iter().map(|column| column as Param<'_>));
        params.extend([&opens_run as Param<'_>, &shape, &body]);
        params.extend(postings.iter().map(|column| column as Param<'_>));
        params.extend(rest.runs.params());
        params.extend([&hashes as Param<'_>, &lists, &bodies, &lines, &projects, &names]);
        params.push(&rest.feed);
        let steps = [(APPEND, &params[..]), ("COMMIT", &[])];
        Ok(db.pipeline(&steps[..1 + usize::from(commit)])?[0][0].get(0))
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
