//! Finds each thing that a person typed in a request, for adding to it.

use pillion_wire::Payload;

use super::history::{History, is_the_models, typed_in, typed_parts};
use crate::body::{RequestBody, place};
use crate::call::Api;

/// A message that a person typed.
#[derive(Debug)]
pub struct Task {
    /// What they typed, without a harness's preamble.
    pub text: String,
    /// Where the first JSON string of it begins in the body, after its quote.
    pub offset: usize,
    /// Whether the model has spoken since.
    pub begun: bool,
}

impl Task {
    /// The tasks in the request `body`, in order.
    pub fn all(api: Option<Api>, body: &Payload) -> Vec<Self> {
        let read = RequestBody::new(body.clone()).unwrap_or_default();
        let entries = History::read(api, &read).entries;
        let spoke = entries.iter().rposition(|entry| is_the_models(entry));
        let tasks = entries.iter().enumerate().filter_map(|(at, entry)| {
            let (string, _) = typed_parts(entry).into_iter().next()?;
            let offset = place(body.as_str(), string).start + 1;
            Some(Self { text: typed_in(entry)?, offset, begun: spoke > Some(at) })
        });
        tasks.collect()
    }
}
