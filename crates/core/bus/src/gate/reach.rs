//! Reaches a run wherever it is open.

use pillion_wire::RunId;

use crate::Bus;

impl Bus {
    /// Cancels `run` on the node that holds it, as [`Gate::cancel`](crate::Gate::cancel) does. Gives
    /// the number of calls that were ended, or `None` if no node holds the run.
    pub async fn cancel_run(&self, run: &RunId, reason: &str) -> Option<usize> {
        // A name that is not in use stays free for a run to come.
        self.gate().has(run).then(|| self.gate().cancel(run, reason))?
    }
}
