//! The bridges that flags and the contract's config file ask for, kept in step with them.

use std::sync::Arc;

use pillion_agent::AgentBridge;
use pillion_bus::Extensions;
use pillion_bus::bridge::{Built, Registry, Spec};
use pillion_control::{AGENT, Monitor, Reactions, SUBSCRIBER, Settings};
use pillion_edge::document::Source;
use pillion_mcp::Subscriber;
use pillion_wire::Name;

use crate::node::bridges;
use crate::{Config, Node};

pub struct Wiring {
    registry: Registry,
    has_agent: bool,
    /// The names of the bridges of `pillion.yaml`.
    taken: Vec<Name>,
    /// Our bridges as they were started, with their secrets.
    running: Vec<Spec>,
}

impl Wiring {
    pub fn new(config: &Config, monitor: &Monitor, reactions: &Arc<Reactions>) -> Self {
        let (mut registry, has_agent) = (bridges::built_in(), !monitor.is_sidecar());
        let reactions = Arc::clone(reactions);
        let reader = Arc::new(move |reading| reactions.offer(reading));
        registry.register(SUBSCRIBER, move |spec| Subscriber::new(spec, reader.clone()));
        let instruction = monitor.settings().instruction().map(String::from);
        registry.register(AgentBridge::TYPE, move |spec| {
            let mut spec = spec.clone();
            if has_agent && *spec.name == *AGENT {
                spec.config.insert("instruction".into(), instruction.clone().into());
            }
            AgentBridge::new(&spec)
        });
        let taken = config.bridges.iter().map(|bridge| bridge.name.clone()).collect();
        Self { registry, has_agent, taken, running: Vec::new() }
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// The checked bridges that the node is to start with.
    pub fn first(&mut self, settings: &Settings) -> Result<Vec<Spec>, String> {
        self.running = self.resolve(settings)?;
        self.running.iter().try_for_each(|spec| self.build(spec).map(drop))?;
        Ok(settings.bridges(self.has_agent))
    }

    /// Makes the node's bridges those of `settings`, with the secrets as they are now. If that
    /// fails, they are put back as they were.
    pub async fn apply(&mut self, node: &Node, settings: &Settings) -> Result<(), String> {
        let (before, wanted) = (self.running.clone(), self.resolve(settings)?);
        let applied = self.switch(node, wanted).await;
        if applied.is_err()
            && let Err(why) = self.switch(node, before).await
        {
            tracing::error!("cannot go back to the earlier bridges yet: {why}");
        }
        applied
    }

    /// The agent comes last, so no run is offered a new tool unless all else has started.
    async fn switch(&mut self, node: &Node, wanted: Vec<Spec>) -> Result<(), String> {
        let is_same =
            |a: &Spec, b: &Spec| (&a.name, &a.kind, &a.config) == (&b.name, &b.kind, &b.config);
        let changed = wanted.iter().filter(|spec| !self.running.iter().any(|it| is_same(it, spec)));
        let built = changed.map(|spec| Ok((spec, self.build(spec)?)));
        for (spec, bridge) in built.collect::<Result<Vec<_>, String>>()? {
            let replaced = node.bridges.replace(&node.bus, bridge, Extensions::new()).await;
            replaced.map_err(|error| error.message)?;
            self.running.retain(|old| old.name != spec.name);
            self.running.push(spec.clone());
        }
        for old in std::mem::replace(&mut self.running, wanted) {
            if !self.running.iter().any(|spec| spec.name == old.name) {
                node.bridges.remove(&old.name).await;
            }
        }
        Ok(())
    }

    fn resolve(&self, settings: &Settings) -> Result<Vec<Spec>, String> {
        let (mut specs, mut names) = (settings.bridges(self.has_agent), self.taken.clone());
        for Spec { name, config, .. } in &mut specs {
            if names.contains(name) {
                return Err(format!("more than one bridge or peer is named {name}; rename one"));
            }
            names.push(name.clone());
            for (key, setting) in config {
                let resolved = Source::default().resolve(key, setting);
                resolved.map_err(|why| format!("{name}: {why}"))?;
            }
        }
        Ok(specs)
    }

    fn build(&self, spec: &Spec) -> Result<Built, String> {
        self.registry.build(spec.clone()).map_err(|why| format!("{}: {why}", spec.name))
    }
}
