//! Keeps the table of run summaries.

use pillion_wire::Text;
use rusqlite::{CachedStatement, Connection, OptionalExtension, params};

use super::index::{self, Index};
use super::{Database, READ, WRITE};
use crate::error::Result;
use crate::event::nanos;
use crate::list::{Page, Position, among};
use crate::record::encode;
use crate::runs::{Run, RunFilter};
use crate::store::append::RunRow;
use crate::store::terms::Key;

impl Database {
    /// One index serves every filter. It keeps the runs of each *lane* (a project, a status and a
    /// target) in order, and a page is the newest of what the matching lanes offer.
    pub fn runs(&mut self, filter: &RunFilter, page: Page) -> Result<Vec<(Position, Run)>> {
        self.transaction(READ, |db, _| {
            let mut next_lane = db.prepare_cached(
                "SELECT project, status, target FROM runs
                 WHERE (project, status, target, started) >= (?, ?, ?, 9223372036854775807)
                 ORDER BY project, status, target, started LIMIT 1",
            )?;
            let mut in_lane = db.prepare_cached(
                "SELECT started, seq FROM runs WHERE project = ? AND status = ? AND target = ?
                 AND started BETWEEN ?4 AND ?5 AND (started < ?5 OR seq < ?6)
                 ORDER BY started DESC, seq DESC LIMIT ?7",
            )?;
            let [before, before_seq, _] = page.after.unwrap_or([i64::MAX; 3]);
            let mut newest: Vec<(i64, i64)> = Vec::new();
            let mut lane: (String, String, String) = Default::default();
            while let Some(next) = next_lane.query_row(lane, |row| row.try_into()).optional()? {
                lane = next;
                let (project, status, target) = &lane;
                if among(&filter.projects, project)
                    && filter.status.is_none_or(|wanted| wanted.as_str() == status)
                    && filter.target.as_ref().is_none_or(|wanted| wanted == target)
                {
                    let floor = newest.get(page.fetch - 1).map_or(i64::MIN, |oldest| oldest.0);
                    let limit = page.fetch as i64;
                    let bounds = params![project, status, target, floor, before, before_seq, limit];
                    for row in in_lane.query_map(bounds, |row| row.try_into())? {
                        newest.push(row?);
                    }
                    newest.sort_by(|a, b| b.cmp(a));
                    newest.truncate(page.fetch);
                }
            }
            let mut runs = Vec::new();
            for (started, seq) in newest {
                runs.extend(load(db, seq)?.map(|row| ([started, seq, 0], row.tally.run)));
            }
            Ok(runs)
        })
    }

    pub fn runs_named(&mut self, id: &str) -> Result<Vec<Run>> {
        self.transaction(READ, |db, index| {
            let mut runs = Vec::new();
            for seq in index.find(&mut index::keys(db)?, Key::Run.any(id))? {
                runs.extend(load(db, seq)?.map(|row| row.tally.run).filter(|run| run.id == id));
            }
            Ok(runs)
        })
    }

    pub fn vouch(&mut self, runs: &[(Text, Text)], now: i64) -> Result<()> {
        self.transaction(WRITE, |db, index| {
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
        self.transaction(WRITE, |db, _| {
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
