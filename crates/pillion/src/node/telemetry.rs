//! Whether a node exports its calls as spans.

use pillion_journal::Journal;
use pillion_telemetry::{Exporter, Settings};

use crate::Config;

/// The exporter that the environment asks for. The variables are often meant for other programs
/// too, so one that cannot be followed does not stop the node.
pub(super) fn exporter(config: &Config, journal: &Journal) -> Option<Exporter> {
    let why = match Settings::read(|name| std::env::var(name).ok()).transpose()? {
        Ok(settings) if config.record => return Some(Exporter::start(settings, journal.clone())),
        Ok(_) => "only recorded calls are, and `record` is false".into(),
        Err(why) => why,
    };
    tracing::warn!("no spans are exported: {why}");
    None
}
