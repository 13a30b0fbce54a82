//! Reads what a span says of a call, in the GenAI conventions or in those of OpenLLMetry,
//! OpenInference and the AI SDK.

use jiff::Timestamp;
use pillion_journal::StepKind;
use serde_json::{Map, Value};

use super::messages::{self, Message};
use crate::otlp::{self, ExportRequest, Status};

/// The spans of one request.
#[derive(Default)]
pub struct Batch {
    pub spans: Vec<Span>,
    /// For each span that cannot be used, why.
    pub rejected: Vec<&'static str>,
}

pub struct Span {
    pub trace: u128,
    pub id: u64,
    pub parent: Option<u64>,
    pub name: String,
    /// The program that it comes from, and the library that made it.
    pub service: Option<String>,
    pub library: String,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The type and the message of its error.
    pub failure: Option<(String, String)>,
    /// Only a GenAI span has one.
    pub call: Option<Box<Call>>,
}

pub struct Call {
    pub kind: StepKind,
    /// The model, tool or agent.
    pub name: String,
    /// A tool's arguments and result, or an agent's input and output that are not messages.
    pub arguments: Option<Value>,
    pub result: Option<Value>,
    pub input: Vec<Message>,
    pub output: Vec<Message>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub finish_reason: Option<String>,
    pub response_id: Option<String>,
    pub tool_call_id: Option<String>,
    pub conversation: Option<String>,
    /// The call and the run that it is, if a Pillion node exported it.
    pub exported: Option<(String, String)>,
}

/// The attributes of a span or of a span event.
pub struct Attributes(pub Map<String, Value>);

impl Batch {
    pub fn read(request: ExportRequest) -> Self {
        let mut batch = Self::default();
        for from in request.resource_spans {
            let resource = Attributes(otlp::object(from.resource.unwrap_or_default().attributes));
            let service = resource.text(&["service.name"]).map(label);
            for scoped in from.scope_spans {
                let library = label(scoped.scope.unwrap_or_default().name);
                for span in scoped.spans {
                    match Span::read(span, service.clone(), library.clone()) {
                        Ok(span) => batch.spans.push(span),
                        Err(why) => batch.rejected.push(why),
                    }
                }
            }
        }
        batch
    }
}

impl Span {
    fn read(
        span: otlp::Span,
        service: Option<String>,
        library: String,
    ) -> Result<Self, &'static str> {
        let span_id =
            |id: Vec<u8>| id.try_into().ok().map(u64::from_be_bytes).filter(|&id| id != 0);
        let trace = span.trace_id.try_into().ok().map(u128::from_be_bytes).filter(|&id| id != 0);
        let trace = trace.ok_or("a trace id must have 16 bytes, not all zero")?;
        let id = span_id(span.span_id).ok_or("a span id must have 8 bytes, not all zero")?;
        let (start, end) = (time(span.start_time_unix_nano)?, time(span.end_time_unix_nano)?);

        let attributes = Attributes(otlp::object(span.attributes));
        let events = span.events.into_iter();
        let events: Vec<_> =
            events.map(|e| (e.name, Attributes(otlp::object(e.attributes)))).collect();
        let failure = failure(span.status.unwrap_or_default(), &attributes, &events);
        let call = Call::read(&span.name, &library, &attributes, &events).map(Box::new);
        let parent = span_id(span.parent_span_id).filter(|&parent| parent != id);
        let (name, end) = (label(span.name), end.max(start));
        Ok(Self { trace, id, parent, name, service, library, start, end, failure, call })
    }
}

impl Call {
    fn read(
        span: &str,
        library: &str,
        of: &Attributes,
        events: &[(String, Attributes)],
    ) -> Option<Self> {
        let kind = kind(of)?;
        let names: &[&str] = match kind {
            StepKind::Model => &[
                "gen_ai.request.model",
                "llm.model_name",
                "embedding.model_name",
                "gen_ai.response.model",
                "ai.model.id",
            ],
            StepKind::Tool => {
                &["gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name"]
            }
            StepKind::Agent => &[
                "gen_ai.agent.name",
                "gen_ai.workflow.name",
                "agent.name",
                "traceloop.entity.name",
                "ai.telemetry.functionId",
            ],
        };
        let (input, output) = messages::read(of, events);
        let mut call = Self {
            kind,
            name: label(of.text(names).unwrap_or_else(|| span.into())),
            arguments: of.json(&[
                "gen_ai.tool.call.arguments",
                "tool_arguments",
                "ai.toolCall.args",
                "input.value",
                "traceloop.entity.input",
            ]),
            result: of.json(&[
                "gen_ai.tool.call.result",
                "tool_response",
                "ai.toolCall.result",
                "output.value",
                "traceloop.entity.output",
            ]),
            input_tokens: of.count(&[
                "gen_ai.usage.input_tokens",
                "gen_ai.usage.prompt_tokens",
                "llm.token_count.prompt",
            ]),
            output_tokens: of.count(&[
                "gen_ai.usage.output_tokens",
                "gen_ai.usage.completion_tokens",
                "llm.token_count.completion",
            ]),
            cached_tokens: of.count(&[
                "gen_ai.usage.cache_read.input_tokens",
                "gen_ai.usage.cache_read_input_tokens",
                "llm.token_count.prompt_details.cache_read",
            ]),
            finish_reason: of.text(&[
                "gen_ai.response.finish_reasons",
                "gen_ai.completion.0.finish_reason",
                "llm.finish_reason",
            ]),
            response_id: of.text(&["gen_ai.response.id"]),
            tool_call_id: of.text(&["gen_ai.tool.call.id", "ai.toolCall.id"]),
            conversation: of.text(&["gen_ai.conversation.id", "session.id"]),
            exported: of
                .text(&[crate::CALL_ID])
                .zip(of.text(&[crate::RUN_ID]))
                .filter(|_| library == crate::SCOPE),
            input,
            output,
        };
        // Some libraries give a tool's arguments and result as a message each.
        if kind == StepKind::Tool {
            call.arguments = call.arguments.or_else(|| messages::text(&call.input).map(unpacked));
            call.result = call.result.or_else(|| messages::text(&call.output).map(Value::from));
        }
        Some(call)
    }
}

