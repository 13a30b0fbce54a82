//! The table of jobs and their leases.

use rusqlite::{Connection, OptionalExtension, params};

use super::{Database, WRITE, transaction};
use crate::error::Result;
use crate::{Job, Line};

pub(super) fn add(db: &Connection, line: Line, project: &str, run: &str) -> Result<()> {
    let sql = "INSERT INTO jobs (line, project, run, asked) VALUES (?, ?, ?, 1)
               ON CONFLICT DO UPDATE SET asked = asked + 1";
    db.prepare_cached(sql)?.execute(params![line as u8, project, run])?;
    Ok(())
}

impl Database {
    pub fn add_job(&mut self, line: Line, project: &str, run: &str) -> Result<()> {
        add(&self.db, line, project, run)
    }

    pub fn take_job(
        &mut self,
        line: Line,
        worker: &str,
        newest: bool,
        now: i64,
    ) -> Result<Option<Job>> {
        let sql = format!(
            "SELECT id, project, run, asked FROM jobs INDEXED BY jobs_by_line
             WHERE line = ?1 AND project NOT IN
                 (SELECT project FROM jobs INDEXED BY jobs_in_hand WHERE until > ?2 AND line = ?1)
             ORDER BY id {} LIMIT 1",
            if newest { "DESC" } else { "ASC" }
        );
        let free = |db: &Connection| -> Result<Option<Job>> {
            let mut select = db.prepare_cached(&sql)?;
            let row =
                select.query_row(params![line as u8, now], |row| row.try_into()).optional()?;
            let worker = worker.into();
            Ok(row.map(|(id, project, run, asked)| Job { project, run, id, worker, asked }))
        };
        if free(&self.db)?.is_none() {
            return Ok(None);
        }
        transaction(&self.db, WRITE, |db| {
            let Some(job) = free(db)? else { return Ok(None) };
            let hold = "UPDATE jobs SET worker = ?, until = ? WHERE id = ?";
            db.prepare_cached(hold)?.execute(params![worker, Job::until(now), job.id])?;
            Ok(Some(job))
        })
    }

    pub fn renew_job(&mut self, job: &Job, now: i64) -> Result<bool> {
        let sql = "UPDATE jobs SET until = ? WHERE id = ? AND worker = ?";
        Ok(self.db.prepare_cached(sql)?.execute(params![Job::until(now), job.id, job.worker])? > 0)
    }

    pub fn finish_job(&mut self, job: &Job) -> Result<()> {
        let done = "DELETE FROM jobs WHERE id = ? AND worker = ? AND asked = ?";
        if self.db.prepare_cached(done)?.execute(params![job.id, job.worker, job.asked])? == 0 {
            let again = "UPDATE jobs SET worker = NULL, until = NULL WHERE id = ? AND worker = ?";
            self.db.prepare_cached(again)?.execute(params![job.id, job.worker])?;
        }
        Ok(())
    }

    pub fn release_jobs(&mut self, worker: &str) -> Result<()> {
        let held = "SELECT 1 FROM jobs WHERE until > 0 AND worker = ?";
        if self.db.prepare_cached(held)?.exists([worker])? {
            let sql = "UPDATE jobs SET worker = NULL, until = NULL WHERE until > 0 AND worker = ?";
            self.db.prepare_cached(sql)?.execute([worker])?;
        }
        Ok(())
    }

    pub fn has_jobs(&mut self, line: Line) -> Result<bool> {
        Ok(self.db.prepare_cached("SELECT 1 FROM jobs WHERE line = ?")?.exists([line as u8])?)
    }
}
