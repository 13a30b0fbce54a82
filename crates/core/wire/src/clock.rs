//! Ids and times. Reading the clock is a large part of a call in memory, so one reading gives both.

use std::sync::{LazyLock, Mutex};

use jiff::Timestamp;
use uuid::{ClockSequence, ContextV7, NoContext, Uuid};

use crate::Text;

/// The present time, and a UUIDv7 that sorts after every one that this function gave before.
pub fn ordered_id() -> (Uuid, Timestamp) {
    static ORDER: LazyLock<Mutex<ContextV7>> = LazyLock::new(|| Mutex::new(ContextV7::new()));
    let now = Timestamp::now();
    (id_at(now, &*ORDER), now)
}

/// An id for a message made at `now`. Frames are ordered by `seq`, so threads share no counter.
pub(crate) fn event_id(now: Timestamp) -> Text {
    Text::from(&*id_at(now, NoContext).hyphenated().encode_lower(&mut Uuid::encode_buffer()))
}

fn id_at(now: Timestamp, order: impl ClockSequence<Output: Into<u128>>) -> Uuid {
    let (seconds, nanos) = (now.as_second().unsigned_abs(), now.subsec_nanosecond().unsigned_abs());
    Uuid::new_v7(uuid::Timestamp::from_unix(order, seconds, nanos))
}