impl Attributes {
    /// The first of `keys` that holds some text, or a list that begins with it.
    pub fn text(&self, keys: &[&str]) -> Option<String> {
        let texts = self.values(keys).filter_map(|value| value.get(0).unwrap_or(value).as_str());
        texts.map(str::trim).find(|text| !text.is_empty()).map(Into::into)
    }

    /// The first of `keys` that is there. Libraries write structure as JSON within a string.
    pub fn json(&self, keys: &[&str]) -> Option<Value> {
        self.values(keys).next().map(|value| value.as_str().map_or_else(|| value.clone(), unpacked))
    }

    fn count(&self, keys: &[&str]) -> Option<u64> {
        let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
        self.values(keys).filter_map(number).find(|&count| count >= 0.0).map(|count| count as u64)
    }

    fn values<'a>(&'a self, keys: &'a [&str]) -> impl Iterator<Item = &'a Value> {
        keys.iter().filter_map(|key| self.0.get(*key)).filter(|value| !value.is_null())
    }
}

/// The object or the list that `text` spells, or else the text.
pub fn unpacked(text: impl AsRef<str>) -> Value {
    // It is stored a few levels down, and the journal takes no more than a hundred.
    const DEPTH: usize = 64;
    fn fits(value: &Value, depth: usize) -> bool {
        match value {
            Value::Array(items) => depth > 0 && items.iter().all(|item| fits(item, depth - 1)),
            Value::Object(items) => depth > 0 && items.values().all(|item| fits(item, depth - 1)),
            _ => true,
        }
    }
    let text = text.as_ref();
    let value = text.trim_start().starts_with(['{', '[']).then(|| serde_json::from_str(text).ok());
    value.flatten().filter(|value| fits(value, DEPTH)).unwrap_or_else(|| text.into())
}

fn kind(of: &Attributes) -> Option<StepKind> {
    let declared = [
        "gen_ai.operation.name",
        "openinference.span.kind",
        "traceloop.span.kind",
        "ai.operationId",
        "llm.request.type",
    ];
    let Some(operation) = of.text(&declared) else {
        return of.text(&["gen_ai.request.model"]).map(|_| StepKind::Model);
    };
    match operation.to_ascii_lowercase().rsplit('.').next()? {
        "chat" | "text_completion" | "generate_content" | "embeddings" | "llm" | "embedding"
        | "completion" | "responses" | "dogenerate" | "dostream" | "doembed" => {
            Some(StepKind::Model)
        }
        "execute_tool" | "tool" | "toolcall" => Some(StepKind::Tool),
        "invoke_agent" | "invoke_workflow" | "agent" | "workflow" | "generatetext"
        | "streamtext" | "generateobject" | "streamobject" => Some(StepKind::Agent),
        _ => None,
    }
}

fn failure(
    status: Status,
    of: &Attributes,
    events: &[(String, Attributes)],
) -> Option<(String, String)> {
    let kind = of.text(&["error.type"]);
    if status.code != Status::ERROR && kind.is_none() {
        return None;
    }
    let thrown = |key| events.iter().rev().find_map(|(_, event)| event.text(&[key]));
    let kind = kind.or_else(|| thrown("exception.type")).unwrap_or_else(|| "error".into());
    let said = Some(status.message).filter(|message| !message.is_empty());
    let detail = said.or_else(|| thrown("exception.message")).unwrap_or_else(|| kind.clone());
    Some((kind, detail))
}

fn time(nanos: u64) -> Result<Timestamp, &'static str> {
    let known =
        (1..i64::MAX as u64).contains(&nanos).then(|| Timestamp::from_nanosecond(nanos.into()));
    known.and_then(Result::ok).ok_or("a span needs a start and an end, in the years 1970 to 2261")
}

/// A name is repeated in many events, so it is kept short.
fn label(name: String) -> String {
    name.chars().take(256).collect()
}
