//! Work that waits to be done on a finished run, shared by every process on the store.
//!
//! A run's first job is stored in the transaction that ends the run, so no crash can lose it.

use std::time::Duration;

use pillion_wire::Text;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::Result;
use crate::record::Record;
use crate::store::ask;
use crate::{Event, Journal, Provenance, Run, RunStatus, StepKind};

/// A line of jobs. In each, a project has at most one job in hand at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    /// Work of milliseconds. Each finished run of an agent joins it by itself, and again whenever
    /// more is heard of it.
    Quick = 0,
    /// Work that waits for a model.
    Slow = 1,
}

impl Line {
    pub(crate) fn numbered(number: i16) -> Self {
        if number == Self::Quick as i16 { Self::Quick } else { Self::Slow }
    }
}

/// A job that a worker holds, until it finishes it or its lease ends.
#[derive(Clone, Debug)]
pub struct Job {
    /// The run's project.
    pub project: String,
    /// The run.
    pub run: String,
    pub(crate) id: i64,
    pub(crate) worker: String,
    /// How often it had been asked for when it was taken.
    pub(crate) asked: i64,
}

impl Job {
    /// How long a job stays with a worker that neither finishes nor renews it.
    pub const LEASE: Duration = Duration::from_secs(15);

    /// When a lease that begins `now` ends.
    pub(crate) fn until(now: i64) -> i64 {
        now + Self::LEASE.as_nanos() as i64
    }
}

/// Among a request's extensions, marks a call that has a model read a run. The call holds that run's
/// text, so it is recorded in that run's project.
#[derive(Clone, Debug)]
pub struct Extraction {
    /// The project of the run that is read.
    pub project: Text,
}

impl Extraction {
    /// How the id of such a call's own run begins. Those runs are asides.
    pub const RUN_PREFIX: &str = "run-extract-";

    /// How it begins when `run` is read. The call holds that run's text, and is erased with it.
    pub fn prefix_for(run: &str) -> String {
        format!("{}{:016x}-", Self::RUN_PREFIX, xxh3_64(run.as_bytes()))
    }
}

impl Journal {
    /// Asks for a job. If it is already in hand, it will be done once more.
    #[doc(hidden)]
    pub async fn add_job(&self, line: Line, project: &str, run: &str) -> Result<()> {
        let (project, run) = (project.to_owned(), run.to_owned());
        ask!(self.store, |db| db.add_job(line, &project, &run))
    }

    /// Gives `worker` the oldest job that is free, or the newest. An empty line costs one read.
    #[doc(hidden)]
    pub async fn take_job(&self, line: Line, worker: &str, newest: bool) -> Result<Option<Job>> {
        let worker = worker.to_owned();
        ask!(self.store, |db| db.now().and_then(|now| db.take_job(line, &worker, newest, now)))
    }

    /// Starts the lease again, and says whether the job is still this worker's.
    #[doc(hidden)]
    pub async fn renew_job(&self, job: &Job) -> Result<bool> {
        let job = job.clone();
        ask!(self.store, urgent, |db| db.now().and_then(|now| db.renew_job(&job, now)))
    }

    /// Removes the job, unless it was asked for again meanwhile.
    #[doc(hidden)]
    pub async fn finish_job(&self, job: Job) -> Result<()> {
        ask!(self.store, |db| db.finish_job(&job))
    }

    /// Hands back every job that `worker` holds.
    #[doc(hidden)]
    pub async fn release_jobs(&self, worker: &str) -> Result<()> {
        let worker = worker.to_owned();
        ask!(self.store, |db| db.release_jobs(&worker))
    }

    /// Whether the line has a job, free or in hand.
    #[doc(hidden)]
    pub async fn has_jobs(&self, line: Line) -> Result<bool> {
        ask!(self.store, |db| db.has_jobs(line))
    }
}

impl Run {
    /// Whether an evaluation made it. Its answers must not leak into the lessons under test.
    pub fn is_trial(&self) -> bool {
        self.id.starts_with("run-eval-")
    }
}

/// Whether `run`, which has just taken in `record`, needs a job. A lone call to a tool, a model or
/// an agent that made no call is no run of an agent, and there may be thousands a second.
pub(crate) fn is_due(record: &Record, run: &Run) -> bool {
    if matches!(run.status, RunStatus::Running | RunStatus::Idle) || run.project.is_empty() {
        return false;
    }
    if run.is_trial() {
        let asks = |event: &Event| event.fields().get("learn").is_some_and(|it| it.get() == "true");
        return matches!(record, Record::Event(event) if asks(event));
    }
    let used_tools = run.tool_calls > 0 && !run.gaps;
    match record {
        Record::Call(call) if call.root && call.kind == StepKind::Tool => false,
        Record::Call(call) if call.root && call.kind == StepKind::Agent => {
            used_tools || run.model_calls > 0
        }
        Record::Call(_) => used_tools,
        Record::Event(event) => used_tools || event.provenance == Provenance::Reported,
    }
}
