//! A node as the Target of an evaluation.

use pillion_bus::Bus;
use pillion_eval::evidence::Tier;
use pillion_eval::target::{Collector, Door};
use pillion_journal::Journal;

use crate::{Config, Node};

impl Node {
    /// Lets the agent `source` report what it does in `run`, where Pillion cannot see that.
    pub fn collector(&self, run: &str, source: &str) -> Collector {
        Collector::new(&self.journal, &self.config.project, run, source)
    }
}

pub(super) fn door(config: &Config, bus: &Bus, journal: &Journal) -> Door {
    let mut settings = config.target.clone();
    // All that the built-in agent does crosses the bus, so no first run has to show that.
    let mut built_in = config.bridges.iter().filter(|bridge| bridge.kind == "agent");
    if config.record && built_in.any(|bridge| Some(&bridge.name) == config.agent.as_ref()) {
        settings.evidence.get_or_insert(Tier::L2);
    }
    Door::new(bus.clone(), journal.clone(), &config.project, config.agent.clone(), settings)
}
