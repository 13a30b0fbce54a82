//! Turns what the recorder saw into redacted records, off the call path.

use std::borrow::Cow;
use std::sync::Arc;

use pillion_bus::{CallInfo, Kind, Link};
use pillion_wire::{Envelope, Payload, Text, Timestamp, Uuid};

use super::derived::{self, Derived};
use super::frames::Frames;
use super::notes::Name;
use crate::call::{Begin, Call, End, Outcome, Part};
use crate::content::Packer;
use crate::derive::Reading;
use crate::event::{Context, Event, Provenance, Source, nanos};
use crate::json::Object;
use crate::record::{Entry, Record};
use crate::{StepKind, TaskTurn, redact};

/// A call, and where it is filed.
#[derive(Clone)]
pub(super) struct Seen {
    pub info: Arc<CallInfo>,
    pub project: Text,
    pub derived: Option<Arc<Derived>>,
}

/// What has come of a reply.
pub(super) enum Gathered {
    Frames(Frames),
    /// With the size of what the deriver has been given.
    Read(Box<dyn Reading>, usize),
}

impl Gathered {
    /// Adds a frame, and gives back a piece if there is enough to store.
    pub fn push(&mut self, frame: &Envelope) -> Option<Frames> {
        match self {
            Self::Frames(frames) => return frames.push(frame),
            Self::Read(reading, size) => {
                reading.frame(frame);
                *size += frame.payload.len();
            }
        }
        None
    }
}

pub(super) enum Sighting {
    /// The start of a long call.
    Begin(Seen),
    /// A part of a very long stream.
    Piece(Seen, Timestamp, Frames),
    /// A part of one that could not be kept.
    Lost(Seen, Timestamp),
    /// The end of a call, and if `whole` its start too.
    End {
        call: Seen,
        whole: bool,
        at: Timestamp,
        outcome: pillion_bus::Outcome,
        last: Payload,
        reply: Gathered,
    },
}

impl Sighting {
    pub fn call(&self) -> &Seen {
        let (Self::Begin(call)
        | Self::Piece(call, ..)
        | Self::Lost(call, _)
        | Self::End { call, .. }) = self;
        call
    }

    /// About how much memory it holds until it is stored.
    pub fn size(&self) -> usize {
        const BOOKKEEPING: usize = 2048;
        let reply = match self {
            Self::Begin(_) | Self::Lost(..) => 0,
            Self::Piece(.., frames) => frames.size(),
            Self::End { last, reply: Gathered::Frames(frames), .. } => last.len() + frames.size(),
            Self::End { last, reply: Gathered::Read(_, size), .. } => last.len() + size,
        };
        BOOKKEEPING + self.call().info.request.payload.len() + reply
    }

    /// Adds what is to be stored to `entries`.
    pub fn store(self, packer: &mut Packer, entries: &mut Vec<Entry>) {
        let (seen, mut call, reading) = match self {
            Self::Begin(seen) => {
                let call = seen.stored(true, None);
                (seen, call, None)
            }
            Self::Lost(call, at) => {
                return entries.push(Entry::new(gap(&call.project, &call.info.run, at)));
            }
            Self::Piece(call, at, frames) => {
                let (call, [streamed, frames]) = (call.stored(false, None), frames.finish());
                let data = Object::default().with("operation_id", &call.id);
                let data = data.maybe("streamed", streamed).maybe("frames", frames).finish();
                let event = Event { data, ..note("call.streamed", call.context(Part::Ended), at) };
                return entries.push(Entry::new(Record::Event(event)));
            }
            Self::End { call: seen, whole, at, outcome, last, reply } => {
                let ([streamed, frames], reading) = match reply {
                    Gathered::Frames(frames) => (frames.finish(), None),
                    Gathered::Read(reading, _) => ([None, None], Some(reading)),
                };
                let last = || redact::to_store(last.as_str());
                let outcome = match outcome {
                    pillion_bus::Outcome::Completed if reading.is_some() => {
                        Outcome::Completed(Default::default())
                    }
                    pillion_bus::Outcome::Completed => Outcome::Completed(last()),
                    pillion_bus::Outcome::Failed => Outcome::Failed(last()),
                    pillion_bus::Outcome::Cancelled => Outcome::Cancelled,
                };
                let at = nanos(at.max(seen.info.started));
                let end = End { at, outcome, streamed, frames, reply: None, answer: None };
                let call = seen.stored(whole, Some(end));
                (seen, call, reading)
            }
        };
        let results = seen.derived.as_ref().map(|by| by.begin(&seen.info, &mut call, packer));
        if let Some(reading) = reading {
            let tools = derived::end(reading.finish(), &mut call, packer);
            entries.extend(tools.into_iter().map(Record::Event).map(Entry::new));
        }
        let (content, results) = (packer.take(), results.unwrap_or_default());
        entries.push(Entry { content, results, ..Entry::new(Record::Call(call)) });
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
    pub fn run(&self) -> Name {
        (self.project.clone(), self.info.run.text().clone())
    }

    fn stored(&self, with_begin: bool, end: Option<End>) -> Call {
        let CallInfo { id, parent, run, link, target, kind, actor, request, .. } = &*self.info;
        let hex = |id: &Uuid| id.simple().encode_lower(&mut Uuid::encode_buffer()).to_owned();
        let clean = |text: &Text| match redact::text(text) {
            Cow::Owned(clean) => clean.into(),
            Cow::Borrowed(_) => text.clone(),
        };
        let task = self.info.extensions.get::<TaskTurn>();
        let begin = with_begin.then(|| Begin {
            input: match self.derived {
                Some(_) => Default::default(),
                None => redact::to_store(request.payload.as_str()),
            },
            request: None,
            link: *link,
            session: request.session_id.as_ref().map(clean),
            conversation: request.conversation_id.as_ref().map(clean),
            trace: match request.trace() {
                Some(parent) => Some(hex(&Uuid::from_u128(parent.trace_id)).into()),
                None => request.trace_id.as_ref().map(clean),
            },
            message: task.map(|turn| clean(&turn.message)),
        });
        Call {
            id: hex(id),
            parent: parent.as_ref().map(hex),
            project: self.project.clone(),
            run: run.text().clone(),
            task_id: task.map(|turn| turn.task.clone()),
            root: *link == Link::Root,
            kind: match kind {
                _ if self.derived.is_some() => StepKind::Model,
                Kind::Tool => StepKind::Tool,
                Kind::Model => StepKind::Model,
                Kind::Agent => StepKind::Agent,
            },
            target: if self.info.local { target.text().clone() } else { clean(target.text()) },
            actor: actor.clone(),
            started: nanos(self.info.started),
            turn: None,
            begin,
            end,
        }
    }
}
