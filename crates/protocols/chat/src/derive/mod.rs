//! What the record learns from model calls.
//!
//! [`Deriver`] reads requests and replies for the recorder. [`Linker`] finds the run of a call that
//! names none.

mod history;
mod link;
mod named;
mod open;
mod reply;
mod tasks;
mod traces;
mod typed;

pub use link::{Conversations, Linker};
use pillion_bus::{CallInfo, Kind};
use pillion_journal::derive::{self, Reading, Request};
pub use tasks::Task;

use self::history::History;
use crate::body::{RequestBody, UNREAD};
use crate::call::Api;

/// Reads all three APIs. Give it to `Journal::recorder_with`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deriver;

impl derive::Deriver for Deriver {
    fn watch(&self, call: &CallInfo) -> Option<Box<dyn Reading>> {
        let api = Api::of(&call.request);
        // Only its request shows that a target on another node is a model.
        let is_model = call.kind == Kind::Model || (!call.local && api.is_some());
        is_model.then(|| Box::new(reply::Reader { api, transcript: Default::default() }) as _)
    }

    fn request(&self, call: &CallInfo) -> Request {
        let api = Api::of(&call.request);
        let body = RequestBody::of(&call.request.payload, &call.extensions).unwrap_or_default();
        let history = History::read(api, &body);
        let results = history.results();
        let continues = results.first().is_some_and(|result| result.latest);
        let opens = !continues || call.link == pillion_bus::Link::Root;
        let prompt = opens.then(|| history.task()).flatten();
        Request {
            aside: prompt.as_deref().is_some_and(typed::is_chore),
            unread: history.get(UNREAD).is_some(),
            api: api.map(Api::path),
            model: history.text("model").map(Into::into),
            has_tools: history.offers_tools() || continues,
            prompt,
            message_count: history.entries.len(),
            cuts: history.cuts(),
            results,
        }
    }
}
