//! Turns what a deriver read into the redacted parts of a record.

use std::sync::{Arc, OnceLock};

use pillion_bus::CallInfo;

use crate::call::{Call, Outcome};
use crate::content::Packer;
use crate::conversation::model::{Reply, Request, Turn};
use crate::conversation::tools::{self, Ask};
use crate::derive::{self, Deriver, Thread, ToolResult};
use crate::event::Event;
use crate::redact;

/// The deriver of one call.
pub(super) struct Derived {
    deriver: Arc<dyn Deriver>,
    /// Kept from the start of a long call for its end.
    turn: OnceLock<Turn>,
}

impl Derived {
    pub fn new(deriver: &Arc<dyn Deriver>) -> Arc<Self> {
        Arc::new(Self { deriver: deriver.clone(), turn: OnceLock::new() })
    }

    /// Adds the request, if `call` holds the start, and gives the tool results in it.
    pub fn begin(&self, info: &CallInfo, call: &mut Call, packer: &mut Packer) -> Vec<ToolResult> {
        let mut results = Vec::new();
        if let Some(begin) = &mut call.begin {
            let read = self.deriver.request(info);
            let clean = |text: String| redact::string(&text).into_owned();
            let thread = info.extensions.get().copied().or(call.root.then_some(Thread::Task));
            let _ = self.turn.set(Turn {
                number: 1,
                model: read.model.map_or_else(|| call.target.to_string(), clean),
                has_tools: read.has_tools,
                thread: if read.aside && call.root { Some(Thread::Aside) } else { thread },
            });
            begin.request = Some(Box::new(Request {
                api: read.api.map(Into::into),
                prompt: read.prompt.map(clean),
                messages: read.message_count,
                unread: read.unread,
                body: packer.pack(&call.project, &info.request.payload, &read.cuts),
            }));
            results = read.results;
        }
        call.turn = self.turn.get().cloned();
        results
    }
}

/// Adds the reply to the end of `call`, and gives the events of the tools that the provider ran.
pub(super) fn end(read: derive::Reply, call: &mut Call, packer: &mut Packer) -> Vec<Event> {
    let Some(end) = &mut call.end else { return Vec::new() };
    if let (Outcome::Completed(_), Some(failure)) = (&end.outcome, &read.failure) {
        end.outcome = Outcome::Failed(redact::to_store(failure.to_payload().as_str()));
    }
    let clean = |text: &String| redact::string(text).into_owned();
    let body = Some(&read.body).filter(|body| !body.as_str().is_empty());
    end.reply = Some(Box::new(Reply {
        status: read.status,
        content: clean(&read.text),
        tool_calls: read.tool_calls.iter().map(tools::redacted).collect(),
        finish_reason: read.finish_reason.as_ref().map(clean),
        tokens: [read.input_tokens, read.output_tokens, read.cached_tokens],
        body: body.map(|body| packer.pack(&call.project, body, &read.cuts)),
        raw: read.raw.as_ref().map(clean),
    }));
    let at = end.at;
    let events = read.provider_tools.iter().enumerate().flat_map(|(place, tool)| {
        let ask = Ask::new(call, format!("p{place}"), tools::redacted(&tool.call), at, at);
        ask.events("provider", (!tool.output.is_empty()).then_some((tool, at)))
    });
    events.collect()
}
