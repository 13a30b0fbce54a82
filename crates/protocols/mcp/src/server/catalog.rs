//! Which targets a server offers, and under what names.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use pillion_bus::{Bus, Kind, Target};
use pillion_wire::{Name, alias};
use serde_json::{Value, json};

use crate::result::Origin;

/// What an MCP [`Server`](super::Server) offers.
#[derive(Clone, Debug)]
pub enum Offer {
    /// Every tool and agent of the bus, each under its [`alias`].
    All,
    /// The tools of the `mcp_tool` bridge of this name, under the names that their server gave them.
    Bridge(Name),
    /// This target alone, under its [`alias`].
    One(Name),
}

pub struct Catalog {
    pub bus: Bus,
    offer: Offer,
    /// The target behind each name, as of the last look at the bus.
    names: RwLock<HashMap<String, Name>>,
}

impl Catalog {
    pub fn new(bus: Bus, offer: Offer) -> Self {
        Self { bus, offer, names: RwLock::default() }
    }

    /// The definition of every tool.
    pub fn list(&self, stateless: bool) -> Vec<Value> {
        let offered = self.refresh();
        offered.into_iter().map(|(name, target)| define(name, &target, stateless)).collect()
    }

    /// The target that is offered as `name`, or else really has that name.
    pub fn find(&self, name: &str) -> Option<Arc<Target>> {
        let known = || {
            let target = self.bus.target(self.names.read().get(name)?)?;
            self.offers(&target).then_some(target)
        };
        known().or_else(|| {
            self.refresh();
            known()
        })
    }

    fn offers(&self, target: &Target) -> bool {
        match &self.offer {
            Offer::All => target.kind != Kind::Model,
            Offer::One(name) => target.name == *name,
            Offer::Bridge(bridge) => {
                target.details.get("mcp").is_some_and(|mcp| mcp["bridge"] == **bridge)
            }
        }
    }

    fn refresh(&self) -> Vec<(String, Arc<Target>)> {
        let targets = self.bus.targets().into_iter().filter(|target| self.offers(target));
        let named = targets.map(|target| {
            let own = target.details.get("mcp").and_then(|mcp| mcp["tool"]["name"].as_str());
            let name = match (&self.offer, own) {
                (Offer::Bridge(_), Some(own)) => Cow::from(own),
                _ => alias(&target.name),
            };
            (name.into_owned(), target)
        });
        let offered: Vec<_> = named.collect();
        // An offered name comes later, and so wins over a real name that looks the same.
        let real = offered.iter().map(|(_, t)| (t.name.to_string(), t.name.clone()));
        let listed = offered.iter().map(|(name, t)| (name.clone(), t.name.clone()));
        *self.names.write() = real.chain(listed).collect();
        offered
    }
}

pub fn origin(target: &Target) -> Origin {
    match target.kind {
        Kind::Agent => Origin::Agent,
        _ if target.details.contains_key("mcp") => Origin::Mcp,
        _ => Origin::Tool,
    }
}

fn define(name: String, target: &Target, stateless: bool) -> Value {
    let own = target.details.get("mcp").and_then(|mcp| mcp["tool"].as_object());
    let mut tool = own.cloned().unwrap_or_default();
    tool.insert("name".into(), name.into());
    if !target.description.is_empty() {
        tool.insert("description".into(), target.description.clone().into());
    }
    let mut schema = match &target.input_schema {
        Some(schema) if schema.is_object() => schema.clone(),
        _ if target.kind == Kind::Agent => json!({
            "properties": {"text": {"type": "string", "description": "What to say to the agent"}},
            "required": ["text"],
        }),
        _ => json!({"properties": {}}),
    };
    // Clients refuse the whole list if one schema says anything else.
    schema["type"] = "object".into();
    tool.insert("inputSchema".into(), schema);
    if !stateless && tool.get("outputSchema").is_some_and(|schema| schema["type"] != "object") {
        tool.shift_remove("outputSchema");
    }
    tool.into()
}
