//! Shares something scarce, such as a server's connections, between callers.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::auth::Caller;

/// An amount of which no caller gets all. Clones share it.
#[derive(Clone)]
pub struct Shares {
    pub(super) most: usize,
    taken: Arc<Mutex<Taken>>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    /// By the address of the caller's `ingest`, which its sessions share and its shares keep alive.
    by_caller: HashMap<usize, usize>,
}

/// What counts against a caller until this is dropped.
pub struct Share {
    taken: Arc<Mutex<Taken>>,
    amount: usize,
    pub(super) caller: Arc<Caller>,
}

impl Shares {
    /// Shares of `most`.
    pub fn new(most: usize) -> Self {
        Self { most, taken: Arc::default() }
    }

    /// A caller is refused once they have three quarters of what the others leave. The error is how
    /// much they have.
    pub fn take(&self, caller: &Arc<Caller>, amount: usize) -> Result<Share, usize> {
        let (mut taken, key) = (self.taken.lock(), Arc::as_ptr(&caller.ingest).addr());
        let own = taken.by_caller.get(&key).copied().unwrap_or(0);
        let free = self.most - taken.total;
        if own >= 3 * free || amount > free {
            return Err(own);
        }
        taken.total += amount;
        taken.by_caller.insert(key, own + amount);
        Ok(Share { taken: Arc::clone(&self.taken), amount, caller: Arc::clone(caller) })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let (mut taken, key) = (self.taken.lock(), Arc::as_ptr(&self.caller.ingest).addr());
        taken.total -= self.amount;
        if let Some(own) = taken.by_caller.remove(&key).filter(|own| *own > self.amount) {
            taken.by_caller.insert(key, own - self.amount);
        }
    }
}
