//! Keeps the table of run summaries.

use pillion_wire::Text;
use sha2::{Digest, Sha256};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::rows::Rows;
use super::{Connection, Session, WRITE};
use crate::error::Result;
use crate::event::nanos;
use crate::list::{Page, among};
use crate::record::encode;
use crate::runs::{Listed, Run, RunFilter};
use crate::store::append::RunRow;
use crate::store::terms::{self, Key};

pub(super) const BY_KEY: &str = "SELECT seq, tally FROM runs WHERE key = ANY($1)";

/// One index serves every filter. It keeps the runs of each *lane* (a project, a status and a
/// target) in order, and a page is the newest of what the matching lanes offer.
const LANES: &str = "
    WITH RECURSIVE every AS (
        (SELECT project, status, target FROM runs ORDER BY project, status, target LIMIT 1)
        UNION ALL
        SELECT next.* FROM every, LATERAL (
            SELECT project, status, target FROM runs
            WHERE (project, status, target, started)
                > (every.project, every.status, every.target, 9223372036854775807)
            ORDER BY project, status, target LIMIT 1) next),
    lanes AS (SELECT * FROM every WHERE ($1::bigint[] IS NULL OR project = ANY($1))
        AND ($2::bigint IS NULL OR status = $2) AND ($3::bigint IS NULL OR target = $3))";

const IN_LANE: &str = "SELECT started, seq FROM runs
    WHERE project = lanes.project AND status = lanes.status AND target = lanes.target
        AND (started, seq) < ($4, $5)";

/// How many runs of a lane one step of a search looks through.
const REACH: i64 = 32_768;

impl Session {
    pub fn runs(&mut self, filter: &RunFilter, page: Page) -> Result<Listed> {
        let projects = filter.projects.as_ref().map(|all| Vec::from_iter(all.iter().map(hash)));
        let status = filter.status.map(|status| hash(status.as_str()));
        let target = filter.target.as_ref().map(hash);
        let [before, before_seq, _] = page.after.unwrap_or([i64::MAX; 3]);
        let lanes: [&(dyn ToSql + Sync); 5] = [&projects, &status, &target, &before, &before_seq];
        let newest = "ORDER BY started DESC, seq DESC";
        let mut horizon = None;
        if !filter.words.is_empty() {
            let sql = format!(
                "{LANES} SELECT last.* FROM lanes,
                     LATERAL ({IN_LANE} {newest} OFFSET {REACH} LIMIT 1) last {newest} LIMIT 1"
            );
            let found = self.repeatable(|db| db.query(&sql, &lanes))?;
            horizon = found.first().map(|row| [row.get(0), row.get(1), 0]);
        }
        let sql = format!(
            "{LANES} SELECT seq, (SELECT tally FROM runs WHERE seq = page.seq), started FROM (
                 SELECT some_runs.* FROM lanes, LATERAL (
                     {IN_LANE} AND (started, seq) >= ($6, $7) AND words LIKE ALL($8::bytea[])
                     {newest} LIMIT $9) some_runs
                 {newest} LIMIT $9) page
             {newest}"
        );
        let [oldest, oldest_seq, _] = horizon.unwrap_or([i64::MIN; 3]);
        let plain = |word: &str| word.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
        let words = filter.words.iter().map(|word| format!("%{}%", plain(word)).into_bytes());
        let (words, limit) = (Vec::from_iter(words), i64::try_from(page.fetch).ok());
        let params = [&lanes[..], &[&oldest, &oldest_seq, &words, &limit]].concat();
        let rows = self.repeatable(|db| db.query(&sql, &params))?;
        let runs = rows
            .iter()
            .filter_map(|row| Some(([row.get(2), row.get(0), 0], decode(row)?.tally.run)));
        let runs = runs.filter(|(_, run)| among(&filter.projects, &run.project)).collect();
        Ok(Listed { runs, horizon })
    }

    pub fn runs_named(&mut self, id: &str) -> Result<Vec<Run>> {
        let sql = "SELECT seq, tally FROM runs WHERE key BETWEEN $1 AND $2";
        let keys = Key::Run.any(id);
        let rows = self.repeatable(|db| db.query(sql, &[keys.start(), keys.end()]))?;
        let runs = rows.iter().filter_map(decode).map(|row| row.tally.run);
        Ok(runs.filter(|run| run.id == id).collect())
    }

    pub fn vouch(&mut self, runs: &[(Text, Text)], now: i64) -> Result<()> {
        self.transaction(WRITE, |db| {
            let mut rows =
                find(db, &runs.iter().map(|(project, id)| (&**project, &**id)).collect())?;
            rows.iter_mut().for_each(|row| row.tally.vouch(now));
            Rows::of_runs(&rows).write(db, false)
        })
    }

    pub fn expire_runs(&mut self, now: i64) -> Result<()> {
        let any = "SELECT FROM runs WHERE due <= $1 LIMIT 1";
        while !self.repeatable(|db| db.query(any, &[&now]))?.is_empty() {
            let settled = self.transaction(WRITE, |db| {
                let due =
                    db.query("SELECT seq, tally FROM runs WHERE due <= $1 LIMIT 4096", &[&now])?;
                let mut rows: Vec<_> = due.iter().filter_map(decode).collect();
                rows.iter_mut().for_each(|row| row.tally.settle(now));
                Rows::of_runs(&rows).write(db, false).map(|()| rows.len())
            })?;
            if settled < 4096 {
                break;
            }
        }
        Ok(())
    }
}

