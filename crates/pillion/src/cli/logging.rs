//! The log: on stderr, at the level that `PILLION_LOG` sets, with no secret in it.

use std::io::{self, Write};

use pillion_journal::secrets::scrub;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::Usage;

/// Libraries log whole requests at their finer levels, and chatter at `info`.
pub const DEFAULT: &str = "warn,pillion=info";

/// Starts the log of this process.
pub fn start() -> anyhow::Result<()> {
    start_at(DEFAULT)
}

/// The same, with the level that holds unless `PILLION_LOG` sets another.
pub fn start_at(usual: &str) -> anyhow::Result<()> {
    let filter = filter(usual).map_err(Usage)?;
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| Scrubbed);
    tracing_subscriber::registry().with(lines).with(filter).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}

pub fn filter(usual: &str) -> Result<Targets, String> {
    let setting = std::env::var("PILLION_LOG").ok().filter(|setting| !setting.is_empty());
    setting.as_deref().unwrap_or(usual).parse().map_err(|error| format!("PILLION_LOG: {error}"))
}

/// Is given each line whole.
struct Scrubbed;

impl Write for Scrubbed {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A closed stderr must not take the node down with it.
        io::stderr().write_all(scrub(&String::from_utf8_lossy(line)).as_bytes()).ok();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
