//! Folding a reply into what the model said. Nothing here does I/O, and no input makes it fail:
//! what is wrong with a reply ends up in [`Completion::failure`], beside whatever could be read.

mod chat;
mod events;
mod messages;
mod responses;

use bytes::Bytes;
use http::StatusCode;
use http::header::CONTENT_ENCODING;
use pillion_edge::client::{retry_after, status_error};
pub use pillion_journal::derive::ToolCall;
use pillion_wire::Error;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::call::Api;
use crate::reply::Head;
use crate::{BODY_LIMIT, encoding};
pub use events::Events;
pub(crate) use responses::hosted_results;

/// What a model said, in no dialect. Of several choices, this is the first.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Completion {
    /// The text meant for the user, a refusal included.
    pub text: String,
    /// The tools that the model asks its caller to run. Those that the provider ran are in `body`.
    pub tool_calls: Vec<ToolCall>,
    /// Why the model stopped, in the provider's word.
    pub finish_reason: Option<String>,
    /// `None` if the provider did not say, which is not the same as zero.
    pub usage: Option<Usage>,
    /// Why this is not a whole, good reply: the provider's error, a cut, or malformed data.
    pub failure: Option<Error>,
    /// The provider's JSON, with its `id` and `model`. A stream is folded into the shape that the
    /// same reply has when it is not streamed.
    pub body: Value,
    /// The model target that said it, where [`client`](crate::client) has asked.
    pub(crate) target: String,
}

/// What a call cost, in tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The whole prompt, cached or not.
    pub input_tokens: u64,
    /// The whole reply, reasoning included.
    pub output_tokens: u64,
    /// The part of the prompt that was read from the provider's cache.
    pub cached_tokens: Option<u64>,
}

impl Completion {
    /// Reads a reply that was not streamed.
    pub(crate) fn from_body(api: Api, body: Value) -> Self {
        let read = match api {
            Api::Chat => chat::read(&body),
            Api::Responses => responses::read(&body),
            Api::Messages => messages::read(&body),
        };
        let strange = || malformed(format!("it is not a reply of /v1/{}", api.path()));
        let failure = reported_error(&body).or_else(|| read.is_none().then(strange));
        Self { failure, body, ..read.unwrap_or_default() }
    }

    /// Whether the model, or its provider's filter, declined.
    pub fn is_refusal(&self) -> bool {
        let says = |holder: &Value| holder["refusal"].as_str().is_some_and(|why| !why.is_empty());
        matches!(self.finish_reason.as_deref(), Some("refusal" | "content_filter"))
            || says(&self.body["choices"][0]["message"])
            || list(&self.body["output"]).flat_map(|item| list(&item["content"])).any(says)
    }

    /// The text and tool calls of one entry of a request's `messages` or `input`.
    pub(crate) fn from_turn(api: Api, turn: &Value) -> Self {
        let mut completion = Self::default();
        match api {
            Api::Chat => chat::read_turn(turn, &mut completion),
            Api::Responses => responses::read_turn(turn, &mut completion),
            Api::Messages => messages::read_turn(turn, &mut completion),
        }
        completion
    }
}

/// Takes a reply's bytes as they come, however they are split: JSON or server-sent events,
/// compressed or not. It reads at most [`BODY_LIMIT`] of them.
pub struct Assembler {
    api: Api,
    size: usize,
    /// What cannot be read before it is whole.
    held: Vec<Bytes>,
    form: Form,
    failure: Option<Error>,
}

enum Form {
    Undecided,
    /// JSON with status 200.
    Whole,
    /// An error, or compressed.
    Other(Box<Head>),
    Stream(Box<Events>, Box<dyn Fold>),
}

impl Assembler {
    /// Starts on the reply that has this head.
    pub fn new(api: Api, head: &Head) -> Self {
        let plain = head.headers.get(CONTENT_ENCODING).is_none_or(|name| name == "identity");
        let usual = plain && head.status.is_success();
        let form = if usual { Form::Undecided } else { Form::Other(Box::new(head.clone())) };
        Self { api, size: 0, held: Vec::new(), form, failure: None }
    }

