//! A finished call as a span of the GenAI conventions.

use jiff::Timestamp;
use pillion_bus::{CallInfo, Kind, Outcome};
use pillion_journal::{Journal, RECORDER_SOURCE, Scope, redact};
use pillion_wire::{Envelope, TraceParent};
use serde_json::{Value, json};
use uuid::fmt::Simple;

use crate::otlp::{Any, AnyValue, ArrayValue, KeyValue, Span, Status};

/// Collectors refuse large requests, so longer content is cut.
const CONTENT_LIMIT: usize = 64 << 10;

const INTERNAL: i32 = 1;
const CLIENT: i32 = 3;

/// What the call path keeps of a call. It holds on to no request's buffer.
pub struct Finished {
    id: Simple,
    span: TraceParent,
    parent: Option<u64>,
    run: String,
    kind: Kind,
    target: String,
    times: [Timestamp; 2],
    error: Option<String>,
    /// The bytes of its request and its result.
    pub size: usize,
}

impl Finished {
    pub fn new(call: &CallInfo, outcome: Outcome, last: &Envelope, ended: Timestamp) -> Self {
        let caller = call.request.trace().map(|caller| caller.span_id);
        Self {
            id: call.id.simple(),
            span: call.span(),
            parent: call.parent.map(|parent| parent.as_u64_pair().1).or(caller),
            run: call.run.to_string(),
            kind: call.kind,
            target: call.target.to_string(),
            times: [call.started, ended],
            size: call.request.payload.len() + last.payload.len(),
            error: match outcome {
                Outcome::Completed => None,
                Outcome::Cancelled => Some("cancelled".into()),
                Outcome::Failed => last.error().map(|error| error.code.as_str().into()),
            },
        }
    }

    /// The span, with what the record says of the call. If that cannot be read, it goes without.
    pub async fn span(self, journal: &Journal, content: bool) -> Span {
        let read = async |part: &str| {
            let wanted = content || self.kind == Kind::Model;
            let id = wanted.then(|| format!("{}/{part}", self.id))?;
            let event = journal.event(&id, None, Some(RECORDER_SOURCE), &Scope::All);
            serde_json::from_str::<Value>(event.await.ok()??.data?.get()).ok()
        };
        let (begin, end) = tokio::join!(read("started"), read("ended"));
        let (begin, end) = (begin.unwrap_or_default(), end.unwrap_or_default());

        let name = redact::text(end["model"].as_str().unwrap_or(&self.target));
        let (operation, key) = match self.kind {
            Kind::Model => ("chat", "gen_ai.request.model"),
            Kind::Tool => ("execute_tool", "gen_ai.tool.name"),
            Kind::Agent => ("invoke_agent", "gen_ai.agent.name"),
        };
        // The conventions want the owner of the API, as far as the client knows.
        let provider =
            begin["api"].as_str().map(|api| if api == "messages" { "anthropic" } else { "openai" });
        // A provider's error is a reply to the bus, and a failure only in the record.
        let error = self.error.as_deref().or(end["error_type"].as_str());
        let mut attributes = vec![
            ("gen_ai.operation.name", json!(operation)),
            (key, json!(name)),
            ("gen_ai.provider.name", json!(provider)),
            (crate::CALL_ID, json!(self.id.to_string())),
            (crate::RUN_ID, json!(self.run)),
            ("error.type", json!(error)),
            (
                "gen_ai.response.id",
                json!(end["output"]["id"].as_str().filter(|_| self.kind == Kind::Model)),
            ),
            (
                "gen_ai.response.finish_reasons",
                json!(end["finish_reason"].as_str().map(|why| [why])),
            ),
            ("gen_ai.usage.input_tokens", end["input_tokens"].clone()),
            ("gen_ai.usage.output_tokens", end["output_tokens"].clone()),
            ("gen_ai.usage.cache_read.input_tokens", end["cached_tokens"].clone()),
        ];
        if content {
            attributes.extend(self.content(&begin, &end));
        }
        // An error's message may quote the content.
        let message = end["detail"].as_str().filter(|_| content).map(cut).unwrap_or_default();
        let [start_time_unix_nano, end_time_unix_nano] =
            self.times.map(|time| time.as_nanosecond() as u64);
        Span {
            trace_id: self.span.trace_id.to_be_bytes().into(),
            span_id: self.span.span_id.to_be_bytes().into(),
            parent_span_id: self
                .parent
                .map(|parent| parent.to_be_bytes().into())
                .unwrap_or_default(),
            name: format!("{operation} {name}"),
            kind: if self.kind == Kind::Tool { INTERNAL } else { CLIENT },
            start_time_unix_nano,
            end_time_unix_nano,
            attributes: attributes
                .into_iter()
                .filter_map(|(key, value)| Some(KeyValue::new(key, any(value)?)))
                .collect(),
            events: Vec::new(),
            status: error.map(|_| Status { code: Status::ERROR, message }),
        }
    }

    fn content(&self, begin: &Value, end: &Value) -> [(&'static str, Value); 2] {
        let (input, output) = match self.kind {
            Kind::Tool => {
                let (arguments, result) = (text(&begin["arguments"]), text(&end["output"]));
                return [
                    ("gen_ai.tool.call.arguments", json!(arguments)),
                    ("gen_ai.tool.call.result", json!(result)),
                ];
            }
            Kind::Model => (&begin["prompt"], &end["content"]),
            Kind::Agent => {
                let words = |payload| Value::get(payload, "text").unwrap_or(payload);
                (words(&begin["input"]), words(&end["output"]))
            }
        };
        let said = |value| text(value).map(|text| json!({"type": "text", "content": text}));
        let asked = end["tool_calls"].as_array().into_iter().flatten().map(|call| {
            json!({"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": text(&call["arguments"])})
        });
        let parts: Vec<_> = said(output).into_iter().chain(asked).collect();
        let reason = end["finish_reason"].as_str().unwrap_or("stop");
        let input = said(input).map(|part| json!([{"role": "user", "parts": [part]}]).to_string());
        let output = (!parts.is_empty()).then(|| {
            json!([{"role": "assistant", "parts": parts, "finish_reason": reason}]).to_string()
        });
        [("gen_ai.input.messages", json!(input)), ("gen_ai.output.messages", json!(output))]
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => (!text.is_empty()).then(|| cut(text)),
        other => Some(cut(&other.to_string())),
    }
}

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(CONTENT_LIMIT)].into()
}

fn any(value: Value) -> Option<Any> {
    match value {
        Value::String(text) => Some(Any::Text(text.into())),
        Value::Array(items) => {
            let values = items.into_iter().map(|item| AnyValue { value: any(item) }).collect();
            Some(Any::Array(ArrayValue { values }))
        }
        other => other.as_i64().map(Any::Int),
    }
}
