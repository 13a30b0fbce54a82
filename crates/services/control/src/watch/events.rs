//! The event stream: JSON lines in a ring, and for a managed agent on stderr too.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Instant;

use clap::ValueEnum;
use parking_lot::Mutex;
use pillion_bus::{CallInfo, Kind};
use pillion_edge::client::Url;
use pillion_journal::redact;
use pillion_wire::{Error, Name, RunId, Timestamp, Uuid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::millis;

/// The most lines that one read gives.
const WINDOW: usize = 512;

/// The most characters of a message that a line keeps.
const MESSAGE_CHARS: usize = 2000;

/// How severe an event is.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Level {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
}

/// The latest events of one process. They name calls, and never hold a prompt or a result.
pub struct Events {
    pub(crate) run_id: RunId,
    pub(crate) started: (Timestamp, Instant),
    ring: Mutex<Ring>,
    capacity: usize,
    to_stderr: bool,
    level: AtomicU8,
    pub(crate) changed: watch::Sender<()>,
}

#[derive(Default)]
struct Ring {
    lines: VecDeque<Line>,
    newest: u64,
}

/// Kept apart from JSON until it is read, since a busy node drops most lines unread.
#[derive(Clone)]
struct Line {
    at: Timestamp,
    level: Level,
    event: &'static str,
    call: Option<Brief>,
    fields: Value,
}

/// What a line says of a call.
#[derive(Clone)]
pub(crate) struct Brief {
    pub run: RunId,
    pub target: Name,
    pub kind: Kind,
    trace: u128,
    span: u64,
    began: Timestamp,
    ended: Option<Timestamp>,
}

impl Events {
    /// A ring of `capacity` lines. Without a `run_id`, a new one is made.
    pub(crate) fn new(run_id: Option<RunId>, capacity: usize, to_stderr: bool) -> Self {
        Self {
            run_id: run_id.unwrap_or_else(|| RunId::from_trace(Uuid::now_v7().as_u128())),
            started: (Timestamp::now(), Instant::now()),
            ring: Mutex::default(),
            capacity,
            to_stderr,
            level: AtomicU8::new(Level::Info as u8),
            changed: watch::Sender::default(),
        }
    }

    /// Adds an event with `fields`, an object.
    pub fn emit(&self, level: Level, event: &'static str, fields: Value) {
        self.add(level, event, None, fields);
    }

    /// Adds an event that is a message for a person.
    pub fn say(&self, level: Level, event: &'static str, message: &str) {
        self.emit(level, event, json!({"msg": clean(message)}));
    }

    pub(crate) fn set_level(&self, level: Level) {
        self.level.store(level as u8, Relaxed);
    }

    pub(crate) fn add(
        &self,
        level: Level,
        event: &'static str,
        call: Option<Brief>,
        fields: Value,
    ) {
        if (level as u8) < self.level.load(Relaxed) {
            return;
        }
        let at = call.as_ref().and_then(|call| call.ended).unwrap_or_else(Timestamp::now);
        let line = Line { at, level, event, call, fields };
        if self.to_stderr {
            let text = format!("{}\n", self.to_json(line.clone()));
            // A closed stderr must not take the agent down with it.
            std::io::stderr().write_all(text.as_bytes()).ok();
        }
        let mut ring = self.ring.lock();
        if ring.lines.len() >= self.capacity {
            ring.lines.pop_front();
        }
        ring.lines.push_back(line);
        ring.newest += 1;
        drop(ring);
        self.changed.send(()).ok();
    }

    /// The body of `agent://events`, for the `after`, `level` and `event` in the query of `uri`.
    pub(crate) fn read(&self, uri: &Url) -> Value {
        let asked = |key: &str| uri.query_pairs().find(|(name, _)| name == key).map(|pair| pair.1);
        let after: u64 = asked("after").and_then(|seq| seq.parse().ok()).unwrap_or(0);
        let level = asked("level").and_then(|level| Level::from_str(&level, true).ok());
        let prefixes = asked("event").unwrap_or_default();
        let prefixes: Vec<_> =
            prefixes.split(',').map(str::trim).filter(|p| !p.is_empty()).collect();

        let ring = self.ring.lock();
        let (newest, dropped) = (ring.newest, ring.newest - ring.lines.len() as u64);
        let wanted = (dropped + 1..).zip(&ring.lines).filter(|(seq, line)| {
            *seq > after
                && level.is_none_or(|level| line.level >= level)
                && (prefixes.is_empty() || prefixes.iter().any(|p| line.event.starts_with(p)))
        });
        let wanted: Vec<_> = wanted.take(WINDOW).map(|(seq, line)| (seq, line.clone())).collect();
        drop(ring);
        let lines = wanted.into_iter().map(|(seq, line)| {
            let mut line = self.to_json(line);
            line["seq"] = seq.into();
            line
        });
        json!({
            "events_schema": "1.0",
            "oldest_seq": newest.min(dropped + 1),
            "newest_seq": newest,
            "dropped": dropped,
            "events": lines.collect::<Value>(),
        })
    }

    fn to_json(&self, Line { at, level, event, call, fields }: Line) -> Value {
        let comp = match event.split('.').next() {
            Some("intel") => "intel",
            Some("mcp") => "mcp",
            Some("loop" | "tool") => "agent",
            _ => "supervisor",
        };
        let mut line = json!({
            "ts": format!("{at:.3}"),
            "level": level,
            "event": event,
            "run_id": self.run_id,
            "agent_id": call.as_ref().map_or("sup", |call| &call.run),
            "agent_path": "0",
            "comp": comp,
            "pid": std::process::id(),
        });
        if let Some(call) = call {
            line[if call.kind == Kind::Tool { "tool" } else { "target" }] = json!(call.target);
            line["trace_id"] = format!("{:032x}", call.trace).into();
            line["span_id"] = format!("{:016x}", call.span).into();
            if let Some(ended) = call.ended {
                let took = ended.duration_since(call.began).try_into().unwrap_or_default();
                line["dur_ms"] = millis(took).into();
            }
        }
        if let (Value::Object(line), Value::Object(fields)) = (&mut line, fields) {
            line.extend(fields);
        }
        line
    }
}

impl Brief {
    pub fn of(call: &CallInfo) -> Self {
        let (run, target, span) = (call.run.clone(), call.target.clone(), call.span());
        let (trace, span, began) = (span.trace_id, span.span_id, call.started);
        Self { run, target, kind: call.kind, trace, span, began, ended: None }
    }

    pub fn ended(self) -> Self {
        Self { ended: Some(Timestamp::now()), ..self }
    }
}

/// `error` as the `err` of a line.
pub(crate) fn err(error: &Error) -> Value {
    json!({"type": error.code.as_str(), "message": clean(&error.message)})
}

/// Secrets go first, so that none is cut in half and missed.
fn clean(message: &str) -> String {
    redact::text(message).chars().take(MESSAGE_CHARS).collect()
}
