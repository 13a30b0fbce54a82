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

#[cfg(test)]
mod tests {
    use pillion_wire::{Payload, event_type};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(seq: u64) -> Envelope {
        let mut frame = Envelope::new(event_type::DELTA, Payload::default());
        frame.seq = seq;
        frame
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(64)
        })]

        #[test]
        fn shuffled_and_repeated_frames_come_once_in_order(
            arrivals in Just((0..100).chain(0..100).collect::<Vec<u64>>()).prop_shuffle()
        ) {
            let (mut order, mut delivered) = (Reorder::default(), Vec::new());
            for seq in arrivals {
                delivered.extend(order.handle(frame(seq)).unwrap());
                delivered.extend(std::iter::from_fn(|| order.poll()));
            }
            prop_assert!(delivered.iter().map(|frame| frame.seq).eq(0..100));
            prop_assert!(!order.has_gap());
        }
    }

    #[test]
    fn a_frame_too_far_ahead_fails() {
        assert_eq!(Reorder::default().handle(frame(1023)), Ok(None));
        for seq in [1024, u64::MAX] {
            let error = Reorder::default().handle(frame(seq)).unwrap_err();
            assert_eq!(error.code, Code::BackpressureDrop);
        }
    }

    #[test]
    fn a_full_buffer_takes_only_repeats_and_the_missing_frame() {
        let mut order = Reorder::default();
        for seq in (1..=256).chain([7]) {
            assert_eq!(order.handle(frame(seq)), Ok(None));
        }
        assert_eq!(order.handle(frame(257)).unwrap_err().code, Code::BackpressureDrop);
        assert!(order.handle(frame(0)).unwrap().is_some());
    }
}
