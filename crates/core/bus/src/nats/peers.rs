//! Which targets only Pillion nodes have answered for. Those can be asked whether anyone is still
//! there; a plain peer would take the question for a bad request.

use foldhash::HashMap;
use parking_lot::RwLock;
use pillion_wire::Text;

/// How many subjects are remembered.
const MAX_SUBJECTS: usize = 16_384;

#[derive(Default)]
pub struct Peers(RwLock<HashMap<Text, bool>>);

impl Peers {
    pub fn answered(&self, subject: &str, by_pillion: bool) {
        if self.0.read().get(subject).is_some_and(|&only_pillion| by_pillion || !only_pillion) {
            return;
        }
        let mut subjects = self.0.write();
        if subjects.len() >= MAX_SUBJECTS {
            subjects.clear();
        }
        *subjects.entry(subject.into()).or_insert(true) &= by_pillion;
    }

    /// `None` until someone has answered.
    pub fn only_pillion(&self, subject: &str) -> Option<bool> {
        self.0.read().get(subject).copied()
    }
}
