//! Puts the frames of a reply back in order and drops repeats.

use std::collections::BTreeMap;

use pillion_wire::{Code, Envelope, Error};

/// How far ahead of the next expected frame one may be.
const MAX_GAP: u64 = 1024;

/// How many frames may wait behind a gap.
const MAX_HELD: usize = 256;

/// Give each frame to [`Self::handle`]; deliver what it returns, then what [`Self::poll`] returns.
#[derive(Default)]
pub struct Reorder {
    expected: u64,
    held: BTreeMap<u64, Envelope>,
}

impl Reorder {
    pub fn handle(&mut self, frame: Envelope) -> Result<Option<Envelope>, Error> {
        if frame.seq == self.expected {
            self.expected += 1;
            return Ok(Some(frame));
        }
        if frame.seq < self.expected || self.held.contains_key(&frame.seq) {
            return Ok(None);
        }
        if frame.seq - self.expected >= MAX_GAP || self.held.len() >= MAX_HELD {
            let message = format!("frame {} came, but {} is missing", frame.seq, self.expected);
            return Err(Error::new(Code::BackpressureDrop, message));
        }
        self.held.insert(frame.seq, frame);
        Ok(None)
    }

    pub fn poll(&mut self) -> Option<Envelope> {
        let frame = self.held.remove(&self.expected)?;
        self.expected += 1;
        Some(frame)
    }

    pub fn expected(&self) -> u64 {
        self.expected
    }

    pub fn has_gap(&self) -> bool {
        !self.held.is_empty()
    }

    /// Why the reply cannot go on, once the missing frame is given up. An error frame behind the
    /// gap usually knows best: a peer that fails to send a frame still uses up its number.
    pub fn lost(&self) -> Error {
        let reported = self.held.values().find_map(Envelope::error);
        reported.unwrap_or_else(|| Error::transport(format!("frame {} was lost", self.expected)))
    }
}
