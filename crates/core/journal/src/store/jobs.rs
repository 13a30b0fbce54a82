//! What the journal asks of a database for its jobs. `now` is in nanoseconds.

use super::Store;
use crate::error::Result;
use crate::{Job, Line};

impl Store {
    pub async fn add_job(&self, line: Line, project: String, run: String) -> Result<()> {
        self.run(move |database| database.add_job(line, &project, &run)).await
    }

    pub async fn take_job(
        &self,
        line: Line,
        worker: String,
        newest: bool,
        now: i64,
    ) -> Result<Option<Job>> {
        self.run(move |database| database.take_job(line, &worker, newest, now)).await
    }

    pub async fn renew_job(&self, job: Job, now: i64) -> Result<bool> {
        self.run(move |database| database.renew_job(&job, now)).await
    }

    pub async fn finish_job(&self, job: Job) -> Result<()> {
        self.run(move |database| database.finish_job(&job)).await
    }

    pub async fn release_jobs(&self, worker: String) -> Result<()> {
        self.run(move |database| database.release_jobs(&worker)).await
    }

    pub async fn has_jobs(&self, line: Line) -> Result<bool> {
        self.run(move |database| database.has_jobs(line)).await
    }
}
