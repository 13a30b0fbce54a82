//! Turns what the recorder saw into redacted records, off the call path.

use std::borrow::Cow;
use std::sync::Arc;

use pillion_bus::{CallInfo, Kind, Link};
use pillion_wire::{Payload, Text, Timestamp, Uuid};

use super::frames::Frames;
use crate::call::{Begin, Call, End, Outcome, Part};
use crate::event::{Context, Event, Provenance, Source, nanos};
use crate::json::Object;
use crate::record::Record;
use crate::{StepKind, redact};

/// A call, and where it is filed.
#[derive(Clone)]
pub(super) struct Seen {
    pub info: Arc<CallInfo>,
    pub project: Text,
}

pub(super) enum Sighting {
    /// The start of a long call.
    Begin(Seen),
    /// A part of a very long stream.
    Piece(Seen, Timestamp, Frames),
    /// The end of a call, and if `whole` its start too.
    End {
        call: Seen,
        whole: bool,
        at: Timestamp,
        outcome: pillion_bus::Outcome,
        last: Payload,
        frames: Frames,
    },
}

impl Sighting {
    pub fn call(&self) -> &Seen {
        let (Self::Begin(call) | Self::Piece(call, ..) | Self::End { call, .. }) = self;
        call
    }

    /// About how much memory it holds until it is stored.
    pub fn size(&self) -> usize {
        const BOOKKEEPING: usize = 2048;
        let reply = match self {
            Self::Begin(_) => 0,
            Self::Piece(.., frames) => frames.size(),
            Self::End { last, frames, .. } => last.len() + frames.size(),
        };
        BOOKKEEPING + self.call().info.request.payload.len() + reply
    }

    pub fn into_record(self) -> Record {
        match self {
            Self::Begin(call) => Record::Call(call.stored(true, None)),
            Self::Piece(call, at, frames) => {
                let (call, [streamed, frames]) = (call.stored(false, None), frames.finish());
                let data = Object::default().with("operation_id", &call.id);
                let data = data.maybe("streamed", streamed).maybe("frames", frames).finish();
                Record::Event(Event {
                    data,
                    ..note("call.streamed", call.context(Part::Ended), at)
                })
            }
            Self::End { call, whole, at, outcome, last, frames } => {
                let last = redact::to_store(last.as_str());
                let outcome = match outcome {
                    pillion_bus::Outcome::Completed => Outcome::Completed(last),
                    pillion_bus::Outcome::Failed => Outcome::Failed(last),
                    pillion_bus::Outcome::Cancelled => Outcome::Cancelled,
                };
                let [streamed, frames] = frames.finish();
                let at = nanos(at.max(call.info.started));
                Record::Call(call.stored(whole, Some(End { at, outcome, streamed, frames })))
            }
        }
    }
}

/// Says that a part of a run, from `at` on, could not be stored.
pub(super) fn gap(project: &str, run: &str, at: Timestamp) -> Record {
    let context = Context { project: project.into(), run: run.into(), ..Context::default() };
    Record::Event(note("run.gap", context, at))
}

fn note(kind: &str, context: Context, occurred_at: Timestamp) -> Event {
    let event = Event::new(Source::recorder(), kind);
    Event { context, occurred_at, provenance: Provenance::Observed, ..event }
}

impl Seen {
    fn stored(&self, with_begin: bool, end: Option<End>) -> Call {
        let CallInfo { id, parent, run, link, target, kind, actor, request, .. } = &*self.info;
        let hex = |id: &Uuid| id.simple().encode_lower(&mut Uuid::encode_buffer()).to_owned();
        let clean = |text: &Text| match redact::text(text) {
            Cow::Owned(clean) => clean.into(),
            Cow::Borrowed(_) => text.clone(),
        };
        let begin = with_begin.then(|| Begin {
            input: redact::to_store(request.payload.as_str()),
            link: *link,
            session: request.session_id.as_ref().map(clean),
            conversation: request.conversation_id.as_ref().map(clean),
            trace: match request.trace() {
                Some(parent) => Some(hex(&Uuid::from_u128(parent.trace_id)).into()),
                None => request.trace_id.as_ref().map(clean),
            },
        });
        Call {
            id: hex(id),
            parent: parent.as_ref().map(hex),
            project: self.project.clone(),
            run: run.text().clone(),
            root: *link == Link::Root,
            kind: match kind {
                Kind::Tool => StepKind::Tool,
                Kind::Model => StepKind::Model,
                Kind::Agent => StepKind::Agent,
            },
            target: if self.info.local { target.text().clone() } else { clean(target.text()) },
            actor: actor.clone(),
            started: nanos(self.info.started),
            begin,
            end,
        }
    }
}
