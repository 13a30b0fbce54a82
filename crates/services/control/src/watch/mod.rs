//! What an operator sees: the manifest, events, metrics, resources and the report.

mod calls;
mod events;
mod manifest;
mod metrics;
mod monitor;
mod narrator;
mod probes;
mod report;
mod resources;
mod sidecar;

pub use calls::Calls;
pub use events::{Events, Level};
pub use manifest::url;
pub use monitor::Monitor;
pub use probes::Probes;
pub(crate) use report::given_trace;
pub use resources::Instance;
pub(crate) use resources::{INVENTORY, STATUS};
