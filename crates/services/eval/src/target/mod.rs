//! The Target side: a node's agent under `target-invocation-v1`, and its runs as evidence.
//!
//! [`RunEvidence`] reads a run of the journal as evidence, a [`Collector`] adds what an agent says
//! of itself to its run, and the [`Door`] serves both over HTTP.

mod bound;
mod door;
mod report;
mod view;

pub use door::{Door, Settings};
pub use report::{Collector, Format, ReportError};
pub use view::RunEvidence;
pub(crate) use view::{root, usage};

use pillion_journal::Event;
use pillion_journal::derive::{Fields, string};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// The type of the event that spends a run id, and binds it to its case.
const INVOKED: &str = "target.invoked";

/// The `lifecycle` event that stands for a command of Codex until its result is known.
const COMMAND_STARTED: &str = "command.started";

fn fields(event: &Event) -> Fields<'_> {
    Fields::of(event.data.as_deref())
}

/// Stored JSON as a value. What a value cannot hold, such as half a surrogate pair, becomes text.
fn value(json: &RawValue) -> Value {
    let json = json.get();
    serde_json::from_str(json).unwrap_or_else(|_| string(json).unwrap_or(json.into()).into())
}

/// A tool's arguments, which evidence holds as an object.
fn arguments(given: Value) -> Map<String, Value> {
    match given {
        Value::Object(arguments) => arguments,
        Value::Null => Map::new(),
        other => object([("input", other)]),
    }
}

fn object<const N: usize>(members: [(&str, Value); N]) -> Map<String, Value> {
    members.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}
