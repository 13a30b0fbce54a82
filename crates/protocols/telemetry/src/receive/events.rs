//! Writes spans as events, in the shapes that recorded calls have.

use jiff::Timestamp;
use pillion_journal::{Actor, Context, Event, SPAN_SOURCE, Source, StepKind};
use serde_json::{Value, json};

use super::messages;
use super::span::{Call, Span};

/// Stands for a span whose call is already counted.
pub const MERGED: &str = "span.merged";

/// Writes the events of one trace.
pub struct Writer<'a> {
    pub project: &'a str,
    pub run: &'a str,
    pub actor: &'a str,
    pub trace: &'a str,
    /// Whether the run has recorded calls, which give it a better title than a span's name.
    pub recorded: bool,
}

impl Writer<'_> {
    /// A source's ids are shared by all projects, so they begin with the project.
    pub fn id(&self, span: u64, part: &str) -> String {
        format!("{}/{}/{span:016x}/{part}", self.project, self.trace)
    }

    /// The start and the end of a call, beneath the event `parent`.
    pub fn call(&self, span: &Span, call: &Call, parent: String) -> [Event; 2] {
        let (noun, verb) =
            (call.kind.name(), if span.failure.is_some() { "failed" } else { "completed" });
        let started =
            self.event(span, "started", &format!("{noun}.started"), span.start, begin(span, call));
        let ended = self.event(span, "ended", &format!("{noun}.{verb}"), span.end, end(span, call));
        let first = started.event_id.clone();
        [beneath(parent, started), beneath(first, ended)]
    }

    /// What a span adds to the call that the event `same_as` begins.
    pub fn merged(&self, span: &Span, call: &Call, same_as: String) -> Event {
        let data = json!({"same_as": same_as, "kind": call.kind});
        let data = joined(joined(about(span, call), data), failure(span, "detail"));
        beneath(same_as, self.event(span, "ended", MERGED, span.end, data))
    }

    /// The start, answer and end of the run that `root` spans.
    pub fn run(&self, root: &Span, task: Option<&str>, answer: Option<&str>) -> Vec<Event> {
        let agent = root.call.as_ref().filter(|call| call.kind == StepKind::Agent);
        let agent = agent.map(|agent| &agent.name).or(root.service.as_ref());
        let title = (task.is_none() && !self.recorded).then_some(&root.name);
        let data = json!({"title": title, "prompt": task, "agent_id": agent});
        let started = self.event(root, "run.started", "run.started", root.start, data);
        let answer =
            answer.filter(|_| root.failure.is_none()).map(|answer| json!({"answer": answer}));
        let summary =
            answer.map(|data| self.event(root, "summary", "agent.summary", root.end, data));
        let kind = if root.failure.is_some() { "run.failed" } else { "run.completed" };
        let ended = self.event(root, "run.ended", kind, root.end, failure(root, "error"));
        [Some(started), summary, Some(ended)].into_iter().flatten().collect()
    }

    fn event(&self, span: &Span, part: &str, kind: &str, at: Timestamp, mut data: Value) -> Event {
        data.as_object_mut().into_iter().for_each(|data| data.retain(|_, value| !value.is_null()));
        let source = Source {
            id: SPAN_SOURCE.into(),
            integration: "opentelemetry".into(),
            ..Source::default()
        };
        let context = Context {
            project: self.project.into(),
            run: self.run.into(),
            task: self.trace.into(),
            actor: Actor { id: self.actor.into(), ..Actor::default() },
            ..Context::default()
        };
        let (event_id, data) =
            (self.id(span.id, part), serde_json::value::to_raw_value(&data).ok());
        Event { event_id, occurred_at: at, context, data, ..Event::new(source, kind) }
    }
}

/// What the person asked of a model or an agent.
pub fn prompt(call: &Call) -> Option<&str> {
    let typed = messages::text(call.input.iter().filter(|message| message.role == "user"));
    typed.or_else(|| call.arguments.as_ref()?.as_str()).filter(|_| call.kind != StepKind::Tool)
}

/// What a model or an agent answered, unless it asked for tools.
pub fn answer(call: &Call) -> Option<&str> {
    let said = call.output.last().filter(|message| message.tool_calls.is_empty());
    messages::text(said)
        .or_else(|| call.result.as_ref()?.as_str())
        .filter(|_| call.kind != StepKind::Tool)
}

fn about(span: &Span, call: &Call) -> Value {
    json!({
        "operation_id": format!("{:016x}", span.id),
        call.kind.name(): call.name,
        "parent_span_id": span.parent.map(|parent| format!("{parent:016x}")),
        "tool_call_id": call.tool_call_id,
    })
}

fn begin(span: &Span, call: &Call) -> Value {
    let (key, input) = match call.kind {
        StepKind::Tool => ("arguments", json!(call.arguments)),
        _ if call.input.is_empty() => ("input", json!(call.arguments)),
        _ => ("input", json!(call.input)),
    };
    let data = json!({
        "prompt": prompt(call),
        "input_status": unavailable(call, &input),
        key: input,
        "conversation_id": call.conversation,
        "service": span.service,
        "library": span.library,
    });
    joined(about(span, call), data)
}

fn end(span: &Span, call: &Call) -> Value {
    let reply = call.output.last().filter(|_| call.kind != StepKind::Tool);
    let mut data = match reply {
        Some(reply) => json!({
            "content": reply.content,
            "tool_calls": reply.tool_calls,
            "tool_call_count": reply.tool_calls.len(),
            "messages": (call.output.len() > 1 || !reply.parts.is_empty()).then_some(&call.output),
        }),
        None if span.failure.is_some() => json!({"output": call.result}),
        None => {
            json!({"output_status": unavailable(call, &json!(call.result)), "output": call.result})
        }
    };
    // An agent's tokens are those of its model calls over again.
    if call.kind == StepKind::Model {
        let total = call.input_tokens.zip(call.output_tokens).map(|(a, b)| a.saturating_add(b));
        let usage = json!({
            "finish_reason": call.finish_reason,
            "response_id": call.response_id,
            "input_tokens": call.input_tokens,
            "output_tokens": call.output_tokens,
            "total_tokens": total,
            "cached_tokens": call.cached_tokens,
        });
        data = joined(data, usage);
    }
    data["duration_ms"] = span.end.duration_since(span.start).as_millis_f64().into();
    joined(joined(about(span, call), data), failure(span, "detail"))
}

fn failure(span: &Span, key: &str) -> Value {
    let (kind, detail) = span.failure.clone().unzip();
    json!({"error_type": kind, key: detail})
}

/// An agent's messages are those of its calls, which speak for themselves.
fn unavailable(call: &Call, content: &Value) -> Option<&'static str> {
    (content.is_null() && call.kind != StepKind::Agent).then_some("unavailable")
}

fn joined(mut data: Value, more: Value) -> Value {
    if let (Some(data), Value::Object(more)) = (data.as_object_mut(), more) {
        data.extend(more);
    }
    data
}

fn beneath(parent: String, mut event: Event) -> Event {
    event.context.parent_event_id = parent;
    event
}
