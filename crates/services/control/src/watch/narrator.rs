//! The calls of a node that is not managed, as one event each.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};

use pillion_bus::{CallInfo, Kind, Observer, Outcome, Watch};
use pillion_wire::Envelope;
use serde_json::{Value, json};

use super::events::{Brief, Events, Level, err};

/// The most calls of one second that get an event for completing. More would only push each other,
/// and the failures, out of the ring before anyone could read them.
const LISTED: u32 = 4096;

pub struct Narrator {
    events: Arc<Events>,
    second: AtomicI64,
    /// The calls that have begun in that second, up to one more than are listed.
    calls: AtomicU32,
}

struct Narrated {
    events: Arc<Events>,
    call: Arc<CallInfo>,
    is_listed: bool,
}

impl Narrator {
    pub fn new(events: Arc<Events>) -> Self {
        Self { events, second: AtomicI64::default(), calls: AtomicU32::default() }
    }

    fn lists(&self, second: i64) -> bool {
        if self.second.load(Relaxed) != second {
            self.second.store(second, Relaxed);
            self.calls.store(0, Relaxed);
        }
        let before = self.calls.try_update(Relaxed, Relaxed, |n| (n <= LISTED).then_some(n + 1));
        if before == Ok(LISTED) {
            let why = format!("after {LISTED} calls, only failures are listed for this second");
            self.events.say(Level::Warn, "log", &why);
        }
        before.is_ok_and(|calls| calls < LISTED)
    }
}

impl Observer for Narrator {
    fn begin(&self, call: &Arc<CallInfo>) -> Option<Box<dyn Watch>> {
        let is_listed = self.lists(call.started.as_second());
        Some(Box::new(Narrated { events: self.events.clone(), call: call.clone(), is_listed }))
    }
}

impl Watch for Narrated {
    fn end(self: Box<Self>, outcome: Outcome, last: &Envelope) {
        let (level, fields) = match last.error() {
            Some(error) => (Level::Warn, json!({"outcome": outcome, "err": err(&error)})),
            None if self.is_listed => (Level::Info, Value::Null),
            None => return,
        };
        let event = match self.call.kind {
            Kind::Tool => "tool.result",
            Kind::Model => "intel.result",
            Kind::Agent => "subagent.exit",
        };
        self.events.add(level, event, Some(Brief::of(&self.call).ended()), fields);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_short_with_one_warning_until_the_next_second() {
        let narrator = Narrator::new(Events::new(None, 8, false).into());
        assert_eq!((0..2 * LISTED).filter(|_| narrator.lists(7)).count(), LISTED as usize);
        assert!(narrator.lists(8));
        assert_eq!(narrator.events.read(&"agent://events".parse().unwrap())["newest_seq"], 1);
    }
}
