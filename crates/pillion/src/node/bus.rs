//! What every call crosses between a door and a bridge, and how it gets into the journal.

use pillion_bus::{Builder, Bus};
use pillion_chat::derive::Deriver;
use pillion_experience::{Experience, Injector};
use pillion_journal::Journal;
use pillion_telemetry::{Exporter, Settings};
use pillion_wire::Code;

use crate::{Config, NodeError};

/// Adds the recorder and hints to `bus` if the config says so, and puts it on its transport.
pub(super) async fn connect(
    mut bus: Builder,
    config: &Config,
    experience: &Experience,
) -> Result<Bus, NodeError> {
    if let Some(agent) = &config.agent {
        bus = bus.agent_id(agent.text().clone());
    }
    if config.record {
        bus = bus.recorder(experience.journal().recorder_with(&config.project, Deriver));
    }
    if config.knowledge.inject {
        let agents = config.built_in_agents().map(ToString::to_string);
        bus = bus.middleware(Injector::new(experience.clone(), &config.project, agents));
    }
    let bus = config.expose.iter().cloned().fold(bus, Builder::expose);
    let mut bus = match &config.nats {
        Some(nats) => bus.project(&*config.project).nats(nats.clone()).await.map_err(|error| {
            match error.code {
                Code::InvalidRequest => NodeError::Config(error.message),
                _ => NodeError::Start(error.message),
            }
        })?,
        None => bus.memory(),
    };
    if let Some(tenant) = &config.tenant {
        bus = bus.for_tenant(tenant.clone());
    }
    bus.discover().await;
    Ok(bus)
}

/// The exporter of spans that the environment asks for. The variables are often meant for other
/// programs too, so one that cannot be followed does not stop the node.
pub(super) fn exporter(config: &Config, journal: &Journal) -> Option<Exporter> {
    let why = match Settings::read(|name| std::env::var(name).ok()).transpose()? {
        Ok(settings) if config.record => return Some(Exporter::start(settings, journal.clone())),
        Ok(_) => "only recorded calls are, and `record` is false".into(),
        Err(why) => why,
    };
    tracing::warn!("no spans are exported: {why}");
    None
}
