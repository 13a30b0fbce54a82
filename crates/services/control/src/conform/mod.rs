//! A black-box conformance suite for any binary that claims the Agent Control Contract.
//!
//! A check is a list of parts. Each part starts the binary afresh, with a scripted model, a
//! scripted MCP server and certificates of its own, so parts run side by side and in any order.
//! Nothing here is shared with the managed agent: a mistake there is not repeated here.

/// Ends a part as failed unless the condition holds.
macro_rules! require {
    ($condition:expr, $($why:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::conform::Halt::Fail(format!($($why)+)));
        }
    };
}

mod checks;
mod exposition;
mod operator;
mod peers;
mod registry;
mod running;
mod shapes;
mod stage;
mod subject;
mod verdict;

use std::ffi::OsString;
use std::num::NonZero;
use std::time::Duration;

pub use checks::Check;
use futures_util::future::join_all;
use futures_util::stream::{FuturesOrdered, StreamExt};
use stage::Stage;
use subject::Subject;
use tokio::sync::Semaphore;
pub use verdict::{CheckResult, PartResult, Verdict};
use verdict::{Finding, Halt};

/// What to test, and how.
#[derive(Debug, Clone)]
pub struct Suite {
    /// The agent's binary.
    pub program: OsString,
    /// Arguments that come before the contract's own.
    pub args: Vec<OsString>,
    /// The longest wait for any one thing. Only a failure waits this long.
    pub patience: Duration,
    /// How many copies of the agent run at once.
    pub jobs: NonZero<usize>,
}

/// The agent's binary could not be started at all.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program}: {reason}")]
pub struct CannotRun {
    program: String,
    reason: String,
}

impl Suite {
    /// Runs `checks`, and shows `progress` each result in their order.
    ///
    /// Dropping the future kills every process that it started, and removes its files.
    pub async fn run(
        &self,
        checks: &[Check],
        mut progress: impl FnMut(&CheckResult),
    ) -> Result<Vec<CheckResult>, CannotRun> {
        let subject = Subject::meet(self).await?;
        let slots = Semaphore::new(self.jobs.get());
        let run = |check: &Check| run_check(*check, &subject, &slots);
        let mut pending: FuturesOrdered<_> = checks.iter().map(run).collect();
        let mut results = Vec::new();
        while let Some(result) = pending.next().await {
            progress(&result);
            results.push(result);
        }
        Ok(results)
    }
}

async fn run_check(check: Check, subject: &Finding<Subject>, slots: &Semaphore) -> CheckResult {
    let subject = match subject {
        Ok(subject) => subject,
        Err(halt) => {
            let part = PartResult::new("a manifest is printed", Err(halt.clone()), None);
            return CheckResult::new(check, vec![part]);
        }
    };
    let parts = check.parts().iter().map(|part| run_part(part, subject, slots));
    CheckResult::new(check, join_all(parts).await)
}

async fn run_part(part: &checks::Part, subject: &Subject, slots: &Semaphore) -> PartResult {
    let _slot = slots.acquire().await;
    match Stage::new(subject.clone()).await {
        Ok(stage) => PartResult::new(part.name, (part.run)(&stage).await, stage.last_start()),
        Err(halt) => PartResult::new(part.name, Err(halt), None),
    }
}