/// The runs with these projects and ids.
pub(super) fn find(
    db: &Connection,
    names: &foldhash::HashSet<(&str, &str)>,
) -> Result<Vec<RunRow>> {
    let keys = Vec::from_iter(names.iter().map(|(project, id)| terms::run_key(project, id)));
    let wanted = |row: &RunRow| names.contains(&(&*row.tally.run.project, &*row.tally.run.id));
    Ok(db.query(BY_KEY, &[&keys])?.iter().filter_map(decode).filter(wanted).collect())
}

/// Reads a row that begins with `seq, tally`.
pub(super) fn decode(row: &Row) -> Option<RunRow> {
    RunRow::read(row.get(0), row.get(1))
}

pub(super) fn name(row: &RunRow) -> (String, String) {
    (row.tally.run.project.clone(), row.tally.run.id.clone())
}

fn hash(text: impl AsRef<[u8]>) -> i64 {
    i64::from_be_bytes(*Sha256::digest(text).first_chunk().expect("SHA-256 has 32 bytes"))
}

/// Rows of `runs`, by column.
#[derive(Default)]
pub(super) struct Columns {
    numbers: [Vec<Option<i64>>; 7],
    words: Vec<Vec<u8>>,
    tallies: Vec<Vec<u8>>,
}

impl Columns {
    pub fn of(rows: &[RunRow]) -> Self {
        let mut columns = Self::default();
        for RunRow { seq, tally } in rows {
            let Run { id, project, status, target, started_at, .. } = &tally.run;
            let numbers = [
                *seq,
                terms::run_key(project, id),
                hash(project),
                hash(status.as_str()),
                hash(target.as_deref().unwrap_or_default()),
                nanos(*started_at),
            ];
            let numbers = numbers.into_iter().map(Some).chain([tally.due()]);
            columns.numbers.iter_mut().zip(numbers).for_each(|(all, one)| all.push(one));
            columns.words.push(tally.run.words().into());
            columns.tallies.push(encode(tally).into());
        }
        columns
    }

    pub fn params(&self) -> Vec<&(dyn ToSql + Sync)> {
        self.numbers
            .iter()
            .map(|column| column as _)
            .chain([&self.words as _, &self.tallies as _])
            .collect()
    }

    /// Each run's key, place and tally.
    pub fn into_tallies(self) -> impl Iterator<Item = (i64, i64, Vec<u8>)> {
        let [places, keys, ..] = self.numbers.map(|column| column.into_iter().flatten());
        keys.zip(places).zip(self.tallies).map(|((key, seq), tally)| (key, seq, tally))
    }
}
