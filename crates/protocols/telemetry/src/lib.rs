//! OpenTelemetry over OTLP/HTTP, in both directions: [`Receiver`] turns an agent's GenAI spans into
//! reported events, and [`Exporter`] sends recorded calls to a collector.

mod export;
mod otlp;
mod receive;

pub use export::{Exporter, Settings};
pub use receive::Receiver;

/// The instrumentation scope of the spans that Pillion exports.
const SCOPE: &str = "pillion";

/// The attributes by which an exported span names its call and its run.
const CALL_ID: &str = "pillion.call.id";
const RUN_ID: &str = "pillion.run.id";
