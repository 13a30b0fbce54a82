//! What the journal asks of a database for its jobs.

use super::Store;
use crate::error::Result;
use crate::{Job, Line};

impl Store {
    pub async fn add_job(&self, line: Line, project: String, run: String) -> Result<()> {
        ask!(self, |database| database.add_job(line, &project, &run))
    }

    pub async fn take_job(&self, line: Line, worker: String, newest: bool) -> Result<Option<Job>> {
        ask!(self, |database| {
            let now = database.now()?;
            database.take_job(line, &worker, newest, now)
        })
    }

    pub async fn renew_job(&self, job: Job) -> Result<bool> {
        ask!(self, urgent, |database| database.now().and_then(|now| database.renew_job(&job, now)))
    }

    pub async fn finish_job(&self, job: Job) -> Result<()> {
        ask!(self, |database| database.finish_job(&job))
    }

    pub async fn release_jobs(&self, worker: String) -> Result<()> {
        ask!(self, |database| database.release_jobs(&worker))
    }

    pub async fn has_jobs(&self, line: Line) -> Result<bool> {
        ask!(self, |database| database.has_jobs(line))
    }
}
