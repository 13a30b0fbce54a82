//! Keeps the table of run summaries.

use pillion_wire::Text;
use rusqlite::{CachedStatement, Connection, OptionalExtension, params};

use super::index::{self, Index};
use super::{Database, READ, WRITE, transaction};
use crate::error::Result;
use crate::event::nanos;
use crate::list::{Page, Position, among};
use crate::record::encode;
use crate::runs::{Listed, Run, RunFilter};
use crate::store::append::RunRow;
use crate::store::terms::Key;

/// How many runs of a lane one step of a search looks through. Appends wait meanwhile.
const REACH: usize = 4096;

/// The words of a search, and how they are written in JSON.
struct Words<'a>(&'a [String], Vec<String>);

impl<'a> Words<'a> {
    fn new(words: &'a [String]) -> Self {
        let written = words.iter().map(encode).map(|json| json[1..json.len() - 1].into());
        Self(words, written.collect())
    }

    /// Few tallies have to be parsed. What is searched comes before the run's start.
    fn are_in(&self, tally: &str) -> bool {
        let head = tally.split_once(r#""started_at":"#).map_or(tally, |(head, _)| head);
        let head = head.to_lowercase();
        let has_all = |row: RunRow| {
            let text = row.tally.run.words();
            self.0.iter().all(|word| text.contains(word))
        };
        self.0.is_empty()
            || (self.1.iter().all(|word| head.contains(word))
                && RunRow::read(0, tally.as_bytes()).is_some_and(has_all))
    }
}

impl Database {
    /// One index serves every filter. It keeps the runs of each *lane* (a project, a status and a
    /// target) in order, and a page is the newest of what the matching lanes offer.
    pub fn runs(&mut self, filter: &RunFilter, page: Page) -> Result<Listed> {
        let words = Words::new(&filter.words);
        transaction(&self.db, READ, |db| {
            let mut next_lane = db.prepare_cached(
                "SELECT project, status, target FROM runs
                 WHERE (project, status, target, started) >= (?, ?, ?, 9223372036854775807)
                 ORDER BY project, status, target, started LIMIT 1",
            )?;
            let tally = if filter.words.is_empty() { "''" } else { "tally" };
            let mut in_lane = db.prepare_cached(&format!(
                "SELECT started, seq, {tally} FROM runs WHERE project = ? AND status = ?
                 AND target = ? AND started BETWEEN ?4 AND ?5 AND (started < ?5 OR seq < ?6)
                 ORDER BY started DESC, seq DESC"
            ))?;
            let [before, before_seq, _] = page.after.unwrap_or([i64::MAX; 3]);
            let (mut newest, mut horizon) = (Vec::<Position>::new(), None);
            let mut lane: (String, String, String) = Default::default();
            while let Some(next) = next_lane.query_row(lane, |row| row.try_into()).optional()? {
                lane = next;
                let (project, status, target) = &lane;
                if among(&filter.projects, project)
                    && filter.status.is_none_or(|wanted| wanted.as_str() == status)
                    && filter.target.as_ref().is_none_or(|wanted| wanted == target)
                {
                    let floor = newest.get(page.fetch - 1).copied().max(horizon);
                    let floor = floor.map_or(i64::MIN, |oldest| oldest[0]);
                    let bounds = params![project, status, target, floor, before, before_seq];
                    let (mut rows, mut seen, full) =
                        (in_lane.query(bounds)?, 0, newest.len() + page.fetch);
                    while newest.len() < full
                        && seen < REACH
                        && let Some(row) = rows.next()?
                    {
                        let place = || -> Result<Position> { Ok([row.get(0)?, row.get(1)?, 0]) };
                        if words.are_in(row.get_ref(2)?.as_str().unwrap_or_default()) {
                            newest.push(place()?);
                        }
                        seen += 1;
                        if seen == REACH {
                            horizon = horizon.max(Some(place()?));
                        }
                    }
                    newest.sort_by(|a, b| b.cmp(a));
                    newest.truncate(page.fetch);
                }
            }
            let mut runs = Vec::new();
            for place in newest.into_iter().filter(|place| Some(*place) >= horizon) {
                runs.extend(load(db, place[1])?.map(|row| (place, row.tally.run)));
            }
            Ok(Listed { runs, horizon })
        })
    }

    pub fn runs_named(&mut self, id: &str) -> Result<Vec<Run>> {
        self.indexed(READ, |db, index| {
            let mut runs = Vec::new();
            for seq in index.find(&mut index::keys(db)?, Key::Run.any(id))? {
                runs.extend(load(db, seq)?.map(|row| row.tally.run).filter(|run| run.id == id));
            }
            Ok(runs)
        })
    }

    pub fn vouch(&mut self, runs: &[(Text, Text)], now: i64) -> Result<()> {
        self.indexed(WRITE, |db, index| {
            let mut keys = index::keys(db)?;
            for (project, id) in runs {
                if let Some(mut row) = find(db, index, &mut keys, (project, id))? {
                    row.tally.vouch(now);
                    save(db, &[row])?;
                }
            }
            Ok(())
        })
    }

    pub fn expire_runs(&mut self, now: i64) -> Result<()> {
        let due = "SELECT seq FROM runs WHERE due <= ?";
        if !self.db.prepare_cached(due)?.exists([now])? {
            return Ok(());
        }
        transaction(&self.db, WRITE, |db| {
            let mut due = db.prepare_cached(due)?;
            let due = due.query_map([now], |row| row.get(0))?;
            for seq in due.collect::<rusqlite::Result<Vec<i64>>>()? {
                if let Some(mut row) = load(db, seq)? {
                    row.tally.settle(now);
                    save(db, &[row])?;
                }
            }
            Ok(())
        })
    }
}

pub(super) fn save(db: &Connection, rows: &[RunRow]) -> Result<()> {
    let mut save = db.prepare_cached("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    for RunRow { seq, tally } in rows {
        let Run { project, status, target, started_at, .. } = &tally.run;
        let (target, started) = (target.as_deref().unwrap_or_default(), nanos(*started_at));
        let status = status.as_str();
        save.execute(params![seq, project, status, target, started, tally.due(), encode(tally)])?;
    }
    Ok(())
}

pub(super) fn find(
    db: &Connection,
    index: &Index,
    keys: &mut CachedStatement<'_>,
    (project, id): (&str, &str),
) -> Result<Option<RunRow>> {
    for seq in index.find(keys, Key::Run.exact(id, project))? {
        let row = load(db, seq)?;
        if row
            .as_ref()
            .is_some_and(|row| row.tally.run.id == id && row.tally.run.project == project)
        {
            return Ok(row);
        }
    }
    Ok(None)
}

fn load(db: &Connection, seq: i64) -> Result<Option<RunRow>> {
    let mut select = db.prepare_cached("SELECT tally FROM runs WHERE seq = ?")?;
    let text: Option<String> = select.query_row([seq], |row| row.get(0)).optional()?;
    Ok(text.and_then(|text| RunRow::read(seq, text.as_bytes())))
}
