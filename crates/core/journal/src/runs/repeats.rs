//! Finds the reported steps that tell of a call which was recorded too.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{Run, Step, StepKind, StepStatus, milliseconds};
use crate::conversation::tools::{Signature, same_tool};
use crate::event::{Event, Provenance, SPAN_SOURCE, nanos};

/// How many unmatched records of one name a report is compared with.
const LOOK_AHEAD: usize = 512;

/// By how much a client's times may miss the call that they enclose.
const SLACK_MS: f64 = 50.0;

/// Sets [`Step::repeats`], and takes what was counted twice out of `run`. Each record has at most
/// one repeat.
pub(super) fn fold(events: &[Event], steps: &mut [Step], run: &mut Run) {
    // A span is matched with the record as it arrives, so one that became a step is a call of its own.
    let spans = events.iter().filter(|event| event.source.id == SPAN_SOURCE);
    let settled = spans.map(|event| event.event_id.as_str()).collect();
    for (told, seen) in matches(steps, &settled) {
        steps[told].repeats = Some(steps[seen].id.clone());
        let (told, seen) = (&steps[told], &steps[seen]);
        let calls =
            if told.kind == StepKind::Tool { &mut run.tool_calls } else { &mut run.model_calls };
        *calls = calls.saturating_sub(1);
        if [told.status, seen.status] == [StepStatus::Failed; 2] {
            run.errors = run.errors.saturating_sub(1);
        }
        if let (Some(twice), Some(_), StepStatus::Completed) =
            (told.tokens, seen.tokens, told.status)
        {
            for (sum, part) in [
                (&mut run.input_tokens, twice.input),
                (&mut run.output_tokens, twice.output),
                (&mut run.cached_tokens, twice.cached),
                (&mut run.total_tokens, twice.total),
            ] {
                *sum = sum.map(|sum| sum.saturating_sub(part.unwrap_or(0)));
            }
        }
    }
}

/// The places of each repeat and of its record. The closest likenesses are taken first.
fn matches(steps: &[Step], settled: &HashSet<&str>) -> Vec<(usize, usize)> {
    let (mut reported, mut recorded) = (Vec::new(), HashMap::<_, VecDeque<_>>::new());
    for (place, step) in steps.iter().enumerate().filter(|(_, step)| step.kind != StepKind::Agent) {
        match step.provenance {
            Provenance::Reported if settled.contains(step.id.as_str()) => {}
            Provenance::Reported => reported.push(Witness::new(place, step)),
            _ => recorded.entry(key(step)).or_default().push_back(Witness::new(place, step)),
        }
    }
    let mut found = Vec::new();
    for exactly in [true, false] {
        reported.retain(|told| {
            let Some(free) = recorded.get_mut(&key(told.step)) else { return true };
            let same = free.iter().take(LOOK_AHEAD).position(|seen| told.tells_of(seen, exactly));
            found.extend(same.and_then(|at| free.remove(at)).map(|seen| (told.place, seen.place)));
            same.is_none()
        });
    }
    found
}

/// Only a name's last word is the same under every prefix.
fn key(step: &Step) -> (StepKind, Option<&str>) {
    (step.kind, step.name.rsplit(|c: char| !c.is_ascii_alphanumeric()).next())
}

struct Witness<'a> {
    place: usize,
    step: &'a Step,
    signature: Signature,
}

impl<'a> Witness<'a> {
    fn new(place: usize, step: &'a Step) -> Self {
        let arguments = step.arguments_text().filter(|_| step.kind == StepKind::Tool);
        Self { place, step, signature: Signature::new(&step.name, &arguments.unwrap_or_default()) }
    }

    fn tells_of(&self, seen: &Self, exactly: bool) -> bool {
        let (told, record) = (self.step, seen.step);
        if told.kind == StepKind::Tool {
            return same_tool(&self.signature, &seen.signature, exactly)
                || same_tool(&seen.signature, &self.signature, exactly);
        }
        // A model's input is not reported in a form that can be compared, so its time has to tell.
        let (start, other) = (nanos(told.started_at), nanos(record.started_at));
        let took = told.duration_ms.unwrap_or(0.0);
        let early = record.duration_ms.filter(|_| told.duration_ms.is_none()).unwrap_or(0.0);
        let slack = if exactly { 0.0 } else { SLACK_MS };
        milliseconds(start, other) <= took + slack && milliseconds(other, start) <= early + slack
    }
}