    /// Takes the next bytes, and gives the text that a stream has gained by them.
    pub fn push(&mut self, bytes: Bytes) -> String {
        self.size = self.size.saturating_add(bytes.len());
        if self.size > BODY_LIMIT {
            self.failure.get_or_insert_with(encoding::too_large);
            return String::new();
        }
        // Some providers stream without a content type, so the body itself has to tell.
        if let Form::Undecided = self.form {
            self.form = match bytes.iter().find(|byte| byte.is_ascii_graphic()) {
                None => Form::Undecided,
                Some(b'{' | b'[') => Form::Whole,
                Some(_) => Form::Stream(Box::default(), new_fold(self.api)),
            };
        }
        let mut text = String::new();
        let Form::Stream(events, fold) = &mut self.form else {
            self.held.push(bytes);
            return text;
        };
        for data in self.held.drain(..).chain([bytes]).flat_map(|bytes| events.push(bytes)) {
            if let Err(error) = data.and_then(|data| take(&mut **fold, &data, &mut text)) {
                self.failure.get_or_insert(error);
            }
        }
        text
    }

    /// Whether a stream's closing event has come.
    pub(crate) fn is_over(&self) -> bool {
        matches!(&self.form, Form::Stream(_, fold) if fold.is_over())
    }

    /// Ends the reply.
    pub fn finish(mut self) -> Completion {
        if let Form::Stream(..) = self.form {
            // Some servers leave out the blank line after their last event.
            let earlier = self.failure.clone();
            self.push(Bytes::from_static(b"\n\n"));
            if matches!(&self.form, Form::Stream(_, fold) if !fold.is_complete()) {
                let cut = || Error::transport("the stream ended before the reply was complete");
                let reported = self.failure.take().filter(|error| error.cause.is_some());
                self.failure = Some(earlier.or(reported).unwrap_or_else(cut));
            }
        }
        let mut completion = match self.form {
            Form::Stream(_, fold) => Completion::from_body(self.api, fold.into_body()),
            Form::Other(head) => {
                let coding = head.headers.get(CONTENT_ENCODING);
                let (body, decoded) = encoding::decode(coding, self.held.concat().into());
                self.failure = self.failure.or(decoded.err());
                read_other(self.api, &head, body)
            }
            Form::Undecided | Form::Whole => match parse(&self.held.concat()) {
                Ok(json) => Completion::from_body(self.api, json),
                Err(error) => Completion { failure: Some(malformed(error)), ..Default::default() },
            },
        };
        completion.failure = self.failure.or(completion.failure);
        completion
    }
}

/// The state of one API's stream.
pub(crate) trait Fold: Send {
    /// Takes an event, and adds to `text` what it says to the user.
    fn take(&mut self, event: Value, text: &mut String);

    /// Takes `[DONE]`.
    fn done(&mut self) {}

    /// Whether the reply is whole, were the stream to end here.
    fn is_complete(&self) -> bool;

    /// Whether the event has come after which a client stops reading.
    fn is_over(&self) -> bool {
        self.is_complete()
    }

    fn into_body(self: Box<Self>) -> Value;
}

pub(crate) fn new_fold(api: Api) -> Box<dyn Fold> {
    match api {
        Api::Chat => Box::new(chat::Stream::default()),
        Api::Responses => Box::new(responses::Stream::default()),
        Api::Messages => Box::new(messages::Stream::default()),
    }
}

fn take(fold: &mut dyn Fold, data: &str, text: &mut String) -> Result<(), Error> {
    match data.trim() {
        "" => {}
        "[DONE]" => fold.done(),
        json => {
            let event: Value = serde_json::from_str(json).map_err(malformed)?;
            if !event.is_object() {
                return Err(malformed("an event is not a JSON object"));
            }
            let error = reported_error(&event);
            fold.take(event, text);
            return error.map_or(Ok(()), Err);
        }
    }
    Ok(())
}

