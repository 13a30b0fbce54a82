//! Lets one request at a time, on any node, move a task that waits.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_edge::rpc::Fault;
use pillion_wire::{Text, Uuid};

use super::Tasks;
use crate::faults::internal;

/// How long a claim outlasts a request that was dropped, or a node that died.
const LEASE: Duration = Duration::from_secs(5);

/// The tasks that requests to this node have claimed.
pub type Claims = Mutex<HashSet<Text>>;

pub struct Claim<'a> {
    tasks: &'a Tasks,
    id: Text,
    holder: String,
}

impl Tasks {
    /// Gives nothing while another request has the task.
    pub(super) async fn claim(&self, id: &Text) -> Result<Option<Claim<'_>>, Fault> {
        if !self.claims.lock().insert(id.clone()) {
            return Ok(None);
        }
        let claim = Claim { tasks: self, id: id.clone(), holder: Uuid::now_v7().to_string() };
        let Some(record) = &self.record else { return Ok(Some(claim)) };
        let held = record.journal.hold_lease(&claim.lease(), &claim.holder, LEASE).await;
        Ok(held.map_err(internal)?.then_some(claim))
    }
}

impl Claim<'_> {
    /// Ends the claim once other nodes can see what was done under it.
    pub async fn release(self) {
        self.tasks.flush().await;
        if let Some(record) = &self.tasks.record {
            // A lease that cannot be released runs out.
            let _ = record.journal.release_lease(&self.lease(), &self.holder).await;
        }
    }

    fn lease(&self) -> String {
        format!("a2a/{}", self.id)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.tasks.claims.lock().remove(&self.id);
    }
}
