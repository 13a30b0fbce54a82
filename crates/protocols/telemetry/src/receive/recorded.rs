//! Finds the recorded call that a span also tells of.
//!
//! Few libraries pass their trace on to the model, so a span is matched by what it says: the call
//! lay within the span, and the two agree on the reply or on the arguments.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use pillion_journal::derive::Fields;
use pillion_journal::{Error, Event, EventQuery, Journal, RECORDER_SOURCE, Scope, StepKind};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::span::{Call, Span};

/// How far an agent's clock may be from the node's.
pub const SKEW: SignedDuration = SignedDuration::from_secs(2);

/// How much longer than its span a call may seem, since it ends a moment after its caller leaves.
const LAG: SignedDuration = SignedDuration::from_millis(100);

/// The most events read for one stretch of time, which a span may claim to be years long.
const MOST_EVENTS: usize = 100_000;

/// How many events of a run are read from before a span, for the call that made it or asked for it.
const EARLIER: usize = 100;

/// A call that crossed Pillion.
pub struct Recorded {
    /// The id of its first event.
    pub id: String,
    pub run: String,
    pub kind: StepKind,
    name: Dotted,
    trace: Option<u128>,
    start: Timestamp,
    begin: Data,
    end: Option<(Timestamp, Data)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    operation_id: String,
    #[serde(alias = "tool", alias = "agent")]
    model: String,
    trace_id: Option<String>,
    arguments: Option<Value>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    tool_calls: Vec<Asked>,
    /// A model's reply, where it is short enough to stand in the event.
    #[serde(deserialize_with = "its_id", rename = "output")]
    response_id: Option<String>,
    error_type: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    id: String,
    name: String,
}

/// Recorded calls, in the order they began.
pub struct Calls(Vec<Recorded>);

