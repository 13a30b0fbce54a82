//! Writes spans as events, in the shapes that recorded calls have.

use jiff::Timestamp;
use pillion_journal::derive::Object;
use pillion_journal::{Actor, Context, Event, SPAN_SOURCE, Source, StepKind};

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
        let data = about(span, call).with("same_as", &same_as).with("kind", call.kind);
        let data = failure(data, span, "detail");
        beneath(same_as, self.event(span, "ended", MERGED, span.end, data))
    }

    /// The start, answer and end of the run that `root` spans.
    pub fn run(&self, root: &Span, task: Option<&str>, answer: Option<&str>) -> Vec<Event> {
        let agent = root.call.as_ref().filter(|call| call.kind == StepKind::Agent);
        let agent = agent.map(|agent| &agent.name).or(root.service.as_ref());
        let title = (task.is_none() && !self.recorded).then_some(&root.name);
        let data =
            Object::default().maybe("title", title).maybe("prompt", task).maybe("agent_id", agent);
        let started = self.event(root, "run.started", "run.started", root.start, data);
        let answer = answer
            .filter(|_| root.failure.is_none())
            .map(|text| Object::default().with("answer", text));
        let summary =
            answer.map(|data| self.event(root, "summary", "agent.summary", root.end, data));
        let kind = if root.failure.is_some() { "run.failed" } else { "run.completed" };
        let data = failure(Object::default(), root, "error");
        let ended = self.event(root, "run.ended", kind, root.end, data);
        [Some(started), summary, Some(ended)].into_iter().flatten().collect()
    }

    fn event(&self, span: &Span, part: &str, kind: &str, at: Timestamp, data: Object) -> Event {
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
        let (event_id, data) = (self.id(span.id, part), data.finish());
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

fn about(span: &Span, call: &Call) -> Object {
    Object::default()
        .with("operation_id", format_args!("{:016x}", span.id))
        .with(call.kind.name(), &call.name)
        .maybe("parent_span_id", span.parent.map(|parent| format!("{parent:016x}")))
        .maybe("tool_call_id", call.tool_call_id.as_ref())
}

fn begin(span: &Span, call: &Call) -> Object {
    let data = about(span, call).maybe("prompt", prompt(call));
    let data = match (call.kind, &call.arguments) {
        (StepKind::Tool, Some(arguments)) => data.with("arguments", arguments),
        (StepKind::Model | StepKind::Agent, _) if !call.input.is_empty() => {
            data.with("input", &call.input)
        }
        (_, Some(arguments)) => data.with("input", arguments),
        (_, None) => data.maybe("input_status", unavailable(call)),
    };
    data.maybe("conversation_id", call.conversation.as_ref())
        .maybe("service", span.service.as_ref())
        .with("library", &span.library)
}

fn end(span: &Span, call: &Call) -> Object {
    let (data, reply) = (about(span, call), call.output.last());
    let mut data = match (reply.filter(|_| call.kind != StepKind::Tool), &call.result) {
        (Some(reply), _) => {
            let has_more = call.output.len() > 1 || !reply.parts.is_empty();
            data.with("content", &reply.content)
                .with("tool_calls", &reply.tool_calls)
                .with("tool_call_count", reply.tool_calls.len())
                .maybe("messages", has_more.then_some(&call.output))
        }
        (None, Some(result)) => data.with("output", result),
        (None, None) => {
            data.maybe("output_status", unavailable(call).filter(|_| span.failure.is_none()))
        }
    };
    // An agent's tokens are those of its model calls over again.
    if call.kind == StepKind::Model {
        let total = call.input_tokens.zip(call.output_tokens).map(|(a, b)| a.saturating_add(b));
        data = data
            .maybe("finish_reason", call.finish_reason.as_ref())
            .maybe("response_id", call.response_id.as_ref())
            .maybe("input_tokens", call.input_tokens)
            .maybe("output_tokens", call.output_tokens)
            .maybe("total_tokens", total)
            .maybe("cached_tokens", call.cached_tokens);
    }
    let took = span.end.duration_since(span.start).as_millis_f64();
    failure(data.with("duration_ms", took), span, "detail")
}

fn failure(data: Object, span: &Span, key: &str) -> Object {
    let Some((kind, detail)) = &span.failure else { return data };
    data.with("error_type", kind).with(key, detail)
}

/// An agent's messages are those of its calls, which speak for themselves.
fn unavailable(call: &Call) -> Option<&'static str> {
    (call.kind != StepKind::Agent).then_some("unavailable")
}

fn beneath(parent: String, mut event: Event) -> Event {
    event.context.parent_event_id = parent;
    event
}
