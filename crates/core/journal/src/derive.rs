//! What a protocol tells the recorder about a model call. The protocol only reads: the journal
//! redacts what it is told, stores it, and works out what it means for the run.

use std::borrow::Cow;

use pillion_bus::CallInfo;
use pillion_wire::{Envelope, Error, Payload};
use serde::{Deserialize, Serialize};

pub use crate::conversation::tools::Signature;
pub use crate::json::{Fields, Object, string};

/// Reads the calls of one protocol for a [`Recorder`](crate::Recorder).
pub trait Deriver: Send + Sync + 'static {
    /// Starts on a call's reply, or with `None` leaves the call to be stored as it stands. This
    /// runs on the call path.
    fn watch(&self, call: &CallInfo) -> Option<Box<dyn Reading>>;

    /// Reads the request of a watched call, off the call path.
    fn request(&self, call: &CallInfo) -> Request;
}

/// Gathers one reply, within a limit of its own.
pub trait Reading: Send {
    /// Takes each frame, the last one too. This runs on the call path.
    fn frame(&mut self, frame: &Envelope);

    /// Reads what has come, off the call path.
    fn finish(self: Box<Self>) -> Reply;
}

/// Among a call's extensions, says that the conversation decides when the call's run ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thread {
    /// A final answer ends the run.
    Task,
    /// It goes on beside the task, as a sub-agent does, and gives the run no title, answer or end.
    Aside,
}

/// What a request says.
#[derive(Debug, Default)]
pub struct Request {
    /// The provider's API, if the request names it.
    pub api: Option<&'static str>,
    /// The model that it asks for.
    pub model: Option<String>,
    /// Whether it offers tools or has used them. A call that only makes up a title has not.
    pub has_tools: bool,
    /// What the person typed, if the call opens a turn or a run.
    pub prompt: Option<String>,
    /// Whether the agent makes it on its own account, and not for a person's task.
    pub aside: bool,
    /// Whether it could not be read, so that the payload only stands in for it.
    pub unread: bool,
    /// How long its history is.
    pub message_count: usize,
    /// Rising offsets, each between two JSON tokens, that cut it into the parts that later requests
    /// repeat.
    pub cuts: Vec<usize>,
    /// The tool results that may be new, the latest round first.
    pub results: Vec<ToolResult>,
}

/// What a reply says.
#[derive(Debug, Default)]
pub struct Reply {
    /// The provider's HTTP status, if it answered.
    pub status: Option<u16>,
    /// The provider's JSON, with a stream folded into the shape of a whole reply.
    pub body: Payload,
    /// As [`Request::cuts`], for `body`.
    pub cuts: Vec<usize>,
    /// A body that could not be read, or not to its end.
    pub raw: Option<String>,
    /// The text meant for the user.
    pub text: String,
    /// The tools that the caller is asked to run.
    pub tool_calls: Vec<ToolCall>,
    /// The tools that the provider ran.
    pub provider_tools: Vec<ToolResult>,
    /// Why the model stopped, in the provider's word.
    pub finish_reason: Option<String>,
    /// The whole prompt, cached or not. `None` is unknown, as for the next two.
    pub input_tokens: Option<u64>,
    /// The whole reply.
    pub output_tokens: Option<u64>,
    /// The part of the prompt that came from the provider's cache.
    pub cached_tokens: Option<u64>,
    /// Why it is not a whole, good reply.
    pub failure: Option<Error>,
}

/// A model's request to run a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    /// What the result must quote. It may repeat, within a run too.
    pub id: String,
    /// The tool, as the model knows it.
    pub name: String,
    /// As the model wrote them: usually, but not always, a JSON object.
    pub arguments: String,
}

/// What a conversation says that a tool gave back.
#[derive(Clone, Debug, Default)]
pub struct ToolResult {
    /// The call that it answers. Only the id is known where the provider keeps the history.
    pub call: ToolCall,
    /// The reply that asked for it, where the request names that.
    pub reply_id: Option<String>,
    /// What the model is shown.
    pub output: Payload,
    /// `None` where the API has no way to say.
    pub failed: Option<bool>,
    /// Whether the request ends in it, so that it cannot belong to an earlier task.
    pub latest: bool,
}

/// The text of a result, if it is nothing else: a string, a list of text parts, or an MCP result.
pub fn result_text(json: &serde_json::value::RawValue) -> Option<Cow<'_, str>> {
    let fields = Fields::of(Some(json));
    let json = fields.get("content").filter(|parts| parts.get().starts_with('[')).unwrap_or(json);
    if !json.get().starts_with('[') {
        return string(json.get()).or_else(|| fields.text("text").filter(|_| fields.len() == 1));
    }
    let parts: Vec<_> = serde_json::from_str(json.get()).ok()?;
    let texts = parts.into_iter().map(|part| {
        let part = Fields::of(Some(part));
        part.text("type").filter(|kind| kind.ends_with("text"))?;
        string(part.get("text")?.get())
    });
    let texts = texts.collect::<Option<Vec<_>>>().filter(|texts| !texts.is_empty())?;
    Some(texts.join("\n").into())
}
