//! A node's agent, served over A2A.

use pillion_a2a::Door;
use pillion_bus::Bus;
use pillion_journal::Journal;

use crate::Config;

pub(super) fn door(config: &Config, bus: &Bus, journal: &Journal) -> Door {
    let record = config.record.then(|| (journal.clone(), config.project.clone()));
    Door::new(bus.clone(), config.agent.clone(), record, config.a2a.clone())
}
