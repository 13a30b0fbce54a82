//! What one row of the log holds: an event, or a call that reads back as several.

use serde::Serialize;

use crate::call::Call;
use crate::content::{Body, Hash, Parts};
use crate::derive::ToolResult;
use crate::event::{
    Actor, Context, Event, Evidence, Provenance, RECORDER_SOURCE, SCHEMA, Source, nanos, timestamp,
};
use crate::json::Json;

pub(crate) enum Record {
    Event(Event),
    Call(Call),
}

/// What all the events of a record share, and can be found by.
pub(crate) struct Labels<'a> {
    pub source: &'a str,
    /// The event's id, or the part before the last `/` in the ids of a call's events.
    pub id: &'a str,
    pub project: &'a str,
    pub run: &'a str,
    pub task: &'a str,
    pub actor: &'a str,
}

/// A record with its stored form, which is made before the store is asked to wait for it.
pub(crate) struct Entry {
    pub record: Record,
    pub shape: u8,
    pub body: String,
    /// The content that it refers to.
    pub content: Parts,
    /// The tool results in a model's request. They are not yet redacted.
    pub results: Vec<ToolResult>,
}

impl Entry {
    pub fn new(record: Record) -> Self {
        let (shape, body) = match &record {
            Record::Event(event) => (0, encode(&pack(event))),
            Record::Call(call) => (1, encode(call)),
        };
        Self { record, shape, body, content: Parts::default(), results: Vec::new() }
    }
}

impl Record {
    /// Reads a stored record. A damaged one must not hide the others.
    pub fn read(shape: u8, body: &[u8]) -> Option<Self> {
        let record = match shape {
            0 => serde_json::from_slice(body).map(unpack).map(Self::Event),
            _ => serde_json::from_slice(body).map(Self::Call),
        };
        record.inspect_err(|error| tracing::error!(%error, "skipped a damaged record")).ok()
    }

    pub fn labels(&self) -> Labels<'_> {
        match self {
            Self::Event(Event { source, event_id, context, .. }) => Labels {
                source: &source.id,
                id: event_id,
                project: &context.project,
                run: &context.run,
                task: &context.task,
                actor: &context.actor.id,
            },
            Self::Call(call) => Labels {
                source: RECORDER_SOURCE,
                id: &call.id,
                project: &call.project,
                run: &call.run,
                task: call.task_id.as_deref().unwrap_or_default(),
                actor: call.actor.as_deref().unwrap_or_default(),
            },
        }
    }

    /// Visits the type and time of each event, without building the events.
    pub fn outline(&self, mut visit: impl FnMut(&str, i64)) {
        match self {
            Self::Event(event) => visit(&event.r#type, nanos(event.occurred_at)),
            Self::Call(call) => call.outline().for_each(|(_, kind, at)| visit(kind, at)),
        }
    }

    pub fn into_events(self) -> Vec<Event> {
        match self {
            Self::Event(event) => vec![event],
            Self::Call(call) => call.events(),
        }
    }

    /// The roots of the content that it refers to.
    pub fn trees(&self) -> Vec<Hash> {
        let Self::Call(Call { begin, end, .. }) = self else { return Vec::new() };
        let request = begin.iter().flat_map(|begin| &begin.request).map(|request| &request.body);
        let reply = end.iter().flat_map(|end| &end.reply).flat_map(|reply| &reply.body);
        request.chain(reply).filter_map(Body::root).collect()
    }

    /// Whether it is a part of a run. What is learnt from a run or offered to it names the run too,
    /// but neither starts it nor keeps it going.
    pub fn moves_a_run(&self) -> bool {
        let Self::Event(event) = self else { return true };
        !event.context.run.is_empty() && !self.is_about_knowledge()
    }

    pub fn is_about_knowledge(&self) -> bool {
        let Self::Event(event) = self else { return false };
        ["knowledge.", "hint.", "supervisor."].iter().any(|kind| event.r#type.starts_with(kind))
    }
}

/// An event as it is stored: its text fields, time, data, evidence and provenance. Field names would
/// be a third of the bytes that each commit has to sync.
type Packed<Text, Data, Refs> = ([Text; 11], i64, Data, Refs, Provenance);

fn pack(event: &Event) -> Packed<&String, &Option<Json>, &[Evidence]> {
    let Event { event_id, r#type, occurred_at, data, evidence, provenance, .. } = event;
    let Source { id, integration, version } = &event.source;
    let Context { project, run, task, actor, parent_event_id: parent } = &event.context;
    let Actor { id: actor, r#type: role } = actor;
    let text =
        [event_id, r#type, id, integration, version, project, run, task, actor, role, parent];
    (text, nanos(*occurred_at), data, evidence, *provenance)
}

fn unpack(packed: Packed<String, Option<Json>, Vec<Evidence>>) -> Event {
    let (text, at, data, evidence, provenance) = packed;
    let [event_id, r#type, id, integration, version, project, run, task, actor, role, parent] =
        text;
    let actor = Actor { id: actor, r#type: role };
    Event {
        schema: SCHEMA.into(),
        event_id,
        occurred_at: timestamp(at),
        received_at: None,
        source: Source { id, integration, version },
        context: Context { project, run, task, actor, parent_event_id: parent },
        r#type,
        data,
        evidence,
        provenance,
    }
}

pub(crate) fn encode(value: &impl Serialize) -> String {
    let mut out = Vec::with_capacity(768);
    serde_json::to_writer(&mut out, value).expect("a record holds only JSON values");
    String::from_utf8(out).expect("JSON is UTF-8")
}
