//! Takes jobs from the journal and does them.

use std::time::Duration;

use pillion_journal::{Job, Line};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::Extractor;
use crate::{Result, keep_on};

/// How often an idle worker looks for a job.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// The share of that time which checks of new lessons may take, so that a large import does not
/// slow the node.
const CHECK_FOR: Duration = Duration::from_millis(50);

/// An extractor at work in the background. Dropping it stops that, and leaves a job that was in
/// hand to wait for the end of its lease.
#[must_use]
pub struct Working {
    extractor: Extractor,
    tasks: JoinSet<()>,
}

impl Working {
    /// Stops, and hands the unfinished jobs back.
    pub async fn stop(mut self) -> Result<()> {
        self.tasks.shutdown().await;
        Ok(self.extractor.experience.journal().release_jobs(&self.extractor.worker).await?)
    }
}

impl Extractor {
    /// Extracts runs as they finish, and checks each new lesson for conflicts.
    pub fn start(&self) -> Working {
        let mut tasks = JoinSet::new();
        for line in [Line::Quick, Line::Slow] {
            tasks.spawn(keep_on("extract", self.clone(), move |this| async move {
                while this.work(line, false).await? {}
                let _ = timeout(LOOK_EVERY, this.wake[line as usize].notified()).await;
                Ok(())
            }));
        }
        tasks.spawn(keep_on("check new lessons", self.clone(), |this| async move {
            sleep(LOOK_EVERY).await;
            this.experience.check_lessons(CHECK_FOR).await
        }));
        Working { extractor: self.clone(), tasks }
    }

    /// Applies the rules to the runs that have finished, newest first, for a process that is about
    /// to ask for hints or to exit. It waits for other processes' jobs too, but starts nothing after
    /// `patience`. A model's part is left to a process that has called [`Self::start`].
    pub async fn drain(&self, patience: Duration) -> Result<()> {
        let (journal, deadline) = (self.experience.journal(), Instant::now() + patience);
        journal.flush().await?;
        while journal.has_jobs(Line::Quick).await? && Instant::now() < deadline {
            if !self.work(Line::Quick, true).await? {
                sleep(Duration::from_millis(20)).await;
            }
        }
        Ok(())
    }

    /// Does one job, and says whether there was one.
    async fn work(&self, line: Line, newest: bool) -> Result<bool> {
        let journal = self.experience.journal();
        let Some(job) = journal.take_job(line, &self.worker, newest).await? else {
            return Ok(false);
        };
        // In a task of its own, a run that breaks extraction cannot hold up the runs behind it.
        let (mut task, this, Job { project, run, .. }) =
            (JoinSet::new(), self.clone(), job.clone());
        task.spawn(async move { this.extract(line, &project, &run).await });
        loop {
            match timeout(Job::LEASE / 3, task.join_next()).await {
                Ok(Some(Ok(done))) => break done?,
                Ok(_) => break self.give_up(&job.project, &job.run, "an internal error").await?,
                Err(_) if journal.renew_job(&job).await? => {}
                Err(_) => return Ok(true),
            }
        }
        journal.finish_job(job).await?;
        Ok(true)
    }
}
