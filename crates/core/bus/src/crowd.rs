//! Shares a busy target between its callers.
//!
//! A caller alone may take every place. Once another has been refused, the places that come free
//! are kept for whoever holds fewer, so a flood cannot win each of them back.

use std::time::Duration;

use foldhash::HashMap;
use pillion_wire::Text;
use tokio::time::Instant;

/// How long a place is kept for a caller that was refused.
const KEPT_FOR: Duration = Duration::from_secs(2);

/// How many refused callers are remembered.
const MAX_WAITING: usize = 256;

#[derive(Default)]
pub(crate) struct Crowd {
    held: HashMap<Text, usize>,
    /// When each was first and last refused.
    waiting: HashMap<Text, (Instant, Instant)>,
}

impl Crowd {
    /// Whether `actor` gets one of `free` places.
    pub fn admit(&mut self, actor: &Text, free: usize) -> bool {
        let now = Instant::now();
        self.waiting.retain(|_, (_, last)| now - *last < KEPT_FOR);
        let claim = |actor: &Text| {
            let since = self.waiting.get(actor).map(|(first, _)| *first);
            (self.held.get(actor).copied().unwrap_or(0), since.is_none(), since)
        };
        let own = claim(actor);
        if self.waiting.keys().filter(|other| claim(other) < own).count() < free {
            self.waiting.remove(actor);
            *self.held.entry(actor.clone()).or_default() += 1;
            return true;
        }
        if self.waiting.len() < MAX_WAITING {
            self.waiting.entry(actor.clone()).or_insert((now, now)).1 = now;
        }
        false
    }

    pub fn leave(&mut self, actor: &Text) {
        if let Some((actor, count @ 2..)) = self.held.remove_entry(actor) {
            self.held.insert(actor, count - 1);
        }
    }
}
