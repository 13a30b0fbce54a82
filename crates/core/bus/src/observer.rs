use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::Extensions;
use pillion_wire::{Envelope, Name, RunId, Text, Timestamp, TraceParent, Uuid};
use serde::{Deserialize, Serialize};

use crate::Kind;

/// Sees every call that the gate admits. Its methods run on the call path, so they must be quick.
pub trait Observer: Send + Sync + 'static {
    /// Something that the next call must wait for, when the observer has fallen behind.
    fn backlog(&self) -> Option<BoxFuture<'_, ()>> {
        None
    }

    /// May move a call that names no run, or only a trace, into another, before it meets the gate.
    fn place(&self, _call: &mut CallInfo) {}

    /// A call begins. `None` leaves it unwatched.
    fn begin(&self, call: &Arc<CallInfo>) -> Option<Box<dyn Watch>>;
}

/// An observer's view of one call: any number of frames, then exactly one end.
pub trait Watch: Send {
    /// A frame that does not end the call. An invoke's frames are seen too.
    fn frame(&mut self, _frame: &Envelope) {}

    /// The call is over, and its caller has not been told yet. Unless it completed, `last` is an
    /// error frame.
    fn end(self: Box<Self>, outcome: Outcome, last: &Envelope);
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// With a result.
    Completed,
    /// With an error, a timeout included.
    Failed,
    /// The caller went away first, or the run was cancelled.
    Cancelled,
}

/// How a call came to belong to its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Link {
    /// It started the run, which ends when it does.
    Root,
    /// Another call's handler made it.
    Nested,
    /// The caller named the run.
    Named,
    /// Its `traceparent` named the run.
    Trace,
    /// A door worked it out from the content.
    Inferred,
}

/// What is known of a call when it begins.
#[derive(Debug)]
#[non_exhaustive]
pub struct CallInfo {
    /// A UUIDv7 made by the first node that the call met, so ids sort by start.
    pub id: Uuid,
    /// The call whose handler made this one.
    pub parent: Option<Uuid>,
    /// The run that it belongs to.
    pub run: RunId,
    /// How it came to belong there.
    #[doc(hidden)]
    pub link: Link,
    /// How many calls stand above it.
    pub depth: u8,
    /// What was called.
    pub target: Name,
    /// The target's kind.
    pub kind: Kind,
    /// Whether this node serves the target. If not, the name is only the caller's word.
    #[doc(hidden)]
    pub local: bool,
    /// Who is calling.
    pub actor: Option<Text>,
    /// When it began, by this node's clock.
    pub started: Timestamp,
    /// The request.
    pub request: Envelope,
    /// What the caller passed beside the envelope. It may hold credentials.
    #[doc(hidden)]
    pub extensions: Extensions,
}

impl CallInfo {
    /// This call as a span: in the caller's trace, or else in its run's. Whatever is sent this and
    /// calls back with it joins the run.
    #[doc(hidden)]
    pub fn span(&self) -> TraceParent {
        let caller = self.request.trace();
        TraceParent {
            trace_id: caller.map_or_else(|| self.run.trace_id(), |caller| caller.trace_id),
            span_id: self.id.as_u64_pair().1,
            flags: caller.map_or(1, |caller| caller.flags),
        }
    }
}
