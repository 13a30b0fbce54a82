//! A call's context, as HTTP headers carry it.

use std::time::Duration;

use axum::response::Response;
use http::{HeaderName, HeaderValue};
use pillion_bus::Link;
use pillion_wire::{Envelope, Error, RunId, Text, TraceParent};

use crate::server::{Operation, Request};

/// Names the run that a call joins, and on a reply the run that it was recorded in.
pub const RUN_ID: HeaderName = HeaderName::from_static("x-run-id");

/// The bus request that carries `envelope` in the context that the headers of `request` give.
///
/// The actor is the token's subject and the tenant is the bus's, whatever a header says. An empty
/// header counts as absent, and so does a `traceparent` that is not valid.
pub fn read(request: &Request, envelope: Envelope) -> Result<pillion_bus::Request, Error> {
    let mut call = pillion_bus::Request::from(envelope);
    call.actor = Some(request.caller.subject.clone());
    let envelope = &mut call.envelope;
    // A request has few headers, so one pass costs less than a lookup for each name.
    for (name, value) in request.head.headers.iter().filter(|(_, value)| !value.is_empty()) {
        match name.as_str() {
            "x-trace-id" => envelope.trace_id = Some(text(name, value)?),
            "x-session-id" => envelope.session_id = Some(text(name, value)?),
            "x-conversation-id" => envelope.conversation_id = Some(text(name, value)?),
            "x-user-id" => envelope.user_id = Some(text(name, value)?),
            "x-channel" => envelope.channel = Some(text(name, value)?),
            "x-traceparent" => envelope.traceparent = trace(value).or(envelope.traceparent.take()),
            "traceparent" if envelope.traceparent.is_none() => envelope.traceparent = trace(value),
            "x-run-id" => call.run = Some((RunId::new(text(name, value)?)?, Link::Named)),
            "x-timeout" => call.timeout = Some(seconds(name, value)?),
            "x-idle-timeout" => call.idle_timeout = Some(seconds(name, value)?),
            _ => {}
        }
    }
    Ok(call)
}

/// Adds the headers that [`read`] takes to a route's description.
pub fn described(operation: &mut Operation) -> &mut Operation {
    operation
        .header("x-run-id", "The call joins this run, or starts it.")
        .header("x-timeout", "Seconds for the whole call.")
        .header("x-idle-timeout", "Seconds to wait for each frame of a stream.")
        .header("traceparent", "W3C trace context.")
        .header("x-traceparent", "W3C trace context, which wins over `traceparent`.");
    for name in ["x-session-id", "x-conversation-id", "x-user-id", "x-channel", "x-trace-id"] {
        operation.header(name, "Sets the envelope's field of that name.");
    }
    operation
}

/// Names `run`, if the call is recorded, on its `response`.
pub fn name_run(mut response: Response, run: Option<&RunId>) -> Response {
    if let Some(Ok(run)) = run.map(|run| HeaderValue::from_bytes(run.as_bytes())) {
        response.headers_mut().insert(RUN_ID, run);
    }
    response
}

/// Every frame of a reply repeats these values, so they are kept short.
const TEXT_LIMIT: usize = 1024;

const LONGEST_TIMEOUT: f64 = 86_400.0;

fn text(name: &HeaderName, value: &HeaderValue) -> Result<Text, Error> {
    match str::from_utf8(value.as_bytes()) {
        Ok(text) if text.len() <= TEXT_LIMIT => Ok(text.into()),
        _ => Err(Error::invalid(format!("{name} must be UTF-8 of at most {TEXT_LIMIT} bytes"))),
    }
}

fn trace(value: &HeaderValue) -> Option<Text> {
    TraceParent::parse(value.to_str().ok()?).map(|parent| parent.to_string().into())
}

fn seconds(name: &HeaderName, value: &HeaderValue) -> Result<Duration, Error> {
    match value.to_str().ok().and_then(|text| text.parse().ok()) {
        Some(seconds) if seconds > 0.0 && seconds <= LONGEST_TIMEOUT => {
            Ok(Duration::from_secs_f64(seconds))
        }
        _ => Err(Error::invalid(format!(
            "{name} must be a number of seconds above 0 and at most {LONGEST_TIMEOUT}"
        ))),
    }
}
