//! An agent behind an endpoint that takes one message and streams its answer. What OpenClaw and
//! QwenPaw have in common is here.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Method};
use pillion_bus::bridge::{Bridge, Context};
use pillion_bus::{Call, Target};
use pillion_edge::client::{Url, success};
use pillion_wire::{Code, Envelope, Error, event_type};
use serde_json::{Map, Value, json};

use super::settings::Mappings;
use crate::assemble::{Events, ToolCall, string};
use crate::upstream::Upstream;
use crate::{BODY_LIMIT, encoding};

/// What one product does its own way.
pub trait Backend: Send + Sync + 'static {
    type Reader: Reader;

    const NAME: &str;
    /// Marks the metadata keys that go into the body, unless the config names another prefix.
    const PREFIX: &str;
    /// The fields of a failure that are searched for words, and its own word for a bad request.
    const FAILURE_FIELDS: &[&str];
    const INVALID: &str;

    /// Writes the reserved keys of the body, and adds the call's own headers.
    fn request(&self, turn: &Turn, headers: &mut HeaderMap) -> Result<Map<String, Value>, Error>;
}

/// The state of one answer.
pub trait Reader: Default + Send {
    /// The failure that `event` reports.
    fn failure(event: &Value) -> Option<&Value> {
        event.get("error").filter(|error| !error.is_null())
    }

    /// Takes an event. `text` is the answer so far, to be added to.
    fn take(&mut self, event: &Value, text: &mut String, calls: &mut Vec<ToolCall>) -> Flow;

    /// Whether a body that ends here without `[DONE]` has been cut.
    fn is_cut(&self) -> bool;

    /// The tool calls that are whole only at the end.
    fn finish(self) -> Vec<ToolCall> {
        Vec::new()
    }
}

#[derive(PartialEq)]
pub enum Flow {
    More,
    End,
}

/// What the caller said.
pub struct Turn<'a> {
    pub text: String,
    pub session: Option<&'a str>,
    /// The metadata under the prefix, without it.
    pub metadata: Map<String, Value>,
}

pub struct Endpoint<B> {
    pub backend: B,
    pub url: Url,
    pub headers: HeaderMap,
    /// The keys of the body that neither payload nor metadata may set.
    pub reserved: [&'static str; 4],
    pub mappings: Mappings,
    pub patience: Duration,
    pub timeout: Duration,
}

pub struct ChatBridge<B>(pub Arc<Endpoint<B>>);

impl<B: Backend> Bridge for ChatBridge<B> {
    async fn start(&mut self, context: &Context) -> Result<(), Error> {
        let endpoint = Arc::clone(&self.0);
        let field = endpoint.text_field();
        let schema = json!({"type": "object", "properties": {field: {"type": "string"}}, "required": [field]});
        let target = Target::agent(context.name().text().clone())?
            .description(format!("An agent of {}", B::NAME))
            .input_schema(schema)
            .timeout(endpoint.timeout);
        context.serve(target, move |call| Arc::clone(&endpoint).answer(call)).await
    }
}

impl<B: Backend> Endpoint<B> {
    async fn answer(self: Arc<Self>, call: Call) -> Result<Value, Error> {
        let (headers, body) = self.request(&call)?;
        let sent = Upstream::send(Method::POST, self.url.clone(), headers, body, self.patience);
        let mut upstream = sent.await.map_err(by_contract)?;
        upstream.response = success(upstream.response).await.map_err(by_contract)?;

        let (mut reader, mut events) = (B::Reader::default(), Events::default());
        let (mut text, mut calls, mut raw, mut size) = (String::new(), Vec::new(), Value::Null, 0);
        'body: loop {
            let chunk = upstream.chunk().await?;
            let ended = chunk.is_none();
            // The last event may lack its blank line.
            let chunk = chunk.unwrap_or(Bytes::from_static(b"\n\n"));
            size += chunk.len();
            if size > BODY_LIMIT {
                return Err(encoding::too_large());
            }
            for data in events.push(chunk) {
                let data = data?;
                if data.trim() == "[DONE]" {
                    break 'body;
                }
                let Ok(event) = serde_json::from_str(&data) else { continue };
                raw = event;
                if let Some(failure) = B::Reader::failure(&raw) {
                    return Err(classify::<B>(failure));
                }
                let (said, called) = (text.len(), calls.len());
                let flow = reader.take(&raw, &mut text, &mut calls);
                if text.len() > said {
                    call.delta(json!({"delta": text[said..]})).await?;
                }
                announce(&call, &calls[called..]).await?;
                if flow == Flow::End {
                    break 'body;
                }
            }
            if ended && (raw.is_null() || reader.is_cut()) {
                return Err(Error::transport(format!("the stream of {} was cut short", B::NAME)));
            } else if ended {
                break;
            }
        }
        let late = reader.finish();
        announce(&call, &late).await?;
        calls.extend(late);
        let mut last = json!({"text": text, "raw": raw});
        if !calls.is_empty() {
            last["tool_calls"] = json!(calls);
        }
        Ok(last)
    }

