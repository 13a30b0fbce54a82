//! The table of jobs and their leases.

use super::rows::Rows;
use super::{Connection, Session, WRITE, text};
use crate::error::Result;
use crate::{Job, Line};

impl Session {
    pub fn add_job(&mut self, line: Line, project: &str, run: &str) -> Result<()> {
        let mut rows = Rows::default();
        rows.ask(line, project.into(), run.into());
        self.repeatable(|db| rows.write(db, false))
    }

    pub fn take_job(
        &mut self,
        line: Line,
        worker: &str,
        newest: bool,
        now: i64,
    ) -> Result<Option<Job>> {
        let sql = format!(
            "SELECT id, project, run, asked FROM jobs
             WHERE line = $1 AND project NOT IN
                 (SELECT project FROM jobs WHERE until > $2 AND line + 0 = $1)
             ORDER BY id {} LIMIT 1",
            if newest { "DESC" } else { "ASC" }
        );
        let free = |db: &Connection| -> Result<Option<Job>> {
            Ok(db.query(&sql, &[&(line as i16), &now])?.first().map(|row| Job {
                id: row.get(0),
                project: text(row, 1),
                run: text(row, 2),
                asked: row.get(3),
                worker: worker.into(),
            }))
        };
        if self.repeatable(free)?.is_none() {
            return Ok(None);
        }
        self.transaction(WRITE, |db| {
            let Some(job) = free(db)? else { return Ok(None) };
            // A worker that was only slow may have renewed or finished it just now.
            let hold = "UPDATE jobs SET worker = $1, until = $2
                        WHERE id = $3 AND coalesce(until, 0) <= $4";
            let held = db.execute(hold, &[&worker.as_bytes(), &Job::until(now), &job.id, &now])?;
            Ok((held > 0).then_some(job))
        })
    }

    pub fn renew_job(&mut self, job: &Job, now: i64) -> Result<bool> {
        let sql = "UPDATE jobs SET until = $1 WHERE id = $2 AND worker = $3";
        let (until, worker) = (Job::until(now), job.worker.as_bytes());
        self.repeatable(|db| Ok(db.execute(sql, &[&until, &job.id, &worker])? > 0))
    }

    pub fn finish_job(&mut self, job: &Job) -> Result<()> {
        let done = "DELETE FROM jobs WHERE id = $1 AND worker = $2 AND asked = $3";
        let again = "UPDATE jobs SET worker = NULL, until = NULL WHERE id = $1 AND worker = $2";
        let (id, worker) = (&job.id, &job.worker.as_bytes());
        self.repeatable(|db| {
            db.pipeline(&[(done, &[id, worker, &job.asked]), (again, &[id, worker])]).map(drop)
        })
    }

    pub fn release_jobs(&mut self, worker: &str) -> Result<()> {
        let sql = "UPDATE jobs SET worker = NULL, until = NULL WHERE until > 0 AND worker = $1";
        self.transaction(WRITE, |db| db.execute(sql, &[&worker.as_bytes()]).map(drop))
    }

    pub fn has_jobs(&mut self, line: Line) -> Result<bool> {
        let sql = "SELECT FROM jobs WHERE line = $1 LIMIT 1";
        self.repeatable(|db| Ok(!db.query(sql, &[&(line as i16)])?.is_empty()))
    }
}