/// Reads a body that has been decompressed, or is an error.
fn read_other(api: Api, head: &Head, body: Bytes) -> Completion {
    if head.status.is_success() {
        let mut plain = Assembler::new(api, &Head::default());
        plain.push(body);
        return plain.finish();
    }
    // What is worth a retry, and when, is as in the providers' own clients.
    let mut error = status_error(head.status, &String::from_utf8_lossy(&body));
    let told = head.headers.get("x-should-retry").and_then(|told| told.to_str().ok()?.parse().ok());
    error.retryable = told.unwrap_or(error.retryable || head.status == StatusCode::CONFLICT);
    if let Some(wait) = retry_after(&head.headers) {
        error = error.with_cause("retry_after_ms", wait.as_millis() as u64);
    }
    Completion {
        failure: Some(error),
        body: parse(&body).unwrap_or_default(),
        ..Default::default()
    }
}

fn parse(body: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body))
}

/// The error that a provider reports after status 200. `cause.error` holds it as it came.
fn reported_error(json: &Value) -> Option<Error> {
    let error = match &json["error"] {
        Value::Null if json["type"] == "error" => json,
        Value::Null => return None,
        error => error,
    };
    let said = error["message"].as_str().or(error.as_str());
    let said = said.map_or_else(|| error.to_string(), String::from);
    let message = format!("the provider reported an error: {said:.500}");
    let passes = ["type", "code"].iter().any(|key| PASSING.iter().any(|kind| error[key] == *kind));
    Some(Error::unavailable(message).retryable(passes).with_cause("error", error.clone()))
}

/// The errors that would have had a status worth a retry, had they come before the stream began.
const PASSING: [&str; 6] = [
    "api_error",
    "overloaded_error",
    "rate_limit_error",
    "rate_limit_exceeded",
    "server_error",
    "timeout_error",
];

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::transport(format!("the reply is malformed: {why}")).retryable(false)
}

/// The text of a `content` field, which is a string or a list of parts.
pub(crate) fn content_text(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        parts => list(parts)
            .filter_map(|part| part["text"].as_str().or(part["refusal"].as_str()))
            .collect(),
    }
}

pub(crate) fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A string as it stands, and any other value as JSON.
pub(crate) fn string(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The field `key` of `object`, made if need be. Unlike indexing, it cannot panic.
fn field<'a>(object: &'a mut Value, key: &str) -> &'a mut Value {
    if !object.is_object() {
        *object = Value::Object(Default::default());
    }
    if object.get(key).is_none() {
        return &mut object[key];
    }
    object.get_mut(key).expect("it was just seen")
}

/// Adds to a string or a list. Anything else is replaced, but not by null.
fn append(slot: &mut Value, more: Value) {
    match (slot, more) {
        (Value::String(text), Value::String(more)) => text.push_str(&more),
        (Value::Array(items), Value::Array(more)) => items.extend(more),
        (slot, more) if slot.is_null() || !more.is_null() => *slot = more,
        _ => {}
    }
}

/// Sets those of `newer`'s fields that say something.
fn update(object: &mut Value, newer: Value) {
    for (key, value) in entries(newer).filter(|(_, value)| !value.is_null() && value != "") {
        *field(object, &key) = value;
    }
}

fn entries(object: Value) -> impl Iterator<Item = (String, Value)> {
    match object {
        Value::Object(map) => map.into_iter(),
        _ => serde_json::Map::new().into_iter(),
    }
}

/// Moves the field `key` out of `object`.
fn remove(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().and_then(|map| map.shift_remove(key)).unwrap_or_default()
}

fn items(array: Value) -> Vec<Value> {
    match array {
        Value::Array(items) => items,
        _ => Vec::new(),
    }
}