    fn request(&self, call: &Call) -> Result<(HeaderMap, String), Error> {
        let (request, field) = (call.request(), self.text_field());
        let mut payload: Map<String, Value> = call.payload().decode().unwrap_or_default();
        let text = payload.shift_remove(field).filter(|text| !text.is_null());
        let needed = || Error::invalid(format!("the payload must be an object with `{field}`"));
        let prefix = self.mappings.metadata_prefix.as_deref().filter(|prefix| !prefix.is_empty());
        let ours = request.metadata.iter().filter(|(key, _)| !key.starts_with("acp."));
        let metadata = ours.filter_map(|(key, value)| {
            Some((key.strip_prefix(prefix.unwrap_or(B::PREFIX))?.to_owned(), value.clone()))
        });
        let turn = Turn {
            text: string(&text.ok_or_else(needed)?),
            session: request.session_id.as_deref(),
            metadata: metadata.collect(),
        };

        let mut headers = self.headers.clone();
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        if let Ok(span) = call.info().span().to_string().try_into() {
            headers.insert("traceparent", span);
        }
        let mut body = self.backend.request(&turn, &mut headers)?;
        let others = turn.metadata.into_iter().chain(payload);
        body.extend(others.filter(|(key, _)| !self.reserved.contains(&key.as_str())));
        Ok((headers, Value::Object(body).to_string()))
    }

    fn text_field(&self) -> &str {
        self.mappings.text_field.as_deref().unwrap_or("text")
    }
}

async fn announce(call: &Call, tools: &[ToolCall]) -> Result<(), Error> {
    for tool in tools {
        call.send(Envelope::new(event_type::TOOL_CALL, json!(tool))).await?;
    }
    Ok(())
}

/// The codes of `openagentio.bridge/v1` are coarser than the bus's usual ones.
fn by_contract(mut error: Error) -> Error {
    match error.cause.as_ref().and_then(|cause| cause.get("status")?.as_u64()) {
        Some(401 | 403) => {}
        Some(400..500) => error.code = Code::InvalidRequest,
        Some(500..) => error.code = Code::TransportFailure,
        None if error.code == Code::AgentUnavailable => return Error::transport(error.message),
        _ => {}
    }
    error
}

fn classify<B: Backend>(failure: &Value) -> Error {
    let words = match failure {
        Value::Object(_) => {
            B::FAILURE_FIELDS.iter().map(|key| string(&failure[key]) + " ").collect()
        }
        other => string(other),
    };
    let has = |any: &[&str]| any.iter().any(|word| words.to_lowercase().contains(word));
    let code = if has(&["auth", "permission", "forbidden"]) {
        Code::AuthFailure
    } else if has(&["invalid", "validation", "bad_request", B::INVALID]) {
        Code::InvalidRequest
    } else {
        Code::AgentUnavailable
    };
    let said = string(failure.get("message").unwrap_or(failure));
    Error::new(code, format!("{} failed: {said:.500}", B::NAME))
}
