//! Reaches a run wherever it is open.

use pillion_wire::RunId;

use crate::Bus;

impl Bus {
    /// Cancels `run` on the nodes that hold it, as [`Gate::cancel`](crate::Gate::cancel) does, and
    /// then on all. Gives the number of calls that were ended, or `None` if no node holds the run.
    pub async fn cancel_run(&self, run: &RunId, reason: &str) -> Option<usize> {
        // A name that is not in use stays free for a run to come.
        let here = self.gate().has(run).then(|| self.gate().cancel(run, reason)).flatten();
        let elsewhere = match &self.shared.nats {
            Some(nats) if here.is_none() => self.fleet(nats).cancel(run, reason, true).await,
            _ => None,
        };
        Some(here.or(elsewhere)? + self.forbid_run(run, reason).await)
    }

    /// Cancels `run` on every node of this project, open or not, so that its later calls are
    /// refused wherever they come in. Gives the number of calls that were ended.
    #[doc(hidden)]
    pub async fn forbid_run(&self, run: &RunId, reason: &str) -> usize {
        let here = self.gate().cancel(run, reason).unwrap_or(0);
        let Some(nats) = &self.shared.nats else { return here };
        here + self.fleet(nats).cancel(run, reason, false).await.unwrap_or(0)
    }
}
