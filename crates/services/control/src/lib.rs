//! The Agent Control Contract: managed agents, the operator verbs, and a conformance suite.

pub mod certs;
pub mod conform;
pub mod ctl;
pub mod verbs;

mod ending;
mod settings;
mod watch;
mod work;

pub use ending::Ending;
pub use settings::{
    AGENT, Flags, Mode, SUBSCRIBER, Settings, address, check_bridge, check_node, config_schema,
    variable,
};
pub use watch::{Calls, Events, Instance, Level, Monitor, Probes, url};
pub use work::{Reactions, Work};

/// The version of the contract that is spoken.
const CONTRACT: &str = "1.0";

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn millis(time: std::time::Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