impl Calls {
    /// The calls of `project` that began around the time of one of `spans`.
    pub async fn around(journal: &Journal, project: &str, spans: &[Span]) -> Result<Self, Error> {
        // An agent's span covers those of its calls, and may be hours long.
        let calls = spans
            .iter()
            .filter(|span| span.call.as_ref().is_some_and(|c| c.kind != StepKind::Agent));
        let mut times: Vec<_> = calls.map(|span| (span.start - SKEW, span.end + SKEW)).collect();
        times.sort();
        times.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.1;
            kept.1 = if overlaps { kept.1.max(next.1) } else { kept.1 };
            overlaps
        });
        let mut events = Vec::new();
        for (since, until) in times {
            let query = EventQuery { since: Some(since), until: Some(until), ..query(project) };
            events.extend(read(journal, query, |_| false).await?);
        }
        Ok(Self::pair(events))
    }

    /// The latest calls of `run` up to `until`, and all of them from `since` on.
    pub async fn of_run(
        journal: &Journal,
        project: &str,
        run: &str,
        (since, until): (Timestamp, Timestamp),
    ) -> Result<Self, Error> {
        let query = EventQuery {
            run: Some(run.into()),
            until: Some(until + SKEW),
            order: Some("desc".into()),
            limit: Some(EARLIER + 1),
            ..query(project)
        };
        let is_earlier = |event: &Event| event.occurred_at < since - SKEW;
        let enough = |events: &[Event]| events.iter().nth_back(EARLIER - 1).is_some_and(is_earlier);
        let mut events = read(journal, query, enough).await?;
        events.reverse();
        Ok(Self::pair(events))
    }

    /// The call, of those not `taken`, that `span` is. Within its own run, a name is proof enough.
    pub fn same_as(
        &self,
        span: &Span,
        own_run: bool,
        taken: &HashSet<String>,
    ) -> Option<&Recorded> {
        let call = span.call.as_deref()?;
        let name = Dotted::new(&call.name);
        let first = self.0.partition_point(|recorded| recorded.start < span.start - SKEW);
        let near = self.0[first..].iter().take_while(|recorded| recorded.start <= span.end + SKEW);
        near.filter(|it| it.is(span, call, &name, own_run) && !taken.contains(&it.id))
            .min_by_key(|recorded| recorded.start.duration_since(span.start).abs())
    }

    /// The model call that asked for the tool of `span`, so that the conversation shows it.
    pub fn asking_for(&self, span: &Span) -> Option<&Recorded> {
        let call = span.call.as_deref().filter(|call| call.kind == StepKind::Tool)?;
        let name = Dotted::new(&call.name);
        let wanted = |asked: &Asked| {
            call.tool_call_id.as_ref().is_none_or(|id| *id == asked.id)
                && Dotted::new(&asked.name).is(&name)
        };
        self.0.iter().rfind(|recorded| {
            let end = recorded.end.as_ref().filter(|(at, _)| *at <= span.start + SKEW);
            end.is_some_and(|(_, reply)| reply.tool_calls.iter().any(wanted))
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The call that has this span id.
    pub fn with_span_id(&self, id: u64) -> Option<&Recorded> {
        let tail = format!("{id:016x}");
        self.0.iter().find(|recorded| recorded.begin.operation_id.ends_with(&tail))
    }

    /// A call that was made within this trace.
    pub fn in_trace(&self, trace: u128) -> Option<&Recorded> {
        self.0.iter().find(|recorded| recorded.trace == Some(trace))
    }

    fn pair(events: Vec<Event>) -> Self {
        let (mut calls, mut places) = (Vec::<Recorded>::new(), HashMap::new());
        for event in events {
            let data = event.data.and_then(|data| serde_json::from_str::<Data>(data.get()).ok());
            let Some((data, (noun, verb))) = data.zip(event.r#type.split_once('.')) else {
                continue;
            };
            let Ok(kind) = serde_json::from_value(noun.into()) else { continue };
            if verb == "started" {
                places.entry(data.operation_id.clone()).or_insert_with(|| {
                    let (id, run, start) = (event.event_id, event.context.run, event.occurred_at);
                    let trace =
                        data.trace_id.as_ref().and_then(|id| u128::from_str_radix(id, 16).ok());
                    let name = Dotted::new(&data.model);
                    calls.push(Recorded {
                        id,
                        run,
                        kind,
                        name,
                        trace,
                        start,
                        begin: data,
                        end: None,
                    });
                    calls.len() - 1
                });
            } else if let Some(&place) = places.get(&data.operation_id) {
                calls[place].end = Some((event.occurred_at, data));
            }
        }
        Self(calls)
    }
}

impl Recorded {
    fn is(&self, span: &Span, call: &Call, name: &Dotted, own_run: bool) -> bool {
        if self.kind != call.kind || self.trace.is_some_and(|trace| trace != span.trace) {
            return false;
        }
        let named = self.name.is(name);
        let Some((end, reply)) = &self.end else { return named && own_run };
        if let (Some(ours), Some(theirs)) = (&reply.response_id, &call.response_id) {
            // A client's library may put an id of its own on the reply.
            if ours == theirs || ours.get(..5) == theirs.get(..5) {
                return ours == theirs;
            }
        }
        if end.duration_since(self.start) > span.end.duration_since(span.start) + LAG {
            return false;
        }
        match (call.kind, reply.output_tokens.zip(call.output_tokens)) {
            // Libraries differ on whether cached input counts.
            (StepKind::Model, Some((ours, theirs))) => {
                ours == theirs && (named || own_run || reply.input_tokens == call.input_tokens)
            }
            (StepKind::Model, None) => {
                named && reply.error_type.is_some() == span.failure.is_some()
            }
            _ if call.arguments.is_some() && call.arguments == self.begin.arguments => named,
            _ => named && (own_run || self.trace.is_some()),
        }
    }
}

fn its_id<'de, D: serde::Deserializer<'de>>(output: D) -> Result<Option<String>, D::Error> {
    Ok(Fields::of(Some(<&RawValue>::deserialize(output)?)).text("id").map(Into::into))
}

/// A name with a dot before each word, whether or not it was written as an alias.
struct Dotted(String);

impl Dotted {
    fn new(name: &str) -> Self {
        Self(format!(".{}", name.replace("__", ".")))
    }

    /// Either may have a bridge's prefix.
    fn is(&self, other: &Self) -> bool {
        self.0.ends_with(&other.0) || other.0.ends_with(&self.0)
    }
}

/// The events that `query` finds, until there are `enough` or [`MOST_EVENTS`].
pub async fn read(
    journal: &Journal,
    query: EventQuery,
    enough: impl Fn(&[Event]) -> bool,
) -> Result<Vec<Event>, Error> {
    let (mut events, mut cursor) = (Vec::new(), None);
    loop {
        let query = EventQuery { cursor, limit: query.limit.or(Some(500)), ..query.clone() };
        let page = journal.events(query, &Scope::All).await?;
        events.extend(page.events);
        if page.next_cursor.is_empty() || enough(&events) {
            return Ok(events);
        }
        if events.len() >= MOST_EVENTS {
            tracing::warn!("spans overlap over {MOST_EVENTS} events: a call may be counted twice");
            return Ok(events);
        }
        cursor = Some(page.next_cursor);
    }
}

fn query(project: &str) -> EventQuery {
    let types = ["model", "tool", "agent"]
        .map(|noun| format!("{noun}.started,{noun}.completed,{noun}.failed"));
    EventQuery {
        project: Some(project.into()),
        source_id: Some(RECORDER_SOURCE.into()),
        types: Some(types.join(",")),
        ..EventQuery::default()
    }
}
