//! Lets one request at a time move a task that waits.

use std::collections::HashSet;

use parking_lot::Mutex;
use pillion_edge::rpc::Fault;
use pillion_wire::Text;

use super::Tasks;

/// The tasks that requests to this node have claimed.
pub type Claims = Mutex<HashSet<Text>>;

pub struct Claim<'a> {
    tasks: &'a Tasks,
    id: Text,
}

impl Tasks {
    /// Gives nothing while another request has the task.
    pub(super) async fn claim(&self, id: &Text) -> Result<Option<Claim<'_>>, Fault> {
        let free = self.claims.lock().insert(id.clone());
        Ok(free.then(|| Claim { tasks: self, id: id.clone() }))
    }
}

impl Claim<'_> {
    /// Ends the claim once other nodes can see what was done under it.
    pub async fn release(self) {
        self.tasks.flush().await;
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.tasks.claims.lock().remove(&self.id);
    }
}
