//! Shares a server's connections between its callers.
//!
//! A connection carries one request at a time, so this shares its concurrency too.

use std::sync::Arc;

use foldhash::HashMap;
use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;
use pillion_wire::{Code, Error};

use crate::auth::Caller;

/// The most connections of one server.
const MAX_CONNECTIONS: usize = 32_768;

/// [`MAX_CONNECTIONS`], or fewer if the process would first run out of file descriptors.
pub(super) fn most_connections() -> usize {
    let files = getrlimit(Resource::RLIMIT_NOFILE).ok().and_then(|(soft, _)| soft.try_into().ok());
    files.map_or(MAX_CONNECTIONS, |files: usize| MAX_CONNECTIONS.min(files - files / 8))
}

/// The connections on which a caller has made itself known.
pub(super) struct Seats {
    most: usize,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    /// By the address of the caller's `ingest`, which its sessions share and its seats keep alive.
    by_caller: HashMap<usize, usize>,
}

/// One connection, counted against its caller until this is dropped.
pub(super) struct Seat {
    seats: Arc<Seats>,
    pub caller: Arc<Caller>,
}

impl Seats {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, taken: Mutex::default() })
    }

    /// A caller may have three quarters of what the others leave, so some are always left.
    pub fn take(self: &Arc<Self>, caller: &Arc<Caller>) -> Result<Seat, Error> {
        let (mut taken, key) = (self.taken.lock(), Arc::as_ptr(&caller.ingest).addr());
        let own = taken.by_caller.get(&key).copied().unwrap_or(0);
        if own >= 3 * self.most.saturating_sub(taken.total) {
            let why = format!(
                "{} has {own} connections open, its share of this node's {}; close or reuse some",
                caller.subject, self.most
            );
            return Err(Error::new(Code::BackpressureDrop, why));
        }
        taken.total += 1;
        taken.by_caller.insert(key, own + 1);
        Ok(Seat { seats: Arc::clone(self), caller: Arc::clone(caller) })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.seats.taken.lock();
        taken.total -= 1;
        let key = Arc::as_ptr(&self.caller.ingest).addr();
        if let Some(own @ 2..) = taken.by_caller.remove(&key) {
            taken.by_caller.insert(key, own - 1);
        }
    }
}
