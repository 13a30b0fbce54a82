//! A managed agent: a node that is assembled from the flags of the Agent Control Contract.

mod life;
mod log;
mod plan;
mod ports;
mod wiring;

use std::io::Write;

use pillion_control::{Flags, Level, Settings, config_schema, variable};
use pillion_journal::secrets::scrub;
use serde_json::{Value, json};

use self::plan::Plan;

/// The exit code of a wrong flag, variable or file.
const USAGE: u8 = 2;

/// Whether this process was started as a managed agent, which has flags and no subcommand.
pub fn is_meant() -> bool {
    match crate::program::arguments().get(1) {
        Some(first) => {
            first.as_encoded_bytes().starts_with(b"--") && first != "--help" && first != "--version"
        }
        None => {
            ["AGENT_MODE", "AGENT_INSTRUCTION"].into_iter().any(|name| variable(name).is_some())
        }
    }
}

/// Runs the agent, and gives the exit code.
pub async fn main() -> u8 {
    run(Flags::read(crate::program::arguments())).await.unwrap_or_else(|why| {
        writeln!(std::io::stderr(), "pillion: {}", scrub(&why)).ok();
        USAGE
    })
}

async fn run(flags: Flags) -> Result<u8, String> {
    if flags.config_schema {
        return Ok(print(&config_schema()));
    }
    pillion_edge::secrets::register_environment();
    let config = plan::node_config()?;
    let settings = Settings::load(flags.clone())?;
    let monitor = pillion_control::Monitor::new(settings, config.agent.clone());
    if flags.capabilities {
        return Ok(print(&monitor.manifest()));
    }
    // A file can be checked by itself, without the task that it will be used for.
    if !flags.validate_config || flags.mode.is_some() {
        monitor.settings().check_work(monitor.is_sidecar())?;
    }
    let plan = Plan::check(config, &monitor)?;
    if flags.validate_config {
        monitor.events.emit(Level::Info, "config.valid", json!({}));
        return Ok(0);
    }
    log::start(&monitor)?;
    let code = life::live(plan, &monitor).await?;
    monitor.events.emit(Level::Info, "proc.exit", json!({"code": code}));
    Ok(code)
}

fn print(document: &Value) -> u8 {
    writeln!(std::io::stdout(), "{document:#}").is_err().into()
}
